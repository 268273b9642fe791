"""Write the reference of commands and settings from the code. With --check, only say whether it is up to date."""

import inspect
import itertools
import re
import sys
from pathlib import Path

import click

from rayrig._base.settings import Settings
from rayrig._base.settings.option import LAUNCHERS, VERBS, options_of
from rayrig._cli import cli

FOLDER = Path(__file__).with_name("reference")
MARK = "<!-- docs/generate.py writes the rest of this page. -->"
OPTIONS = options_of(Settings)


def cell(text):
    quoted = re.sub(r"(?<![`\w])(--[a-z][a-z-]*|\*_\w+)", r"`\1`", text or "")
    return quoted.replace("|", "\\|")


def settings():
    order = ["Where", "Size", "GPUs", "Time", "Network", "On each node", "Queue", "Azure ML"]
    for group, options in itertools.groupby(
        sorted(OPTIONS.values(), key=lambda it: order.index(it.group)), lambda it: it.group
    ):
        yield f"\n## {group}\n\n| Flag | Meaning | Only for |\n|---|---|---|"
        for it in options:
            limits = [", ".join(f"`{verb}`" for verb in it.scope.verbs)] if it.scope.verbs != VERBS else []
            limits += [f"on {', '.join(it.scope.on)}"] if it.scope.on != LAUNCHERS and group != "Azure ML" else []
            needed = (f"`--{name.replace('_', '-').replace('=', ' ')}`" for name in (it.scope.needs or "").split())
            limits += [f"with {' or '.join(needed)}"] if it.scope.needs else []
            flag = it.flag if it.kind.shape == "switch" else f"{it.flag} {it.kind.metavar}".replace("|", " or ")
            meaning = cell(it.help) + " Repeatable." * (it.kind.shape == "repeated")
            yield f"| `{flag}` | {meaning} | {'; '.join(limits)} |"


def commands(group=cli, prefix="rayrig"):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from commands(command, f"{prefix} {name}")
            continue
        about, _, examples = inspect.cleandoc(command.help).partition("\b\n")
        usage = " ".join([prefix, name, *command.collect_usage_pieces(click.Context(command))])
        yield f"\n## {prefix} {name}\n\n`{usage}`\n\n{cell(about.strip())}"
        if examples:
            yield "\n```sh\n" + inspect.cleandoc(examples.removeprefix("Examples:")) + "\n```"
        options = [it for it in command.params if isinstance(it, click.Option) and not it.hidden]
        shared = [it.opts[0] for it in options if hasattr(it, "group")]
        if own := [it.get_help_record(context) for it in options if not hasattr(it, "group")]:
            yield "\n| Option | Meaning |\n|---|---|"
            yield from (f"| `{flag.replace('|', ' or ')}` | {cell(meaning)} |" for flag, meaning in own)
        if len(shared) > 20:
            yield "\nIt also takes the [settings](settings.md)."
        elif shared:
            yield f"\nIt also takes the [settings](settings.md) {', '.join(f'`{it}`' for it in shared)}."


stale = []
for path, lines in {FOLDER / "commands.md": commands(), FOLDER / "settings.md": settings()}.items():
    text = "\n".join([path.read_text().partition(MARK)[0] + MARK, *lines, ""])
    stale += [path.name] * (text != path.read_text())
    if "--check" not in sys.argv:
        path.write_text(text)
if stale and "--check" in sys.argv:
    sys.exit(f"run `make reference`, since the code has outdated {' and '.join(stale)}")
