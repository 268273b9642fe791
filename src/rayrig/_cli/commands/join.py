import click

from rayrig._base.settings import Settings
from rayrig._base.settings.option import BATCH
from rayrig._cli import common
from rayrig._cli.settings import GroupedHelp, with_settings


@click.command("join", cls=GroupedHelp)
@with_settings("join")
@common.dry_run
@click.option("--detach", is_flag=True, help="Do not wait for a queued job to start.")
@click.option("--block", is_flag=True, help="Stay in the foreground until the nodes leave.")
@common.cluster_name
def command(settings: Settings, name: str | None, dry_run: bool, detach: bool, block: bool) -> int:
    """Add nodes to a running cluster.

    They end with the cluster, and it carries on if they leave.

    \b
    Examples:
      rayrig join lab --on slurm --nodes 2 --gpus 8
      rayrig join lab --on ssh --hosts c,d
    """
    from rayrig._base.errors import RayrigError
    from rayrig._base.host.network import LOOPBACK
    from rayrig._launchers import plan_for
    from rayrig._monitor.find import find_running
    from rayrig._run.launch import Launch

    common.check_detach(detach, block, settings.on)
    record = find_running(name, must_answer=settings.on not in BATCH).record
    if settings.on != "here" and record.contact and record.contact.addresses == (LOOPBACK,):
        raise RayrigError(f"{record.name} is private to {record.host}", "Start it with --interface to let others join.")
    made = plan_for(Launch.new(settings, record.name, joins=True), record)
    if dry_run:
        click.echo(made.describe())
    elif block:
        return made.run()
    else:
        made.start(wait=not detach)
    return 0
