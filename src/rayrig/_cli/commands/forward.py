import click

from rayrig._base.settings import kinds
from rayrig._cli import common
from rayrig._cli.forwarding import forwarded
from rayrig._cli.settings import GroupedHelp


@click.command("forward", cls=GroupedHelp)
@forwarded()
@click.argument("name")
@click.argument("ports", nargs=-1, required=True, metavar="[LOCAL:]PORT...", callback=common.parsed_as(kinds.FORWARDS))
def command(name: str, ports: tuple[str, ...]) -> None:
    """Give ports of a run's head an address on this machine.

    They stay open across restarts, until Ctrl-C or the run's end. Only you can use them.

    \b
    Examples:
      rayrig forward lab 8888
      rayrig forward lora 16006:6006
    """
    from rayrig._monitor import find, forwards

    record = find.find(name).record
    with forwards.to_run(record.name, record.id, ports):
        forwards.wait_for_the_end(record)
