"""Running the experiments of a file with Tune, one after another."""

import os
import signal
import sys
import threading
from pathlib import Path
from typing import Any

import ray
from ray import tune

from rayrig._base.errors import RayrigError
from rayrig._base.say import say, warn
from rayrig._base.units import count, format_size
from rayrig._gpus import torch_build
from rayrig._ray.hooks import this_node
from rayrig._rllib import plans, stopping


def train(path: Path, stop: str | None, *, restore: str | None, resume: bool) -> int:
    """Returns the exit status."""
    ray.init(runtime_env={"env_vars": {"PYTHONPATH": _python_path(path)}} if path.suffix.lower() == ".py" else None)
    planned = plans.make(path, stop, has_gpus=_torch_has_gpus())
    for plan in planned:
        _check_fit(plan)
        start = restore or plan.experiment.for_tune.get("restore")
        if start and "://" not in start and not os.path.isdir(start):
            raise RayrigError(f"there is no checkpoint folder at {start}")
    statuses, terminated = set(), threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: _stop_politely(terminated))
    for plan in planned:
        trials, was_interrupted = _run(plan, restore, resume)
        for trial in trials:
            print(_summary(plan.experiment.name, trial), flush=True)
            statuses.add(trial.status)
        if was_interrupted or terminated.is_set():
            say("interrupted; carry on with --resume")
            return 128 + (signal.SIGTERM if terminated.is_set() else signal.SIGINT)
    return int("ERROR" in statuses)


def _stop_politely(terminated: threading.Event) -> None:
    """Tune saves which checkpoints there are only now and then, and at the signal that it listens for."""
    terminated.set()
    if not callable(signal.getsignal(signal.SIGUSR1)):
        sys.exit(128 + signal.SIGTERM)
    signal.raise_signal(signal.SIGUSR1)


def _run(plan: plans.Plan, restore: str | None, resume: bool) -> tuple[list[Any], bool]:
    """Also returns whether a signal has interrupted it.

    The trials do not tell, since Tune marks them as terminated. But only then does it give SIGINT's handler back.
    """
    experiment = plan.experiment
    os.environ.pop("TUNE_DISABLE_SIGINT_HANDLER", None)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    analysis = tune.run(
        plan.trainable,
        name=experiment.name,
        config=experiment.space,
        stop=experiment.stop,
        checkpoint_config=tune.CheckpointConfig(**experiment.checkpoints),
        resume="AUTO+ERRORED" if resume else False,
        raise_on_failed_trial=False,
        **experiment.for_tune | ({"restore": restore} if restore else {}),
    )
    return list(analysis.trials), signal.getsignal(signal.SIGINT) is signal.default_int_handler


def _torch_has_gpus() -> bool:
    node, build = this_node.read(), torch_build.installed()
    if "GPU" not in ray.cluster_resources() or (node and node.pretend):
        return False
    return build is None or (build.vendor is not None and (node and node.vendor) in (None, build.vendor))


def _check_fit(plan: plans.Plan) -> None:
    """Tune would wait for ever for a trial that is larger than the cluster."""
    there = ray.cluster_resources()
    memory = int(max(node["Resources"].get("memory", 0) for node in ray.nodes()))
    largest_buffer = 0
    for config, _, observation_bytes in plan.variants:
        needed = plan.trainable.default_resource_request(config).required_resources
        for resource in ("CPU", "GPU"):
            if needed.get(resource, 0) > there.get(resource, 0):
                raise RayrigError(
                    f"a trial of {plan.experiment.name} needs {count(needed[resource], resource)}, "
                    f"and the cluster has {there.get(resource, 0):g}",
                    f"Lower its number of workers or learners, or raise --nodes or --{resource.lower()}s.",
                )
        capacity = getattr(config, "replay_buffer_config", {}).get("capacity", 0)
        largest_buffer = max(largest_buffer, int(capacity * observation_bytes))
    if largest_buffer > memory:
        warn(f"once full, the replay buffer takes {format_size(largest_buffer)}, and a node has {format_size(memory)}")


def _summary(name: str, trial: Any) -> str:
    if trial.status == "ERROR":
        return f"{name} {trial}: failed; see {trial.error_file}"
    result = tune.utils.flatten_dict(trial.last_result)
    return (
        f"{name} {trial}: return {result.get(stopping.RETURN, float('nan')):.1f} "
        f"after {result.get(stopping.STEPS, 0):.0f} steps; "
        f"checkpoint {trial.checkpoint.path if trial.checkpoint else 'none'}"
    )


def _python_path(path: Path) -> str:
    """Workers import what lies beside a Python experiment file, as they would beside a script."""
    return os.pathsep.join([*filter(None, [os.environ.get("PYTHONPATH")]), str(path.absolute().parent)])
