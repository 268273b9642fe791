import time
from collections.abc import Sequence
from typing import Any

import click

from rayrig._base.say import warn
from rayrig._base.units import parse_duration
from rayrig._cli import common
from rayrig._cli.forwarding import forwarded
from rayrig._cli.settings import GroupedHelp


@click.command("usage", cls=GroupedHelp)
@forwarded()
@click.option("--since", metavar="DURATION", default="7d", help="How far to look back. Default: 7d.")
@click.option("--by", type=click.Choice(["name", "account"]), default="name", help="What to add up by. Default: name.")
@common.as_json
def command(since: str, by: str, as_json: bool, far_runs: Sequence[dict[str, Any]] = ()) -> None:
    """Add up the GPU-hours of your runs, with the worst waste first.

    WASTED is what was held and not busy. A laptop counts the runs that it has started, and with --on all that you
    have on that site.

    \b
    Examples:
      rayrig usage
      rayrig usage --on lumi --since 30d --by account
    """
    from rayrig._base.model.samples import format_hours
    from rayrig._monitor.run_status import look_at
    from rayrig._monitor.summary import summary
    from rayrig._run import records
    from rayrig._usage import totals

    try:
        start = (now := time.time()) - parse_duration(since)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--since") from None
    known, problems = records.load_all()
    for problem in problems:
        warn(problem.message)
    groups = totals.by(by, [*map(summary, look_at(known)), *far_runs], start, now)
    if as_json:
        listed = [{by: key, "runs": it.runs, "gpu_hours": it.gpu_hours, "wasted": it.wasted} for key, it in groups]
        return common.print_json({"since": start, "groups": listed})
    rows = []
    for key, total in groups:
        hours = total.gpu_hours
        figures = (hours.held, hours.busy, total.wasted, hours.starting, hours.hung, hours.between_attempts)
        rows.append([key or "-", total.runs, *("?" if it is None else format_hours(it) for it in figures)])
    return common.print_table((by.upper(), "RUNS", "HELD", "BUSY", "WASTED", "STARTING", "HUNG", "BETWEEN"), rows)
