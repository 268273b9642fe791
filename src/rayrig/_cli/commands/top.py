import sys
import time
from typing import TYPE_CHECKING

import click

from rayrig._base.say import say, warn
from rayrig._cli import common
from rayrig._cli.forwarding import forwarded
from rayrig._cli.settings import GroupedHelp

if TYPE_CHECKING:
    from rayrig._usage.live import Subject

_NO_ANSWER = "the cluster's head does not answer"


@click.command("top", cls=GroupedHelp)
@forwarded()
@common.cluster_name
@click.option("--interval", default=2.0, type=click.FloatRange(0.2, 86400), metavar="SECONDS", help="Default: 2.")
@click.option("--json", "as_json", is_flag=True, help="Print one line of JSON each time.")
def command(name: str | None, interval: float, as_json: bool) -> None:
    """Show the status live, until q is pressed or the cluster ends.

    A cluster that does not fit the window is shown with one letter for each GPU. Into a pipe or a
    file, it prints one plain status after another.
    """
    from rayrig._usage.live import Subject

    if interval != interval:  # "nan" lies in every range
        raise click.BadParameter("expected a number", param_hint="--interval")
    subject = Subject(name)
    if as_json or not sys.stdout.isatty() or not _draw(subject, interval):
        _print_each(subject, interval, as_json)
    if subject.has_ended:
        say(f"the cluster {subject.first.name} has ended")


def _draw(subject: "Subject", interval: float) -> bool:
    """False if this terminal cannot."""
    from rich.text import Text

    from rayrig._cli import usage_view
    from rayrig._cli.keys import key_presses

    console = usage_view.terminal()
    if console.is_dumb_terminal:
        return False
    with key_presses() as typed, console.screen() as screen:
        for status in subject.follow():
            lines = usage_view.fitted(status, *console.size) if status else [Text(_NO_ANSWER, "bold red")]
            screen.update(usage_view.joined(lines))
            if b"q" in typed(interval).lower():
                break
    return True


def _print_each(subject: "Subject", interval: float, as_json: bool) -> None:
    import msgspec

    from rayrig._cli import usage_view

    console = usage_view.terminal()
    for status in subject.follow():
        if status is None:
            warn(_NO_ANSWER)
        elif as_json:
            click.echo(msgspec.json.encode(status))
        else:
            frame = usage_view.joined(usage_view.in_full(status)).plain
            console.out(time.strftime("%Y-%m-%d %H:%M:%S"), frame, "", sep="\n")
        time.sleep(interval)
