import click

from rayrig._base.errors import RayrigError
from rayrig._base.say import say
from rayrig._base.settings import kinds
from rayrig._cli import common
from rayrig._cli.forwarding import forwarded
from rayrig._cli.settings import GroupedHelp


@click.command("fetch", cls=GroupedHelp)
@forwarded()
@common.cluster_name
@click.argument("paths", nargs=-1, metavar="[PATH...]", callback=common.parsed_as(kinds.INNER_PATHS))
def command(name: str | None, paths: tuple[str, ...]) -> None:
    """Bring a run's files from its login host, while it runs or afterwards.

    Without PATH, it brings what the run's --fetch names, or else all that the run has written outside the paths of
    --keep.

    \b
    Examples:
      rayrig fetch lora results/checkpoint-200
      rayrig fetch lora '*.csv'
    """
    from rayrig._monitor import find

    record = find.find(name, ended=True).record
    if record.route.launcher in ("ssh", "azureml"):
        where = ", ".join(record.copies) or record.about_files or "its hosts' copies of the working folder"
        raise RayrigError(f"{record.name} has no login host to fetch from", f"Its files are in {where}.")
    say(f"there is nothing to fetch, since {record.name} writes straight into {record.folder}")
