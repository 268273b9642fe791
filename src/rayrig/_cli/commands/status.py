import re
import time
from typing import TYPE_CHECKING

import click

from rayrig._base.say import say
from rayrig._cli import common
from rayrig._cli.forwarding import forwarded
from rayrig._cli.settings import GroupedHelp

if TYPE_CHECKING:
    from rayrig._usage.live import Subject

_WATCH_SECONDS = 2


def _endpoint(ctx: click.Context, param: click.Parameter, text: str | None) -> tuple[str, int] | None:
    if text is None:
        return None
    match = re.fullmatch(r"(?:([\w.-]{1,63}):)?([0-9]{1,5})", text)
    if not match or not 0 < int(match[2]) < 65536:
        raise click.BadParameter("expected a port, such as 9400, or an address and a port, such as 0.0.0.0:9400")
    return match[1] or "127.0.0.1", int(match[2])


@click.command("status", cls=GroupedHelp)
@forwarded()
@common.cluster_name
@common.as_json
@click.option("--prometheus", is_flag=True, help="Print Prometheus's text format.")
@click.option("--listen", metavar="[ADDRESS:]PORT", callback=_endpoint, help="Serve that until the cluster ends.")
@click.option("--stacks", is_flag=True, help="Show where the program and its working workers are in their code.")
def command(name: str | None, as_json: bool, stacks: bool, prometheus: bool, listen: tuple[str, int] | None) -> None:
    """Show who has reserved each GPU, and how busy it is.

    RSVD is the fraction reserved, C the temperature and W the power; ? is unknown. Without NAME it is
    the only running cluster.
    """
    from rayrig._usage.live import Subject

    if as_json and (prometheus or listen):
        raise click.UsageError("--json does not go with --prometheus or --listen.")
    if stacks and (prometheus or listen):
        raise click.UsageError("--stacks does not go with --prometheus or --listen.")
    subject = Subject(name)
    if stacks:
        _show_stacks(subject, as_json)
    elif listen:
        _serve(subject, *listen)
    elif prometheus:
        from rayrig._usage import metrics

        click.echo(metrics.text_of(subject.first), nl=False)
    elif as_json:
        common.print_json(subject.first)
    else:
        from rayrig._cli import usage_view

        usage_view.terminal().print(usage_view.joined(usage_view.in_full(subject.first)))


def _show_stacks(subject: "Subject", as_json: bool) -> None:
    from rayrig._base.model.stacks import grouped

    found = subject.stacks()
    if as_json:
        common.print_json({"stacks": found.stacks, "silent": found.silent})
    else:
        click.echo(grouped(found.stacks, subject.first.nodes, found.silent))


def _serve(subject: "Subject", address: str, port: int) -> None:
    from rayrig._usage import metrics

    metrics.serve(subject.first.name, subject.ask, address, port)
    say(f"serving http://{address}:{port}/metrics")
    for _ in subject.follow():
        time.sleep(_WATCH_SECONDS)
    say(f"the cluster {subject.first.name} has ended")
