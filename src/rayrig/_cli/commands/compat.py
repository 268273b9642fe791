from typing import TYPE_CHECKING

import click

from rayrig._base.errors import RayrigError
from rayrig._base.say import warn
from rayrig._cli import common

if TYPE_CHECKING:
    from rayrig._doctor.compat.verdict import Verdict

_MEANINGS = {
    "validated": ("green", "AMD has published this very stack"),
    "unvalidated": ("yellow", "AMD has not published this stack, and nothing is known against it"),
    "broken": ("red", "this stack is known not to work"),
}


@click.command("compat")
@click.option("--gpu", metavar="NAME", help="Such as mi300x, 'AMD Instinct MI300X' or gfx942.")
@click.option("--rocm", metavar="VERSION")
@click.option("--torch", metavar="VERSION", help="Such as 2.6.0+git684f6f2.")
@click.option("--ray", metavar="VERSION")
@click.option("--python", metavar="VERSION")
@click.option("--docker", is_flag=True, help="Print a `docker run` line for the nearest of AMD's images.")
@common.as_json
def command(gpu: str | None, docker: bool, as_json: bool, **versions: str | None) -> int:
    """Say whether AMD has validated a ROCm stack, and which is nearest.

    Without a GPU or version it is this machine's. The exit status is 1 for a broken stack.
    """
    from rayrig._doctor.compat import installed, stack, verdict
    from rayrig._doctor.compat.docker import run_line

    if docker and as_json:
        raise click.UsageError("--docker prints one line, so it does not go with --json.")
    is_typed = any(value is not None for value in (gpu, *versions.values()))
    found = verdict.judge(stack.typed(gpu, **versions) if is_typed else installed.stack(), is_whole=not is_typed)
    if docker:
        if found.image is None:
            raise RayrigError(f"no image of AMD's is known to run on {found.stack.gfx}")
        if found.image != found.nearest.image:
            warn(f"no image is known for the nearest stack (ROCm {found.nearest.rocm}), so this is another's")
        click.echo(run_line(found.image))
        return 0
    common.print_json(found) if as_json else _show(found)
    return 1 if found.verdict == "broken" else 0


def _show(found: "Verdict") -> None:
    from rayrig._doctor.compat.knowledge import PARTS

    colour, meaning = _MEANINGS[found.verdict]
    click.echo(f"{click.style(found.verdict, colour, bold=True)}: {meaning}")
    for reason in found.reasons:
        click.echo(f"  {reason}")
    click.echo()
    stack, nearest = found.stack, found.nearest
    rows = [["GPU", stack.gpu or stack.gfx, ", ".join(nearest.gpus)]]
    rows += [[name, getattr(stack, part), getattr(nearest, part)] for part, name in PARTS.items()]
    common.print_table(("", "YOURS", "NEAREST VALIDATED"), rows)
    click.echo(f"\nSource: {nearest.source}")
    if nearest.image:
        click.echo(f"Image: {nearest.image}")
    elif found.image:
        click.echo(f"Image: none is known for that stack; the nearest is {found.image}")
