import click

from rayrig._cli import common
from rayrig._cli.settings import GroupedHelp, with_settings
from rayrig._errors import RayrigError
from rayrig._say import say
from rayrig._settings import Settings


@click.command("down", cls=GroupedHelp)
@with_settings(only=common.WHERE_STRAYS_ARE)
@click.option("--all", "everything", is_flag=True, help="All of your clusters.")
@click.option("--force", is_flag=True, help="Forget a cluster whose head cannot be reached.")
@common.cluster_name
def command(settings: Settings, name: str | None, everything: bool, force: bool) -> int:
    """End a cluster and free its nodes.

    \b
    Examples:
      rayrig down
      rayrig down lab
    """
    from rayrig._launchers import clusters

    if name and everything:
        raise click.UsageError("Give a name or --all, not both.")
    clusters.adopt_strays(settings)
    status = 0
    for seen in clusters.known() if everything else [clusters.find(name, ended=bool(name))]:
        try:
            clusters.stop(seen.record, force=force)
            say(f"{seen.record.name} has ended")
        except RayrigError as error:
            say(f"error: {error}")
            status = error.status
    return status
