"""The laptop's notes: which run is behind which host, and what to fetch into which folder."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from rayrig._base import codec
from rayrig._base.errors import RayrigError
from rayrig._base.host import files
from rayrig._base.log import passed_over
from rayrig._base.say import warn
from rayrig._base.settings import Settings

NOTE_VERSION = 1
ENDED_KEPT = 100


class Site(Struct, frozen=True):
    """A login host, and how rayrig is found there."""

    host: str
    setup: tuple[str, ...] = ()
    python: str | None = None


class Note(Struct, frozen=True, kw_only=True):
    """What the laptop remembers of one run behind a login host."""

    version: int = NOTE_VERSION
    key: str
    name: str
    site: Site
    folder: str
    sent_at: float  # by this machine's clock
    fetch: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    snapshot: str | None = None  # its key, if the run is in the folder of a cluster
    is_fetched: bool = False  # after its end, so reading its log must not replace the results of later runs
    is_exec: bool = False
    summary: dict[str, Any] | None = None  # the login host's last word

    @property
    def has_ended(self) -> bool:
        return self.summary is not None and self.summary.get("state") == "ended"


def site_of(settings: Settings) -> Site | None:
    """For a bare host, rayrig is looked for as it was last time."""
    if not settings.via:
        return None
    site = Site(settings.via, settings.setup, settings.python)
    earlier = [note.site for note in load_all() if note.site.host == site.host]
    return earlier[-1] if earlier and site == Site(site.host) else site


def folder() -> Path:
    return files.private_folder(files.state_folder() / "via")


def load_all() -> list[Note]:
    """Oldest first."""
    folders = [state / "via" for state in files.state_folders() if files.is_ours(state)]
    found = (_read(path) for place in folders for path in place.glob("*.json"))
    return sorted(filter(None, found), key=lambda note: note.sent_at)


def save(note: Note) -> Note:
    files.write_private(folder() / f"{note.key}.json", codec.line(note))
    return note


def forget(note: Note) -> None:
    for state in files.state_folders():
        with passed_over(OSError):
            os.unlink(state / "via" / f"{note.key}.json")


def note_as_fetched(key: str, patterns: Sequence[str]) -> None:
    """If these patterns cover what that run was to fetch."""
    if (note := _read(folder() / f"{key}.json")) and {*note.fetch} <= {*patterns}:
        save(msgspec.structs.replace(note, is_fetched=True))


def forget_old() -> None:
    for note in [note for note in load_all() if note.has_ended][:-ENDED_KEPT]:
        forget(note)


def _read(path: Path) -> Note | None:
    try:
        fields = json.loads(path.read_bytes())
        if fields["version"] > NOTE_VERSION:
            raise RayrigError("it was written by a newer rayrig")
        return msgspec.convert(fields, Note)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, TypeError, KeyError, msgspec.ValidationError, RayrigError) as error:
        warn(f"cannot read the note {path}: {error}")
        return None
