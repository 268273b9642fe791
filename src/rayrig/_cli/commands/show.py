import click

from rayrig._base.say import say
from rayrig._cli import common
from rayrig._cli.forwarding import forwarded
from rayrig._cli.settings import GroupedHelp


@click.command("show", cls=GroupedHelp)
@forwarded()
@common.as_json
@common.cluster_name
def command(name: str | None, as_json: bool) -> None:
    """Tell a run's story: its settings and code, its attempts, and what ended each.

    Without NAME it is the running cluster, else the latest.
    """
    import msgspec

    from rayrig._cli import runs_view
    from rayrig._monitor import find
    from rayrig._monitor.summary import summary
    from rayrig._run import run_log

    record = (seen := find.find(name, ended=True)).record
    events = run_log.read(record.name)
    story = {"settings": record.settings, "commit": record.commit, "events": msgspec.to_builtins(events)}
    if as_json:
        common.print_json(summary(seen) | story)
    else:
        runs_view.print_story(summary(seen) | story)
    if record.route.host and not any(it.kind == "Began" for it in events):
        say(f"its head has kept more: ssh {record.route.host} rayrig show {record.name}")
