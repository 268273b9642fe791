import re
from pathlib import Path

import click

from rayrig._base.errors import USAGE_STATUS, RayrigError
from rayrig._base.say import say, warn
from rayrig._base.units import count
from rayrig._cli import common
from rayrig._cli.forwarding import forwarded
from rayrig._cli.settings import GroupedHelp


@click.command("report", cls=GroupedHelp)
@forwarded()
@common.cluster_name
@click.option("--output", "-o", metavar="FILE", help="Where to write the page. Default: rayrig-NAME.html.")
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON, and write no page.")
def command(name: str | None, output: str | None, as_json: bool) -> None:
    """Write an HTML page of where a run's GPU-hours went.

    NAME is a cluster, whether running, ended or crashed, or the path of a sample file. Without it, it
    is the latest run that had GPUs. The page's path is printed.
    """
    from rayrig._base.model.samples import describe_hours
    from rayrig._base.model.waste import describe_thrift
    from rayrig._usage import history, page

    if as_json and output:
        raise click.UsageError("--json writes no page, so it does not go with --output.")
    samples = history.locate(name)
    run = history.load(samples)
    if run.damaged_lines:
        warn(f"left out {count(run.damaged_lines, 'damaged line')} of {samples}")
    if as_json:
        return common.print_json(history.summarize(run))
    path = Path(output or f"rayrig-{re.sub(r'[^A-Za-z0-9_.-]', '_', run.cluster[:80])}.html")
    try:
        if path.exists() and path.samefile(samples):
            raise RayrigError(f"{path} is the sample file itself", "Name another output.", status=USAGE_STATUS)
        path.write_text(page.render(run), encoding="utf-8")
    except OSError as error:
        raise RayrigError(f"cannot write {path}: {error.strerror}", "Name another file with --output.") from None
    say("; ".join([describe_hours(run.hours), *describe_thrift(len(run.given_back), run.waste.largest_saving())]))
    return click.echo(path)
