import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from rayrig._base.say import say
from rayrig._base.settings import Settings, kinds
from rayrig._base.settings.option import BATCH
from rayrig._cli import common
from rayrig._cli.forwarding import plan_for, typed_at
from rayrig._cli.settings import GroupedHelp, with_settings

if TYPE_CHECKING:
    from rayrig._doctor.finding import Diagnosis

_QUICK, _EACH_STEP = 1.3, 120.0


def _seconds(ctx: click.Context, param: click.Parameter, text: str | None) -> float | None:
    try:
        return None if text is None else float(kinds.duration(bare_seconds=True).parse(text))
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


@click.command("doctor", cls=GroupedHelp)
@with_settings("run", "up", may_go_via=True)
@click.option("--cluster", is_flag=True, help="Start a cluster as `run` would, and prove that it works.")
@click.option("--record", metavar="FILE", help="Also write this machine down, for a bug report and --rehearse.")
@click.option(
    "--wait", metavar="SECONDS", callback=_seconds, help="For imports (1.3), or each step of --cluster (120)."
)
@click.option("--inside", is_flag=True, hidden=True)  # this is the command on the head of that cluster
@common.dry_run
@common.as_json
def command(
    settings: Settings,
    cluster: bool,
    record: str | None,
    wait: float | None,
    inside: bool,
    dry_run: bool,
    as_json: bool,
) -> int:
    """Find what would break or slow a run, and print the fix.

    The exit status is 1 only for what would break `rayrig run`.

    \b
    Examples:
      rayrig doctor
      rayrig doctor --cluster --on slurm --nodes 4 --gpus 8
      rayrig doctor --record machine.json
    """
    from rayrig._ray.hooks import this_node

    if cluster and record:
        raise click.UsageError("--record writes down this one machine, so it does not go with --cluster.")
    if dry_run and not cluster:
        raise click.UsageError("--dry-run goes with --cluster.")
    if settings.via and not cluster:
        flags = [*[f"--record={record}"] * bool(record), *[f"--wait={wait}"] * bool(wait), *["--json"] * as_json]
        return typed_at(settings, ["doctor", "--flags-only", *flags])
    if inside or (cluster and not (dry_run or settings.via) and settings.on == "here" and this_node.read()):
        from rayrig._doctor.proof.driver import prove

        return _report(prove(wait or _EACH_STEP, settings.ports), as_json)
    if cluster:
        return _start_the_proof(settings, wait or _EACH_STEP, dry_run, as_json)
    return _examine_this_machine(settings, record, wait or _QUICK, as_json)


def _examine_this_machine(settings: Settings, record: str | None, seconds: float, as_json: bool) -> int:
    from rayrig._doctor.examination import examine

    if settings.on != "here" or settings.rehearse:
        say("examining this machine as it is; add --cluster to try --on or --rehearse")
    machine, found = examine(settings, seconds)
    status = _report(found, as_json)
    if record:
        from rayrig._doctor.record import write

        write(Path(record).expanduser(), machine, found)
        say(f"wrote {record}; `rayrig gpus --rehearse {record}` replays it")
    return status


def _start_the_proof(settings: Settings, seconds: float, dry_run: bool, as_json: bool) -> int:
    from rayrig._run.launch import Launch

    # Elsewhere, the agent puts its own Python on the path.
    has_our_python = settings.on in ("here", *BATCH) and not (settings.wrap or settings.setup)
    has_our_python &= not (settings.via or settings.requirements)
    python = (None if settings.requirements else settings.python) or (sys.executable if has_our_python else "python3")
    options = ["--flags-only", "--inside", f"--wait={seconds:g}", *(["--json"] if as_json else [])]
    options += ["--ports={}-{}".format(*settings.ports)] if settings.ports else []
    made = plan_for(Launch.new(settings, command=(python, "-m", "rayrig", "doctor", *options)))
    if dry_run:
        click.echo(made.describe())
        return 0
    return made.run()


def _report(found: "Diagnosis", as_json: bool) -> int:
    from rayrig._cli import diagnosis_view

    common.print_json(found) if as_json else diagnosis_view.show(found)
    return 0 if found.ok else 1
