import click

from rayrig._base.say import say
from rayrig._cli import common
from rayrig._cli.forwarding import forwarded
from rayrig._cli.settings import GroupedHelp


@click.command("logs", cls=GroupedHelp)
@forwarded()
@click.option("--follow", "-f", is_flag=True, help="Go on until the cluster ends, and exit with its status.")
@click.option("--attempt", type=click.IntRange(1), metavar="N", help="Show only the output of that attempt.")
@common.cluster_name
def command(name: str | None, follow: bool, attempt: int | None) -> int:
    """Show a run's kept output, and gather Ray's logs.

    The logs of all nodes go to one folder, whose place is printed. Without NAME it is the running
    cluster, else the latest.
    """
    from rayrig._monitor import find
    from rayrig._monitor.follow import gather_logs, show, show_attempt

    if attempt and follow:
        raise click.UsageError("--attempt does not go with --follow.")
    if attempt:
        show_attempt(find.find(name, ended=True).record, attempt)
        return 0
    seen = show(find.find(name, ended=True), to_the_end=follow)
    if where := gather_logs(seen):
        say(where)
    status = seen.record.exit_status
    return (1 if status is None else status) if follow else 0
