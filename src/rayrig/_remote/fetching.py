"""Bringing a job's results from its snapshot to the laptop."""

import contextlib
import functools
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from msgspec.structs import replace

from rayrig._base.host.output import write_all
from rayrig._remote import notes
from rayrig._remote.connection import Connection
from rayrig._remote.messages import Bring, Collect, Collected
from rayrig._remote.notes import Note
from rayrig._remote.session import Session, ask
from rayrig._transport.folder import archive, patterns
from rayrig._transport.folder.fetching import Fetch


def fetch(connection: Connection, note: Note) -> None:
    """Bring home what the note asks for, and say where the job's other files are."""
    _take(connection, ask(connection, Collect(note.snapshot or note.key, note.fetch), Collected), note)


def fetch_now(connection: Connection, name: str | None, paths: tuple[str, ...]) -> int:
    """For `rayrig fetch`. A run that this machine has not started is fetched into the working folder."""
    ours = [it for it in notes.load_all() if it.site.host == connection.site.host and it.name == name]
    paths = paths or (ours[-1].fetch if ours else ())
    found = ask(connection, Collect(None, paths or None, name), Collected)
    foreign = Note(key=found.key, name=name or "", site=connection.site, folder=os.getcwd(), sent_at=0)
    noted = (it for it in reversed(notes.load_all()) if (it.snapshot or it.key) == found.key)
    _take(connection, found, replace(next(noted, foreign), fetch=paths or patterns.ALL))
    return 0


def _take(connection: Connection, found: Collected, note: Note) -> None:
    fetching, there = Fetch(note.folder, note.fetch, note.sent_at), f"{connection.site.host}:{found.folders[0]}"
    fetching.take(found.results, there, functools.partial(_bring, connection, found.folders))
    if note.fetch:
        fetching.problems += [f"what the job wrote in {it} stayed there, beyond the login host" for it in found.copies]
    if (note.has_ended or found.has_ended) and note.fetch and not fetching.problems:
        notes.note_as_fetched(note.key, note.fetch)
    fetching.finish()


def _bring(connection: Connection, folders: list[str], names: list[str], into: Path) -> None:
    source, inlet = os.pipe()

    def unpack() -> None:
        with open(source, "rb") as stream:
            archive.unpack(stream, names, into)

    with ThreadPoolExecutor(1) as apart:
        unpacking = apart.submit(unpack)
        try:
            request, output = Bring(folders, names), functools.partial(write_all, inlet)
            with Session(connection, request, output=output) as session, contextlib.suppress(BrokenPipeError):
                session.wait()
        finally:
            os.close(inlet)
        unpacking.result()
