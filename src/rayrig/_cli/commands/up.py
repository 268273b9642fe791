import time

import click

from rayrig._base.say import say
from rayrig._base.settings import Settings
from rayrig._base.units import format_duration
from rayrig._cli import common
from rayrig._cli.forwarding import plan_for
from rayrig._cli.settings import GroupedHelp, with_settings


@click.command("up", cls=GroupedHelp)
@with_settings("up", may_go_via=True)
@common.dry_run
@click.option("--detach", is_flag=True, help="Do not wait for a queued job to start.")
@click.option("--block", is_flag=True, help="Stay in the foreground until it ends, as a batch script must.")
def command(settings: Settings, dry_run: bool, detach: bool, block: bool) -> int:
    """Start a cluster that stays, and print its name.

    It ends at `rayrig down`, at its time limit, or once it has been idle for --idle.

    \b
    Examples:
      rayrig up --name lab --time 4h --idle 30m
      rayrig up --on slurm --nodes 2 --gpus 8 --time 2h
    """
    from rayrig._run.launch import Launch

    common.check_detach(detach, block, settings.on)
    made = plan_for(Launch.new(settings))
    if dry_run:
        click.echo(made.describe())
    elif block:
        return made.run()
    elif record := made.start(wait=not detach).record:
        stays = f"it stays for {format_duration(record.ends_at - time.time())}; " if record.ends_at else ""
        has_shell = record.route.launcher != "azureml" or settings.head_here
        use = f"rayrig exec {record.name} -- ..." if has_shell else f"rayrig.attach({record.name!r})"
        say(f"{stays}use it with `{use}`; end it with `rayrig down {record.name}`")
        click.echo(record.name)
    return 0
