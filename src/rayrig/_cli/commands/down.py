import click

from rayrig._base.errors import RayrigError
from rayrig._base.say import say
from rayrig._base.settings import Settings
from rayrig._cli import common
from rayrig._cli.forwarding import forwarded
from rayrig._cli.settings import GroupedHelp


@click.command("down", cls=GroupedHelp)
@forwarded(*common.WHERE_STRAYS_ARE)
@click.option("--all", "everything", is_flag=True, help="All of your clusters.")
@click.option("--force", is_flag=True, help="Forget a cluster that can be neither reached nor cancelled.")
@click.option("--node", "nodes", metavar="HOST", multiple=True, help="Give back only this node, which must be idle.")
@common.cluster_name
def command(settings: Settings, name: str | None, everything: bool, force: bool, nodes: tuple[str, ...]) -> int:
    """End a cluster and free its nodes, or end one `exec`.

    \b
    Examples:
      rayrig down
      rayrig down lab
      rayrig down lab --node node3
    """
    from rayrig._launchers import additions, down
    from rayrig._monitor import find
    from rayrig._run import records

    if name and everything:
        raise click.UsageError("Give a name or --all, not both.")
    if nodes and (everything or force):
        raise click.UsageError("--node does not go with --all or --force.")
    find.adopt_strays(settings)
    if nodes:
        record = find.find_running(name).record
        for host in nodes:
            down.give_back(record, host)
            say(f"{record.name} has given back {host}")
        return 0
    status = 0
    for seen in find.known() if everything else [find.find(name, ended=bool(name))]:
        try:
            if seen.has_ended:  # its head may have been killed
                additions.cancel_queued(seen.record.name)
            say(f"{seen.record.name} {'has ended' if seen.has_ended else down.stop(seen.record, force=force)}")
            if where := records.latest(seen.record).about_files:
                say(where)
        except RayrigError as error:
            say(f"error: {error}")
            status = error.status
    return status
