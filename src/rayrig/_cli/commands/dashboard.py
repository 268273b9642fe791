import click

from rayrig._base.say import say
from rayrig._cli import common
from rayrig._cli.forwarding import forwarded
from rayrig._cli.settings import GroupedHelp


@click.command("dashboard", cls=GroupedHelp)
@forwarded()
@click.option("--port", type=click.IntRange(1, 65535), help="The port on this machine. Default: the head's.")
@click.option("--print", "only_print", is_flag=True, help="Print the tunnel's command instead of running it.")
@click.option("--token", is_flag=True, help="Print only the token to sign in with.")
@common.cluster_name
def command(name: str | None, port: int | None, only_print: bool, token: bool) -> int:
    """Reach Ray's dashboard: its address, and the way to sign in.

    It listens on the head's loopback. From another host this keeps a tunnel open until Ctrl-C.
    """
    from rayrig._monitor import find, tunnel

    record = find.find_running(name, must_answer=not (token or only_print)).record
    assert record.contact
    if token:
        click.echo(record.contact.secret)
        return 0
    with tunnel.Tunnel(record, port, only_print=only_print) as way:
        click.echo(way.url)
        if record.has_tokens:
            say(f"sign in with the token from `rayrig dashboard {record.name} --token`")
        for advice in way.advice():
            say(advice)
        way.serve()
    return 0
