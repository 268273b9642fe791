import re
import sys
from collections.abc import Mapping
from pathlib import Path

import click

from rayrig._base.say import say
from rayrig._base.settings import resolve
from rayrig._base.settings.option import LAUNCHERS


@click.command("init")
@click.argument("host", required=False)
@click.option("--name", metavar="TARGET", help="The target's name. Default: the site's.")
@click.option("--yes", "-y", is_flag=True, help="Ask nothing, and take the first choice.")
def command(host: str | None, name: str | None, yes: bool) -> None:
    """Set up a site, and write its target into rayrig.toml.

    It looks at the site's scheduler, partitions, accounts and folders, and at this project's packages. On a login
    node, leave out HOST.

    \b
    Examples:
      rayrig init me@lumi.csc.fi --name lumi
      rayrig run --on lumi --nodes 4 -- python train.py
    """
    from rayrig._remote import messages, notes, survey, target
    from rayrig._remote.connection import connected
    from rayrig._remote.session import ask

    if name and not re.fullmatch(r"[\w-]+", name, re.ASCII):
        raise click.BadParameter("expected letters, digits, dashes and underscores", param_hint="--name")
    if name:
        target.file_for(name.lower(), Path.cwd())
    if host := (host and host != "here" and resolve({"via": host}, given_only=True).via) or None:
        with connected(notes.Site(host)) as connection:
            site = ask(connection, messages.Survey(), messages.Surveyed).site
    else:
        site = survey.look()
    usual = re.sub(r"\W", "-", site.cluster or (host or "site").rpartition("@")[2].partition(".")[0], flags=re.ASCII)
    name = (name or ("site" if usual in LAUNCHERS else usual)).lower()
    path = target.file_for(name, Path.cwd())
    click.echo(target.append(path, name, target.lines_for(site, host, Path.cwd(), _first if yes else _asked)), nl=False)
    say(f"added that to {path}; run a job with `rayrig run --on {name} -- python job.py`")


def _first(what: str, choices: Mapping[str, str]) -> str:
    first, *others = choices
    say(f"taking the {what} {first}; there is also {', '.join(others)}")
    return first


def _asked(what: str, choices: Mapping[str, str]) -> str:
    if not sys.stdin.isatty():
        raise click.UsageError(f"There is more than one {what}: {', '.join(choices)}. --yes takes the first.")
    for name, about in choices.items():
        click.echo(f"  {name}{about and f': {about}'}", err=True)
    answer = click.prompt(
        f"Which {what}", next(iter(choices)), type=click.Choice(list(choices)), show_choices=False, err=True
    )
    return str(answer)
