import click

from rayrig._base.say import say
from rayrig._cli import common
from rayrig._cli.forwarding import forwarded
from rayrig._cli.settings import GroupedHelp


@click.command("logs", cls=GroupedHelp)
@forwarded()
@click.option("--follow", "-f", is_flag=True, help="Go on until the cluster ends, and exit with its status.")
@click.option("--attempt", type=click.IntRange(1), metavar="N", help="Show only the output of that attempt.")
@click.option("--rank", type=click.IntRange(0), metavar="N", help="Show only what that rank of PyTorch has printed.")
@common.cluster_name
def command(name: str | None, follow: bool, attempt: int | None, rank: int | None) -> int:
    """Show a run's kept output, and gather Ray's logs.

    The logs of all nodes go to one folder, whose place is printed. Without NAME it is the running
    cluster, else the latest.
    """
    from rayrig._monitor import find
    from rayrig._monitor.follow import gather_logs, show, show_attempt

    if follow and (attempt or rank is not None):
        raise click.UsageError(f"{'--attempt' if attempt else '--rank'} does not go with --follow.")
    if rank is not None:
        from rayrig._monitor.rank_output import show_rank

        show_rank(find.find(name, ended=True), rank, attempt)
        return 0
    if attempt:
        show_attempt(find.find(name, ended=True).record, attempt)
        return 0
    seen = show(find.find(name, ended=True), to_the_end=follow)
    if where := gather_logs(seen):
        say(where)
    status = seen.record.exit_status
    return (1 if status is None else status) if follow else 0
