"""A command whose run may be behind a login host. Most are just typed there; some leave something on this machine."""

import dataclasses
import os
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import click

from rayrig._base.errors import RayrigError
from rayrig._base.say import say
from rayrig._base.settings import Settings, to_flags
from rayrig._cli import common
from rayrig._launchers import terminal
from rayrig._remote import fetching, job, messages, notes, ports
from rayrig._remote.connection import Connection, LostError
from rayrig._remote.hosts import Hosts, is_living
from rayrig._remote.notes import Site
from rayrig._remote.session import Session, on_our_terminal
from rayrig._run.launch import Launch


class FarCommand:
    def __init__(self, ctx: click.Context, settings: Settings, arguments: dict[str, Any], here: Callable[..., Any]):
        """`here` does it on this machine, and takes changes to its arguments."""
        self._ctx, self._verb, self._settings = ctx, ctx.command.name, settings
        self._arguments, self._here, self._hosts = arguments, here, Hosts()
        self._usual = notes.site_of(settings)
        self._is_asked_for = bool(self._usual and (ctx.params["via"] or ctx.params["on"]))

    def run(self) -> Any:
        name = self._arguments.get("name")
        with self._hosts:
            if self._verb in ("ls", "usage"):
                return self._ls()
            if self._arguments.get("everything"):
                return self._here() if name else self._down_all()
            if self._verb == "report" and name and (os.path.isfile(name) or "/" in name):
                return self._here()
            if self._is_asked_for or self._verb == "clean":
                site = self._usual
            else:
                site, name = self._hosts.locate(
                    name, self._usual, ended=self._verb in ("logs", "report", "show", "fetch")
                )
            return self._there(site, name) if site else self._here()

    def _there(self, site: Site, name: str | None) -> Any:
        match self._verb, self._arguments:
            case "down", {"nodes": ()}:
                return self._down(site, name)
            case "exec", {"detach": detach}:
                return self._exec(self._hosts.connection(site), name, detach)
            case "logs", {"follow": True, "attempt": None, "rank": None}:
                return job.follow(self._hosts.connection(site), name)
            case "fetch", {"paths": paths}:
                return fetching.fetch_now(self._hosts.connection(site), name, paths)
            case "forward", {"ports": forwards}:
                return ports.forward(self._hosts.connection(site), name, forwards)
            case "report", _:
                return self._report(self._hosts.connection(site), name)
            case "dashboard", {"only_print": False, "token": False, "port": port}:
                return ports.dashboard(self._hosts.connection(site), name, port, click.echo)
            case "status", {"listen": listen} if listen:
                raise click.UsageError(f"--listen does not go through {site.host}. Run it there, or use --prometheus.")
        return self._typed_there(site, name)

    def _typed_there(self, site: Site, name: str | None) -> int:
        names = ["--", name] if name else []
        request = messages.Command([str(self._verb), "--flags-only", "--via=here", *self._flags(), *names])
        if self._verb in ("status", "top") and terminal.size():
            return on_our_terminal(self._hosts.connection(site), request)
        with Session(self._hosts.connection(site), request) as session:
            return session.wait()

    def _flags(self) -> Iterator[str]:
        for option in self._ctx.command.params:
            if isinstance(option, click.Option) and option.name != "everything":
                value = self._arguments.get(option.name or "")
                for each in (it for it in (value or () if option.multiple else [value]) if it or type(it) is int):
                    yield option.opts[0] if each is True else f"{option.opts[0]}={each}"
        yield from to_flags(dataclasses.replace(self._settings, via=None, setup=(), python=None))

    def _ls(self) -> Any:
        if self._usual and self._is_asked_for:
            return self._typed_there(self._usual, None)
        runs = self._hosts.runs(self._usual)
        return self._here(
            far_runs=[run for _, run in runs if self._arguments.get("with_ended", True) or is_living(run)]
        )

    def _down_all(self) -> int:
        """What `ls` lists."""
        if self._usual and self._is_asked_for:
            runs = [(self._usual, run) for run in self._hosts.look(self._usual, [], at_all=True).values()]
        else:
            runs = self._hosts.runs(self._usual)
        statuses = [0 if self._is_asked_for else self._here()]
        return max([*statuses, *(self._down(site, run["name"]) for site, run in runs if is_living(run))])

    def _down(self, site: Site, name: str | None) -> int:
        ours = [it for it in notes.load_all() if it.site.host == site.host and not it.has_ended]
        named = [it for it in ours if it.name == name]
        try:
            status = self._typed_there(site, name)
            if ours:
                self._hosts.look(site, [it for it in ours if it.site == site or it in named])
        except RayrigError as error:
            if not (self._arguments["force"] and named):
                remedy = f"If {site.host} is gone, --force forgets {name}." * (
                    isinstance(error, LostError) and bool(named)
                )
                say(f"error: {error}\n{remedy}".strip())
                return error.status
            for note in named:
                notes.forget(note)
            say(f"{name} is forgotten, and may still be running")
            return 0
        if any(note.fetch for note in named):
            say(f"`rayrig fetch {name}` brings its results")
        return status

    def _exec(self, connection: Connection, name: str | None, detach: bool) -> int:
        launch = Launch.new(self._settings, command=tuple(self._ctx.meta["command"]))
        node = self._arguments["node"]
        if not detach:
            return job.execute(connection, launch, name, node, on_terminal=bool(terminal.size()))
        common.print_detached(job.execute_detached(connection, launch, name, node))
        return 0

    def _report(self, connection: Connection, name: str | None) -> Any:
        """The samples come here, and so the page is made here."""
        with tempfile.NamedTemporaryFile(dir=connection.scratch, suffix=".jsonl") as samples:
            with Session(connection, messages.Samples(name), output=samples.write) as session:
                session.wait()
            samples.flush()
            return self._here(name=samples.name)
