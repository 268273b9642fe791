"""Flags made from the declared settings."""

import functools
import itertools
from collections.abc import Callable, Collection
from typing import Any

import click

from rayrig._base.errors import RayrigError
from rayrig._base.say import warn
from rayrig._base.settings import Option, Settings, options_of, resolve
from rayrig._base.settings.retired import REQUEUE_IS_GONE

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
_OPTIONS = options_of(Settings)
# Everything after the first word that is no option belongs to the user's command.
TAKES_A_COMMAND = {"allow_interspersed_args": False}
_OF_SBATCH = {
    **{f"--{it}": f"--sbatch=--{it}=..." for it in ("qos", "constraint", "reservation", "exclude", "dependency")},
    **dict.fromkeys(("--gpus-per-node", "--gres"), "--gpus, which counts for each node"),
    **dict.fromkeys(("--cpus-per-task", "-c"), "--cpus, which counts for each node"),
    "--mem": "--memory",
    "--job-name": "--name",
    "--nodelist": "--hosts",
    "--exclusive": "--sbatch=--exclusive",
    "-N": "--nodes",
    "-p": "--partition",
    "-A": "--account",
    "-t": "--time",
    "-J": "--name",
}


class _Flag(click.Option):
    group: str


class GroupedHelp(click.Command):
    """Shows the settings under their headings."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            if error.option_name in ("--requeue", "--no-requeue"):
                raise click.UsageError(REQUEUE_IS_GONE, ctx) from None
            if ours := _OF_SBATCH.get(error.option_name):
                raise click.UsageError(f"{error.option_name} is an option of sbatch. Write {ours}.", ctx) from None
            raise

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        order = ["Options", "Where", "Size", "GPUs", "Time", "Network", "On each node", "Queue"]

        def heading(param: click.Parameter) -> str:
            return param.group if isinstance(param, _Flag) else order[0]

        listed = sorted(self.get_params(ctx), key=lambda param: [*order, heading(param)].index(heading(param)))
        for title, params in itertools.groupby(listed, heading):
            if rows := [row for param in params if (row := param.get_help_record(ctx))]:
                with formatter.section(title):
                    formatter.write_dl(rows)


def with_settings(
    *verbs: str, only: Collection[str] = (), may_go_via: bool = False, if_readable: bool = False
) -> Decorator:
    """Give a command the settings of all these verbs as flags, and pass them to it as one `settings` argument.

    `if_readable`: the command hardly needs them, so a broken file does not stop it unless a flag is given.
    """
    names = only or [name for name, option in _OPTIONS.items() if {*verbs} <= {*option.scope.verbs}]
    verb = verbs[0] if verbs else None

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def with_resolved(flags_only: bool, **arguments: Any) -> Any:
            given = {name: value for name in names if (value := arguments.pop(name)) != ()}
            try:
                settings = resolve(given, verb, only=only, as_flags=True, given_only=flags_only, may_go_via=may_go_via)
            except RayrigError as error:
                if not if_readable or any(given.values()):
                    raise
                warn(error.message)
                settings = Settings()
            return function(settings=settings, **arguments)

        # Passes over files and variables. It is for our own calls, whose settings have been merged already.
        flags = [click.Option(["--flags-only"], is_flag=True, hidden=True), *(_flag(_OPTIONS[name]) for name in names)]
        with_resolved.__click_params__ = [*flags[::-1], *getattr(function, "__click_params__", [])]  # type: ignore[attr-defined]
        return with_resolved

    return decorate


def _flag(option: Option) -> click.Option:
    kind = option.kind
    if kind.shape == "switch":
        flag = _Flag([f"{option.flag}/--no-{option.flag[2:]}", option.name], default=None, help=option.help)
    else:
        flag = _Flag(
            [option.flag, option.name],
            metavar=kind.metavar,
            multiple=kind.shape == "repeated",
            help=option.help,
            shell_complete=lambda ctx, param, typed: [choice for choice in kind.choices if choice.startswith(typed)],
        )
    flag.group = option.group
    return flag
