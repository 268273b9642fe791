"""Sending the working folder: its changes go to a mirror, of which each job gets a snapshot."""

import contextlib
import fcntl
import hashlib
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from rayrig._base.errors import RayrigError
from rayrig._base.say import say
from rayrig._base.units import MIB
from rayrig._remote import notes, rsync
from rayrig._remote.connection import Connection
from rayrig._remote.messages import Keep, Place, Prepare
from rayrig._remote.session import ask
from rayrig._transport.folder import contents, patterns
from rayrig._transport.folder.fetching import STAGE

_RULES = contents.Rules(
    500 * MIB,
    100_000,
    "Keep data outside it, or start from a smaller folder. A link is sent as a link.",
    is_ignored=lambda path: path.name.startswith(STAGE),
)
_TURN_SECONDS = 1800


class Choice(NamedTuple):
    """The paths of the working folder that are to be sent."""

    names: list[str]
    holds_back_results: bool


def choose(folder: Path, fetch: Sequence[str]) -> Choice:
    def is_a_result(path: Path) -> bool:
        name = str(path.relative_to(folder))
        return _RULES.is_ignored(path) or any(patterns.names(it, name) for it in fetch)

    try:
        paths, is_too_large = contents.of(folder, _RULES), False
    except contents.TooLargeError:
        if not fetch or any(patterns.names(it, "\1") for it in fetch):  # that is everything
            raise
        paths, is_too_large = contents.of(folder, _RULES._replace(is_ignored=is_a_result)), True
        say("leaving behind what --fetch names, since the folder is too large with it")
    return Choice([str(path.relative_to(folder)) for path in paths], is_too_large)


def send(connection: Connection, folder: Path, names: list[str], key: str) -> None:
    with _our_turn(folder) as mirror:
        place = ask(connection, Prepare(mirror, names), Place)
        rsync.send(connection, folder, names, place)
        ask(connection, Keep(mirror, key, folder.name), Place)


@contextlib.contextmanager
def _our_turn(folder: Path) -> Iterator[str]:
    """Gives the name of the folder's mirror, which no other machine has. So a lock here is enough."""
    path = notes.folder() / f"{hashlib.sha256(os.fsencode(folder)).hexdigest()[:16]}.mirror"
    with path.open("a+") as file:
        deadline = time.monotonic() + _TURN_SECONDS
        while not _has_locked(file.fileno()):
            if time.monotonic() > deadline:
                raise RayrigError(f"another rayrig has been sending {folder} for {_TURN_SECONDS // 60} minutes")
            time.sleep(0.1)
        file.seek(0)
        if not (mirror := file.read()):
            print(mirror := os.urandom(8).hex(), end="", file=file, flush=True)
        yield mirror


def _has_locked(handle: int) -> bool:
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, BlockingIOError)  # some file systems have no locks
    return True
