"""The life of a job behind a login host, as the laptop sees it."""

import contextlib
import dataclasses
import os
import queue
import signal
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from rayrig._base.errors import USAGE_STATUS, RayrigError
from rayrig._base.host.output import our_input
from rayrig._base.model.failure import CLUSTER_FAILED
from rayrig._base.say import say, warn
from rayrig._base.settings import Settings
from rayrig._base.units import count
from rayrig._launchers.plan import Started
from rayrig._launchers.preparing import warn_of_ports
from rayrig._packages.requirements import kind_of
from rayrig._remote import fetching, messages, notes, ports, rsync, sending
from rayrig._remote.connection import Connection, LostError, connected
from rayrig._remote.notes import Note, Site
from rayrig._remote.session import RefusedError, Session, ask, on_our_terminal, run_plainly
from rayrig._run.launch import Launch
from rayrig._run.record import ClusterRecord
from rayrig._transport.folder import patterns
from rayrig._transport.folder.listing import Listing

_CANCELLING = (signal.SIGINT, signal.SIGTERM)
_ENDING_SECONDS = 120


class Remote:
    """A plan whose launch is carried out on the login host."""

    def __init__(self, launch: Launch) -> None:
        assert launch.settings.via
        rsync.check()
        self._launch, self._site = launch, Site(launch.settings.via, launch.settings.setup, launch.settings.python)
        self._listing = sending.choose(Path.cwd(), launch.settings)
        self._launch = replace(launch, settings=_with_requirements_inside(launch.settings, self._listing))

    def describe(self) -> str:
        paths = count(len(self._listing.entries), "path")
        say(f"would send {Path.cwd()} ({paths}) to {self._site.host}, and do this there")
        text = bytearray()
        request = messages.Describe(self._launch.encode())
        with connected(self._site) as connection, Session(connection, request, output=text.extend) as session:
            session.wait(_ENDING_SECONDS)
        return os.fsdecode(bytes(text)).removesuffix("\n")

    def run(self) -> int:
        with connected(self._site) as connection:
            with ports.forwarded(connection, self._launch.id, self._launch.settings.forward):
                note, record, cancelled_by = self._attend(connection, "end")
            status = 128 + cancelled_by if cancelled_by else _status_of(record)
            return _after_fetching(connection, note, status)

    def start(self, *, wait: bool = True) -> Started:
        warn_of_ports(self._launch)
        with connected(self._site) as connection:
            _, record, cancelled_by = self._attend(connection, "up" if wait else "queued")
        if cancelled_by:
            raise SystemExit(128 + cancelled_by)
        if wait and record.state != "running":
            problem = str(record.failure or f"{record.name} has ended before it was up: {record.reason}")
            raise RayrigError(problem, status=record.exit_status or CLUSTER_FAILED)
        return Started(record=record)

    def _attend(self, connection: Connection, until: Literal["queued", "up", "end"]) -> tuple[Note, ClusterRecord, int]:
        """Also returns the signal that has cancelled it, or 0."""
        note, place = _sent(connection, self._launch, messages.Prepare(self._launch.id, self._listing))
        if place.lacks_ray or self._launch.settings.requirements:
            with Session(connection, messages.Build(self._launch.encode())) as session:
                session.wait()
        notes.save(note)  # first, since the connection may be lost just as the job is submitted
        notes.forget_old()
        request = messages.Start(self._launch.encode(), until)
        with (
            _left_alone(note),
            _Orders(note.name) as orders,
            Session(connection, request, then=orders, needs_setup=self._launch.settings.on == "here") as session,
        ):
            try:
                session.answer(messages.Begun)
            except RefusedError:
                notes.forget(note)
                raise
            seen = session.answer(messages.Seen)
            orders.close()
            session.wait(_ENDING_SECONDS)
            if orders.cancelled_by and until == "end" and seen.record.state != "ended":
                raise RayrigError(f"cannot cancel {note.name}", status=128 + orders.cancelled_by)
        return notes.save(replace(note, summary=seen.summary)), seen.record, orders.cancelled_by


def follow(connection: Connection, name: str | None) -> int:
    """For `logs -f`, which never cancels."""
    orders = _Orders(name or "")
    with contextlib.closing(orders), Session(connection, messages.Follow(name), then=orders) as session:
        try:
            seen = session.answer(messages.Seen)
        except LostError as error:
            raise LostError(error.message, "The job is left as it is; run this again to go on.") from None
        orders.close()
        session.wait(_ENDING_SECONDS)
    status = 1 if seen.record.exit_status is None else seen.record.exit_status
    if note := next((it for it in notes.load_all() if it.key == seen.record.id), None):
        note = notes.save(replace(note, summary=seen.summary))
        return status if note.is_fetched else _after_fetching(connection, note, status)
    return status


def execute(connection: Connection, launch: Launch, cluster: str | None, node: str | None, *, on_terminal: bool) -> int:
    """For `exec` in the foreground, which has our input and signals, and so ends with the connection."""
    with ports.forwarded(connection, launch.id, launch.settings.forward):
        note, request = _sent_to_a_cluster(connection, launch, cluster, node)
        if on_terminal:
            status = on_our_terminal(connection, request)
        else:
            with (
                Session(connection, request, then=iter(our_input, b"")) as session,
                _handled(_passing_on(connection, session)),
            ):
                status = session.wait()
    return _after_fetching(connection, note, status)


def execute_detached(connection: Connection, launch: Launch, cluster: str | None, node: str | None) -> ClusterRecord:
    note, request = _sent_to_a_cluster(connection, launch, cluster, node)
    seen = ask(connection, replace(request, detach=True), messages.Seen)
    notes.save(replace(note, name=seen.record.name, is_exec=True, summary=seen.summary))
    return seen.record


def _sent_to_a_cluster(
    connection: Connection, launch: Launch, cluster: str | None, node: str | None
) -> tuple[Note, messages.Exec]:
    """What `up` was told to fetch, keep and ignore holds for the cluster's commands too."""
    settings = launch.settings
    if up := _note_of(connection, cluster):
        fetch = settings.fetch or tuple(map(patterns.optional, up.fetch))
        settings = dataclasses.replace(settings, fetch=fetch, keep=up.keep, ignore=(*up.ignore, *settings.ignore))
    launch, listing = replace(launch, settings=settings), sending.choose(Path.cwd(), settings)
    note, place = _sent(connection, launch, messages.Prepare(launch.id, listing, True, cluster))
    return replace(note, snapshot=place.key), messages.Exec(launch.encode(), cluster, place.key, node=node)


def _note_of(connection: Connection, cluster: str | None) -> Note | None:
    """That of the cluster, if this folder has started it. Without a name it is the only one that runs there."""
    ours = (it for it in notes.load_all() if (it.site.host, it.folder) == (connection.site.host, os.getcwd()))
    living = [it for it in ours if cluster in (None, it.name) and not (it.has_ended or it.is_exec)]
    if len(living) > 1:  # some may have ended since we last heard
        told = ask(connection, messages.Look([it.key for it in living]), messages.Runs).summaries
        living = [it for it in living if it.key in told and not replace(it, summary=told[it.key]).has_ended]
    return living[-1] if living else None


def _with_requirements_inside(settings: Settings, listing: Listing) -> Settings:
    """The host reads that file in the snapshot."""
    if not settings.requirements:
        return settings
    kind_of(path := Path(settings.requirements).expanduser())
    if (name := os.path.relpath(path)) not in listing.entries:
        remedy = f"Start from the folder that has it, or send it with --ignore '!{path.name}'."
        raise RayrigError(
            f"--requirements names {name}, which is not among the files that are sent", remedy, status=USAGE_STATUS
        )
    return dataclasses.replace(settings, requirements=name)


class _Orders:
    """The remote server's input. While this is entered, Ctrl-C and SIGTERM cancel the job, and a second one exits."""

    def __init__(self, name: str) -> None:
        self._name, self._lines = name, queue.SimpleQueue[bytes]()
        self._handlers = contextlib.ExitStack()
        self.cancelled_by = 0

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._lines.get, b"")

    def __enter__(self) -> "_Orders":
        self._handlers.enter_context(_handled(self._cancel))
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._handlers.close()
        self._lines.put(b"")

    def _cancel(self, number: int) -> None:
        if self.cancelled_by:
            raise SystemExit(128 + number)
        self.cancelled_by = number
        self._lines.put(messages.CANCEL)
        say(f"cancelling {self._name}")


def _sent(connection: Connection, launch: Launch, request: messages.Prepare) -> tuple[Note, messages.Place]:
    settings, sent_at = launch.settings, time.time()
    note = Note(
        key=launch.id,
        name=launch.name,
        site=connection.site,
        folder=os.getcwd(),
        sent_at=sent_at,
        fetch=settings.fetch if launch.command else tuple(map(patterns.optional, settings.fetch)),
        keep=settings.keep,
        ignore=settings.ignore,
    )
    return note, sending.send(connection, Path.cwd(), request)


@contextlib.contextmanager
def _left_alone(note: Note) -> Iterator[None]:
    follows = f"`rayrig logs -f {note.name}` follows it{' and fetches' * bool(note.fetch)}"
    advice = f"{note.name} is left as it is: {follows}, and `rayrig down {note.name}` ends it."
    try:
        yield
    except RefusedError:
        raise
    except RayrigError as error:
        raise RayrigError(error.message, advice, status=error.status) from None
    except (SystemExit, KeyboardInterrupt, BrokenPipeError):
        say(advice)
        raise


def _status_of(record: ClusterRecord) -> int:
    status = CLUSTER_FAILED if record.exit_status is None else record.exit_status
    if status and not record.failure and record.reason != "failed":  # otherwise its output has said why
        say(f"error: {record.name} has ended: {record.reason}")
    return status


def _after_fetching(connection: Connection, note: Note, status: int) -> int:
    try:
        fetching.fetch(connection, note)
    except (RayrigError, OSError) as error:
        if not note.fetch:  # we only wanted to say where its files are
            return status
        again = f"\n`rayrig fetch {note.name} PATH` brings files later." * bool(note.summary)
        raise RayrigError(f"the job has ended with status {status}, but {error}{again}", status=status or 1) from None
    return status


def _passing_on(connection: Connection, session: Session) -> Callable[[int], None]:
    def pass_on(number: int) -> None:
        try:
            if session.pid:
                return run_plainly(connection, ["sh", "-c", f"kill -{signal.Signals(number).name[3:]} {session.pid}"])
        except RayrigError as error:
            warn(f"{error.message}, so the command gets a hang-up in place of the signal")
        raise SystemExit(128 + number)

    return pass_on


@contextlib.contextmanager
def _handled(handler: Callable[[int], None]) -> Iterator[None]:
    heeded = [it for it in _CANCELLING if signal.getsignal(it) != signal.SIG_IGN]
    before = {it: signal.signal(it, lambda number, _: handler(number)) for it in heeded}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)
