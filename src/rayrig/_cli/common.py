"""Arguments and output that several commands share."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

import click

from rayrig._base.say import say, warn

if TYPE_CHECKING:
    from rayrig._base.settings.option import Kind
    from rayrig._run.record import ClusterRecord

WHERE_STRAYS_ARE = ("on", "workspace", "resource_group", "subscription")


def _cluster_names(ctx: click.Context, param: click.Parameter, typed: str) -> list[str]:
    from rayrig._remote import notes
    from rayrig._run import records

    names = [record.name for record in records.load_all()[0]] + [note.name for note in notes.load_all()]
    return [name for name in names if name.startswith(typed)]


cluster_name = click.argument("name", required=False, shell_complete=_cluster_names)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
dry_run = click.option("--dry-run", is_flag=True, help="Print the plan and start nothing.")


def parsed_as(kind: "Kind") -> Callable[[click.Context, click.Parameter, object], object]:
    """A callback that reads an argument as a setting of that kind is read."""

    def parse(ctx: click.Context, param: click.Parameter, value: object) -> object:
        try:
            return kind.parse(value)
        except ValueError as error:
            raise click.BadParameter(str(error)) from None

    return parse


def check_detach(detach: bool, block: bool, on: str) -> None:
    if detach and (block or on in ("here", "ssh")):
        warn(f"--detach has no effect {'with --block' if block else 'where there is no queue'}")


def print_detached(record: "ClusterRecord | None") -> None:
    if record:
        say(f"follow it with `rayrig logs -f {record.name}`; end it with `rayrig down {record.name}`")
        click.echo(record.name)


def print_json(value: object) -> None:
    import msgspec

    click.echo(msgspec.json.format(msgspec.json.encode(value)).decode())


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Plain columns, which `awk` reads as well as people do. None is shown as a dash."""
    cells = [list(headings), *(["-" if cell is None else str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    first, *lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
    click.echo("\n".join([click.style(first, bold=True), *lines]))


def is_typed(parameter: str) -> bool:
    """Whether the command line has it, as opposed to a settings file or a variable."""
    return click.get_current_context().get_parameter_source(parameter) == click.core.ParameterSource.COMMANDLINE
