"""The command line: the only home of click and rich.

Each module in `commands` holds one `command`. They import their work late, so that `--help` is quick.
"""

import os
import signal
import sys
from importlib import import_module

import click

import rayrig
from rayrig._base.errors import RayrigError
from rayrig._base.say import say

_SECTIONS = {
    "Run a job": ("init", "run", "fetch", "forward", "clean"),
    "A cluster that stays": ("up", "exec", "join", "ls", "logs", "dashboard", "down"),
    "GPUs": ("gpus", "status", "top", "report", "usage"),
    "When something is wrong": ("show", "doctor", "compat"),
    "More": ("rllib", "completion"),
}
_HIDDEN = ("far-end",)
# What Slurm, Docker and Ray call our commands.
_OTHER_WORDS = {
    **dict.fromkeys(("cancel", "scancel", "kill", "stop"), "down"),
    **dict.fromkeys(("list", "ps", "queue", "squeue"), "ls"),
    **dict.fromkeys(("submit", "sbatch", "launch"), "run"),
    **dict.fromkeys(("ssh", "shell"), "exec"),
    "start": "up",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        folder = os.path.join(os.path.dirname(__file__), "commands")
        return [name for names in _SECTIONS.values() for name in names if os.path.exists(f"{folder}/{name}.py")]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in (*self.list_commands(ctx), *_HIDDEN):
            return None
        command: click.Command = import_module(f"{__name__}.commands.{cmd_name.replace('-', '_')}").command
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] in _OTHER_WORDS and not ctx.resilient_parsing:
            ctx.fail(f"No such command {args[0]!r}. Did you mean {_OTHER_WORDS[args[0]]!r}?")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in _SECTIONS.items():
            commands = {name: self.get_command(ctx, name) for name in names}
            if rows := [(name, it.get_short_help_str(70)) for name, it in commands.items() if it]:
                with formatter.section(title):
                    formatter.write_dl(rows)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(rayrig.__version__, message="rayrig %(version)s")
def cli() -> None:
    """Ray on whatever machines you were given, with the right GPU in every task.

    \b
    Examples:
      rayrig run -- python job.py
      rayrig run --on slurm --nodes 4 --gpus 8 --time 2h -- python job.py
      rayrig gpus
    """


def main() -> None:
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:  # leave through the clean-ups, as Ctrl-C does
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    sys.exit(status_of(None))


def status_of(arguments: list[str] | None) -> int:
    """A command can run another through `ctx.obj`, which is this function."""
    try:
        status = cli.main(arguments, prog_name="rayrig", standalone_mode=False, obj=status_of)
    except click.ClickException as error:
        error.show()
        status = error.exit_code
    except click.Abort:
        status = 128 + signal.SIGINT
    except RayrigError as error:
        say(f"error: {error}")
        status = error.status
    except OSError as error:  # such as our own output to a full disk
        say(f"error: {error}")
        status = 1
    return status or 0
