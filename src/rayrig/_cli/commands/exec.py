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
@forwarded("env", "fetch", "keep", "ignore", "forward")
@click.option("--node", metavar="HOST", help="Run it on this node, and not on the head.")
@click.option("--detach", is_flag=True, help="Leave it running, and print its name for `logs` and `down`.")
@click.argument("name", required=False, metavar="[NAME] -- COMMAND...")
@click.pass_context
def command(ctx: click.Context, settings: Settings, name: str | None, detach: bool, node: str | None) -> int:
    """Run COMMAND on the head of a running cluster.

    \b
    Examples:
      rayrig exec -- python job.py
      rayrig exec lab -- bash
      rayrig exec --node node2 -- bash
      rayrig exec --forward 8888 -- jupyter lab
      rayrig exec --detach -- python train.py
    """
    from rayrig._base.host.network import host_name
    from rayrig._base.hostlist import same_host
    from rayrig._launchers import clients
    from rayrig._monitor import forwards
    from rayrig._monitor.find import find_running

    cluster = find_running(name, must_answer=False)  # srun gets through a firewall
    if common.is_typed("fetch") and not cluster.record.route.host:
        warn("--fetch has no effect on this cluster, whose commands write straight into your folder")
    plan = clients.command_on_head(cluster, tuple(ctx.meta["command"]), settings, detach=detach, node=node)
    if not detach:
        is_remote = not same_host(cluster.record.host or "", host_name())
        ports = [it for it in settings.forward if is_remote or len({*it.split(":")}) > 1]
        with forwards.to_run(cluster.record.name, cluster.record.id, ports):
            return plan.run()
    common.print_detached(plan.start().record)
    return 0
