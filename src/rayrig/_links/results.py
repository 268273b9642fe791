"""On the host where a job has run: what it has written into its copy of the working folder."""

import contextlib
import os
import stat
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from rayrig._links import patterns

Stamps = Mapping[str, str]  # by the name of each file: text that differs once it has been written to


class Written(NamedTuple):
    """A file or link that the job has made or changed."""

    name: str
    size: int
    modified: float
    was_sent: bool
    target: str | None = None  # of a link


class Results(Struct, frozen=True, kw_only=True):
    """What `--fetch` finds in one folder."""

    written: list[Written] = []
    unreadable: list[str] = []  # it names these, and they cannot travel
    unmatched: list[str] = []  # those of its paths and patterns that name nothing
    others: int = 0  # the number of files that the job has written and it does not name


def stamps(folder: Path) -> dict[str, str]:
    return {name: _stamp(it) for name, it in entries(folder) if _is_a_leaf(folder / name, it)}


def changed(folder: Path, sent: Stamps) -> list[str]:
    return [name for name, stamp in stamps(folder).items() if sent.get(name) != stamp]


def find(folder: Path, sent: Stamps, fetch: Sequence[str]) -> Results:
    """A link brings along what it leads to, if that is in the folder."""
    folder = folder.resolve()
    present = dict(entries(folder))
    leaves = {name: it for name, it in present.items() if _is_a_leaf(folder / name, it)}
    closed = [name for name, it in leaves.items() if not stat.S_ISREG(it.st_mode)]  # a path may lead through these
    named = {
        pattern: [it for it in present if patterns.names(pattern, it)] + [*filter(Path(pattern).is_relative_to, closed)]
        for pattern in fetch
    }
    new = {name for name, it in leaves.items() if sent.get(name) != _stamp(it)}
    waiting, seen = [name for names in named.values() for name in names], set[str]()
    written, unreadable = list[Written](), list[str]()
    while waiting:
        if (name := waiting.pop()) in seen or name not in leaves:
            continue
        seen.add(name)
        entry, real, target = leaves[name], Path(os.path.realpath(folder / name)), None
        if stat.S_ISLNK(entry.st_mode) and real.is_relative_to(folder):
            target, inner = os.path.relpath(real, (folder / name).parent), str(real.relative_to(folder))
            waiting += [it for it in leaves if it == inner or it.startswith(f"{inner}/")]
        if name in new and (target or (stat.S_ISREG(entry.st_mode) and os.access(real, os.R_OK))):
            written.append(Written(name, entry.st_size, entry.st_mtime, name in sent, target))
        elif name in new:
            unreadable.append(name)
    return Results(
        written=sorted(written),
        unreadable=sorted(unreadable),
        unmatched=[pattern for pattern, names in named.items() if not names],
        others=len(new - seen),
    )


def entries(folder: Path, prefix: str = "") -> Iterator[tuple[str, os.stat_result]]:
    """Everything below the folder, and never through a link. Any job leaves bytecode, which is no result."""
    with os.scandir(folder) as listing:
        found = [it for it in listing if it.name != "__pycache__"]
    for entry in found:
        with contextlib.suppress(FileNotFoundError):  # the job may still be running
            yield prefix + entry.name, (status := entry.stat(follow_symlinks=False))
            if not _is_a_leaf(Path(entry), status):
                yield from entries(Path(entry), f"{prefix}{entry.name}/")


def _is_a_leaf(path: Path, entry: os.stat_result) -> bool:
    """A folder that we cannot enter may hold anything, so it counts as one file."""
    return not (stat.S_ISDIR(entry.st_mode) and os.access(path, os.R_OK | os.X_OK))


def _stamp(entry: os.stat_result) -> str:
    return f"{entry.st_size} {entry.st_mtime_ns}"
