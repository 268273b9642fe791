import click

from rayrig._base.say import warn
from rayrig._base.settings import Settings
from rayrig._cli import common
from rayrig._cli.forwarding import forwarded
from rayrig._cli.settings import GroupedHelp


class _SplitAtDashes(GroupedHelp):
    """click drops the `--`, which is all that tells a cluster's name from the command."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        ctx.meta["command"] = args[split + 1 :]
        ctx.allow_extra_args = True
        rest = super().parse_args(ctx, args[:split])
        if (rest or not ctx.meta["command"]) and not ctx.resilient_parsing:
            raise click.UsageError("Put the command after `--`, as in: rayrig exec -- python job.py", ctx)
        return rest


@click.command("exec", cls=_SplitAtDashes)
@forwarded("env", "fetch")
@click.option("--detach", is_flag=True, help="Leave it running, and print its name for `logs` and `down`.")
@click.argument("name", required=False, metavar="[NAME] -- COMMAND...")
@click.pass_context
def command(ctx: click.Context, settings: Settings, name: str | None, detach: bool) -> int:
    """Run COMMAND on the head of a running cluster.

    \b
    Examples:
      rayrig exec -- python job.py
      rayrig exec lab -- bash
      rayrig exec --detach -- python train.py
    """
    from rayrig._launchers import clients
    from rayrig._monitor.find import find_running

    cluster = find_running(name, must_answer=False)  # srun gets through a firewall
    if common.is_typed("fetch") and not cluster.record.route.host:
        warn("--fetch has no effect on this cluster, whose commands write straight into your folder")
    plan = clients.command_on_head(cluster, tuple(ctx.meta["command"]), settings, detach=detach)
    if not detach:
        return plan.run()
    common.print_detached(plan.start().record)
    return 0
