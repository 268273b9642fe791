import click

from rayrig._base.settings import Settings
from rayrig._cli import common
from rayrig._cli.forwarding import plan_for
from rayrig._cli.settings import TAKES_A_COMMAND, GroupedHelp, with_settings


@click.command("run", cls=GroupedHelp, context_settings=TAKES_A_COMMAND)
@with_settings("run", may_go_via=True)
@common.dry_run
@click.option("--detach", is_flag=True, help="Leave the job running, and print the cluster's name.")
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED, metavar="-- COMMAND...")
def command(settings: Settings, command: tuple[str, ...], dry_run: bool, detach: bool) -> int:
    """Start a cluster, run COMMAND on its head, and stop.

    The exit status is the command's; 125 if the cluster failed, 124 at the time limit. Each setting
    can also be a RAYRIG_* variable or a line in rayrig.toml.

    \b
    Examples:
      rayrig run -- python job.py
      rayrig run --nodes 2 --rehearse mi250x:8 -- python job.py
      rayrig run --on slurm --nodes 4 --gpus 8 --time 2h -- python job.py
      rayrig run --on ssh --hosts a,b -- python job.py
      rayrig run --via login.example.org --on slurm --fetch results -- python job.py
    """
    from rayrig._run.launch import Launch

    made = plan_for(Launch.new(settings, command=command))
    if dry_run:
        click.echo(made.describe())
    elif not detach:
        return made.run()
    else:
        common.print_detached(made.start(wait=False).record)
    return 0
