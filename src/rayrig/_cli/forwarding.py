"""Commands about a run go to where that run is, which may be behind a login host."""

import dataclasses
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from rayrig._base.settings import Settings
from rayrig._cli.common import is_typed
from rayrig._cli.settings import Decorator, with_settings
from rayrig._transport.folder import patterns

if TYPE_CHECKING:
    from rayrig._launchers import Plan
    from rayrig._run.launch import Launch

WAY_THERE = ("on", "via", "setup", "python")


def forwarded(*own_settings: str) -> Decorator:
    """Give a command --via and its like. It gets `settings` only if it has some of its own."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @with_settings(only=list(dict.fromkeys([*WAY_THERE, *own_settings])), if_readable=not own_settings)
        @functools.wraps(function)
        def wherever(settings: Settings, **arguments: Any) -> Any:
            from rayrig._remote import notes

            if settings.fetch and not is_typed("fetch"):  # a project's results are not those of its every `exec`
                settings = dataclasses.replace(settings, fetch=tuple(map(patterns.optional, settings.fetch)))
            if settings.forward and not is_typed("forward"):  # and the run that has those ports may hold them
                settings = dataclasses.replace(settings, forward=())
            here = functools.partial(function, **arguments, **({"settings": settings} if own_settings else {}))
            if settings.via == "here" or not (settings.via or notes.load_all()):
                return here()
            from rayrig._cli.remote_commands import FarCommand

            return FarCommand(click.get_current_context(), settings, arguments, here).run()

        return wherever

    return decorate


def typed_at(settings: Settings, arguments: list[str]) -> int:
    """Run one of our commands on the login host of these settings."""
    from rayrig._remote import messages, notes
    from rayrig._remote.connection import connected
    from rayrig._remote.session import Session

    site = notes.site_of(settings)
    assert site
    with connected(site) as connection, Session(connection, messages.Command(arguments)) as session:
        return session.wait()


def plan_for(launch: "Launch") -> "Plan":
    if launch.settings.via:
        from rayrig._remote.job import Remote

        return Remote(launch)
    from rayrig import _launchers

    return _launchers.plan_for(launch)
