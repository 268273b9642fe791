"""On the host where a job has run: what it has written into its copy of the working folder."""

import itertools
import os
import re
import stat
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from rayrig._base import codec
from rayrig._base.errors import RayrigError
from rayrig._base.host import files
from rayrig._transport.folder import patterns
from rayrig._transport.folder.listing import Entry

Stamps = Mapping[str, str]  # by the name of each file: text that differs once it has been written to
SENT = "sent.json"
SET_ASIDE = re.compile(r"\.~\d+~$")  # such a file travels only when it is asked for by that name


class _Sent(Struct):
    """The stored form of a copy's first stamps."""

    stamps: dict[str, str]
    version: int = 1


class Written(NamedTuple):
    """A file or link that the job has made or changed."""

    name: str
    size: int
    modified: float
    was_sent: bool
    target: str | None = None  # of a link
    sent_as: Entry | None = None  # the laptop's file that the job has had, where the host knows it


class Results(Struct, frozen=True, kw_only=True):
    """What `--fetch` finds in one folder."""

    written: list[Written] = []
    unreadable: list[str] = []  # it names these, and they cannot travel
    unmatched: list[str] = []  # those of its paths and patterns that name nothing which the job has written
    others: int = 0  # the number of files that the job has written and it does not name


def stamps(folder: Path) -> dict[str, str]:
    return {name: stamp_of(it) for name, it in entries(folder) if is_a_leaf(folder, name, it)}


def note_sent(sent: Stamps, beside: Path) -> None:
    """Store what a fresh copy holds, so that what its job writes can be told from it."""
    files.write_private(beside / SENT, codec.line(_Sent(dict(sent))))


def sent_to(beside: Path) -> Stamps:
    try:
        sent: _Sent = codec.decode((beside / SENT).read_bytes(), _Sent)
    except (OSError, ValueError) as error:
        raise RayrigError(f"cannot read what the job was sent: {error}") from None
    return sent.stamps


def changed(folder: Path, sent: Stamps) -> list[str]:
    return [name for name, stamp in stamps(folder).items() if sent.get(name) != stamp]


def find(folder: Path, sent: Stamps, fetch: Sequence[str]) -> Results:
    """Sort what the job has written by whether `--fetch` names it, and whether it can travel."""
    folder = folder.resolve()
    leaves = {name: it for name, it in entries(folder) if is_a_leaf(folder, name, it)}
    new = {name for name, it in leaves.items() if sent.get(name) != stamp_of(it)}
    reached = {pattern: _reached(pattern, folder, leaves) for pattern in fetch}
    written, unreadable = list[Written](), list[str]()
    for name in {name for names in reached.values() for name in names}:
        entry, real = leaves[name], Path(os.path.realpath(folder / name))
        is_a_link = stat.S_ISLNK(entry.st_mode) and real.is_relative_to(folder)
        if is_a_link or (stat.S_ISREG(entry.st_mode) and os.access(real, os.R_OK)):
            target = os.path.relpath(real, (folder / name).parent) if is_a_link else None
            written += [Written(name, entry.st_size, entry.st_mtime, name in sent, target)] if name in new else []
        elif name in new or any(Path(pattern).is_relative_to(name) for pattern in fetch):  # results may lie behind it
            unreadable.append(name)
    news = new.union(unreadable)
    return Results(
        written=sorted(written),
        unreadable=sorted(unreadable),
        unmatched=[pattern for pattern, names in reached.items() if names.isdisjoint(news)],
        others=len(new.difference(*reached.values())),
    )


def has_changed_since(folder: Path, pattern: str, moment: float) -> bool:
    """Whether a file that the pattern names was written after that moment of the file system's clock."""
    top = Path(*itertools.takewhile(lambda part: not patterns.has_wildcards(part), Path(pattern).parts))
    try:
        below = entries(folder / top, f"{top}/") if (folder / top).is_dir() else [(str(top), (folder / top).stat())]
        found = (it for name, it in below if patterns.names(pattern, name) and not stat.S_ISDIR(it.st_mode))
        return any(it.st_ctime >= moment for it in found)
    except OSError:
        return False


def _reached(pattern: str, folder: Path, leaves: Mapping[str, os.stat_result]) -> set[str]:
    """The files that the pattern names, the links on its way, and what those lead to inside the folder."""
    closed = [name for name, it in leaves.items() if not stat.S_ISREG(it.st_mode)]
    named = (it for it in leaves if patterns.names(pattern, it) and ("~" in pattern or not SET_ASIDE.search(it)))
    waiting = [*named, *filter(Path(pattern).is_relative_to, closed)]
    reached = set[str]()
    while waiting:
        if (name := waiting.pop()) in reached:
            continue
        reached.add(name)
        if stat.S_ISLNK(leaves[name].st_mode) and (real := Path(os.path.realpath(folder / name))).is_relative_to(
            folder
        ):
            inner = str(real.relative_to(folder))
            waiting += [it for it in leaves if it == inner or it.startswith(f"{inner}/")]
    return reached


def entries(folder: Path, prefix: str = "") -> Iterator[tuple[str, os.stat_result]]:
    """Everything below the folder, and never through a link. Any job leaves bytecode, which is no result."""
    with os.scandir(folder) as listing:
        found = [it for it in listing if it.name != "__pycache__"]
    for entry in found:
        try:
            yield prefix + entry.name, (status := entry.stat(follow_symlinks=False))
            if not is_a_leaf(folder, entry.name, status):
                yield from entries(Path(entry), f"{prefix}{entry.name}/")
        except FileNotFoundError:  # the job may still be running
            continue


def is_a_leaf(folder: Path, name: str, entry: os.stat_result) -> bool:
    """A folder that we cannot enter may hold anything, so it counts as one file."""
    return not (stat.S_ISDIR(entry.st_mode) and os.access(folder / name, os.R_OK | os.X_OK))


def stamp_of(entry: os.stat_result) -> str:
    return f"{entry.st_size} {entry.st_mtime_ns}"


def set_aside(folder: Path, name: str) -> str:
    """Rename a file as `cp --backup=numbered` does, and return its new name."""
    numbered = (f"{name}.~{number}~" for number in itertools.count(1))
    aside = next(it for it in numbered if not os.path.lexists(folder / it))
    (folder / name).rename(folder / aside)
    return aside
