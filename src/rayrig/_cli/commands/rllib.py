import dataclasses
import inspect
import sys
from pathlib import Path
from typing import Any

import click

from rayrig._base.errors import need_extra
from rayrig._base.settings import Settings
from rayrig._base.settings.option import BATCH
from rayrig._cli import common
from rayrig._cli.commands import run
from rayrig._cli.settings import GroupedHelp, with_settings


@click.group("rllib")
def command() -> None:
    """Train from an RLlib experiment file, old or current."""


@command.command("train", cls=GroupedHelp)
@with_settings("run")
@click.option(
    "-f",
    "--config-file",
    "file",
    required=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="The experiments, in YAML, JSON or Python.",
)
@click.option("--stop", metavar="YAML", help="Replace the file's stop conditions: '{training_iteration: 5}'.")
@click.option("--resume", is_flag=True, help="Carry on with an interrupted run of this file, if there is one.")
@click.option("--restore", metavar="CHECKPOINT", help="Start from this checkpoint.")
@click.option("--torch", is_flag=True, expose_value=False, help="Use PyTorch, as RLlib now always does.")
@click.option("--ray-num-gpus", type=click.IntRange(0), metavar="N", help="The same as --gpus.")
@click.option("--ray-num-cpus", type=click.IntRange(0), metavar="N", help="The same as --cpus.")
@common.dry_run
@click.option("--detach", is_flag=True, help="Leave the job running, and print the cluster's name.")
def train(
    settings: Settings,
    file: Path,
    stop: str | None,
    resume: bool,
    restore: str | None,
    ray_num_gpus: int | None,
    ray_num_cpus: int | None,
    dry_run: bool,
    detach: bool,
) -> int:
    """Start a cluster, and train DQN, PPO, APPO, IMPALA or SAC on it.

    Each key that today's RLlib has renamed or lost is printed, and an unknown one is refused.

    \b
    Examples:
      rayrig rllib train -f cartpole.yaml
      rayrig rllib train -f atari-dqn.yaml --on slurm --gpus 1 --time 8h --resume
    """
    sizes: dict[str, Any] = {"gpus": ray_num_gpus, "cpus": ray_num_cpus}
    settings = dataclasses.replace(settings, **{name: size for name, size in sizes.items() if size is not None})
    _check(file, stop, settings, dry_run)
    python = sys.executable if settings.on in ("here", *BATCH) and not settings.wrap else "python3"
    options = {"file": file, "stop": stop, "restore": restore}
    flags = [f"--{name}={value}" for name, value in options.items() if value is not None] + ["--resume"] * resume
    program = (settings.python or python, "-m", "rayrig._rllib", *flags)
    run_it: Any = run.command.callback
    return int(inspect.unwrap(run_it)(settings=settings, command=program, dry_run=dry_run, detach=detach))


def _check(file: Path, stop: str | None, settings: Settings, dry_run: bool) -> None:
    """The head checks everything. Importing RLlib here as well is worth its seconds only before a queue."""
    from importlib.util import find_spec

    from rayrig._rllib import experiments

    if file.suffix.lower() != ".py":
        experiments.load(file, stop)
    if settings.on == "here" and not (settings.wrap or settings.python):
        need_extra("rllib", "gymnasium", "torch")
    if (dry_run or settings.on != "here") and find_spec("gymnasium") and find_spec("torch"):
        from rayrig._rllib import plans

        plans.make(file, stop)
