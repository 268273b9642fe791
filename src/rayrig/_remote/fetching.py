"""Bringing a job's results from its snapshot to the laptop."""

import contextlib
import functools
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from msgspec.structs import replace

from rayrig._base.host.output import write_all
from rayrig._remote.connection import Connection
from rayrig._remote.messages import Bring, Collect, Collected
from rayrig._remote.notes import Note
from rayrig._remote.session import Session, ask
from rayrig._transport.folder import archive
from rayrig._transport.folder.fetching import Fetch


def fetch(connection: Connection, note: Note) -> None:
    """Bring home what the note asks for, and say where the job's other files are."""
    found = ask(connection, Collect(note.key, note.fetch), Collected)
    results = found.results
    if note.held_back_results:  # then they stand as if they had been sent
        results = replace(results, written=[it._replace(was_sent=True) for it in results.written])
    fetching = Fetch(note.folder, note.fetch, note.sent_at)
    fetching.take(results, f"{connection.site.host}:{found.folder}", functools.partial(_bring, connection, note.key))
    if note.fetch:
        fetching.problems += [f"what the job wrote in {it} stayed there, beyond the login host" for it in found.copies]
    fetching.finish()


def _bring(connection: Connection, key: str, names: list[str], into: Path) -> None:
    source, inlet = os.pipe()

    def unpack() -> None:
        with open(source, "rb") as stream:
            archive.unpack(stream, names, into)

    with ThreadPoolExecutor(1) as apart:
        unpacking = apart.submit(unpack)
        try:
            request, output = Bring(key, names), functools.partial(write_all, inlet)
            with Session(connection, request, output=output) as session, contextlib.suppress(BrokenPipeError):
                session.wait()
        finally:
            os.close(inlet)
        unpacking.result()
