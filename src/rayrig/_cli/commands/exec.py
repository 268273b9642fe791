import click

from rayrig._cli.settings import with_settings
from rayrig._settings import Settings


class _SplitAtDashes(click.Command):
    """click drops the `--`, which is all that tells a cluster's name from the command."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        ctx.meta["command"] = args[split + 1 :]
        ctx.allow_extra_args = True
        return super().parse_args(ctx, args[:split])


@click.command("exec", cls=_SplitAtDashes)
@with_settings(only=["env"])
@click.argument("name", required=False, metavar="[NAME] -- COMMAND...")
@click.pass_context
def command(ctx: click.Context, settings: Settings, name: str | None) -> int:
    """Run COMMAND on the head of a running cluster.

    \b
    Examples:
      rayrig exec -- python job.py
      rayrig exec lab -- ray list actors
    """
    from rayrig._launchers import clusters, visit

    if ctx.args or not ctx.meta["command"]:
        raise click.UsageError("Put the command after `--`, as in: rayrig exec -- python job.py")
    return visit.command_on_head(clusters.find_running(name).record, ctx.meta["command"], settings).run()
