import click

from rayrig._base.say import say
from rayrig._base.units import format_size
from rayrig._cli import common
from rayrig._cli.forwarding import forwarded
from rayrig._cli.settings import GroupedHelp


@click.command("clean", cls=GroupedHelp)
@forwarded()
@click.option("--results", multiple=True, metavar="NAME", help="Also remove the results that are listed under NAME.")
@click.option("--dry-run", is_flag=True, help="Only show what takes space.")
@common.as_json
def command(results: tuple[str, ...], dry_run: bool, as_json: bool) -> None:
    """Show what takes space, and remove what rayrig can make again.

    Results stay unless you name them, and so does all that a running or queued job uses.

    \b
    Examples:
      rayrig clean --on lumi
      rayrig clean --on lumi --results first-try
    """
    from rayrig._remote import cleaning

    found = cleaning.items()
    going = cleaning.to_remove(found, results)
    rows = []
    for item, (size, files) in sorted(((it, cleaning.size_of(it.path)) for it in found), key=lambda it: -it[1][0]):
        state = "in use" if item.is_in_use else "stays" if item not in going else "can go" if dry_run else "removed"
        rows.append(
            {
                "kind": item.kind,
                "name": item.name,
                "bytes": size,
                "files": files,
                "state": state,
                "path": str(item.path),
            }
        )
    for item in going if not dry_run else ():
        item.remove()
    if as_json:
        return common.print_json({"items": rows})
    cells = (
        [format_size(it) if isinstance(it, int) and key == "bytes" else it for key, it in row.items()] for row in rows
    )
    common.print_table(("KIND", "NAME", "SIZE", "FILES", "STATE", "PATH"), cells)
    if any(row["state"] == "stays" for row in rows):
        say("results stay until you name them with --results")
    return None
