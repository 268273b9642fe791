"""The log of a run: what its head and its watchers have seen and done, kept beside its record.

Each line is one entry in JSON. When the file is full it replaces the one before it, so a run keeps its latest entries.
"""

import time
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct, field

from rayrig._base.errors import RayrigError
from rayrig._base.host.network import host_name
from rayrig._base.log import log, passed_over
from rayrig._base.text import storable
from rayrig._run import records
from rayrig._run.record import ClusterRecord

LOG_VERSION = 1
LARGEST_FILE = 4 << 20
_OLDER, _NEWER = "events.1.jsonl", "events.jsonl"


class Entry(Struct, kw_only=True):
    """One event, with the actions that it has led to. Nothing in it is secret."""

    version: int = LOG_VERSION
    time: float = field(default_factory=time.time)
    host: str = field(default_factory=host_name)
    kind: str
    text: str = ""  # for people; an entry without one is routine
    details: dict[str, Any] = {}
    actions: list[str] = []


def note(record: ClusterRecord, kind: str, text: str) -> None:
    """Add one entry, for a watcher that has acted."""
    append(record, [Entry(kind=kind, text=storable(text))])


def append(record: ClusterRecord, entries: Sequence[Entry]) -> None:
    """Trouble with the state folder costs these entries, and nothing else."""
    for entry in entries:
        log.debug("%s %s %s", entry.kind, entry.text, " ".join(entry.actions))
    with passed_over(OSError, RayrigError, UnicodeError):
        if not (entries and records.is_stored(record)):  # its name may have passed to another run
            return
        folder = records.folder_of(record.name)
        with records.locked(folder), (folder / _NEWER).open("ab", buffering=0) as file:
            file.write(msgspec.json.Encoder().encode_lines(entries))
            if file.tell() > LARGEST_FILE:
                (folder / _NEWER).replace(folder / _OLDER)


def read(name: str) -> list[Entry]:
    """Oldest first. A line that a killed writer has left unfinished is passed over."""
    entries = []
    for path in (records.folder_of(name) / it for it in (_OLDER, _NEWER)):
        for line in path.read_bytes().splitlines() if path.exists() else ():
            with passed_over(msgspec.DecodeError):
                entries.append(msgspec.json.decode(line, type=Entry))
    if later := [it.version for it in entries if it.version > LOG_VERSION]:
        raise RayrigError(f"the log of {name} is of version {later[0]}, written by a newer rayrig", "Upgrade rayrig.")
    return entries
