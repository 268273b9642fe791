"""A folder of compiled kernels as one zip file on a shared file system, where the caches themselves would break.

Any number of nodes add to one archive. Each writes a whole new file and renames it, so a kill harms nothing, and a
race costs at worst some kernels that are compiled and saved again. Version 1.
"""

import contextlib
import os
import re
import shutil
import stat
import struct
import time
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from rayrig._base.log import passed_over
from rayrig._base.units import GIB

SUFFIX = ".1.zip"
LARGEST, MOST_FILES, ARCHIVES_KEPT = GIB, 100_000, 3
_PASSING = re.compile(r"(.*/)?(lock|[^/]*\.lock|\.?tmp[._][^/]*(/.*)?|[^/]*\.(tmp|part)|precompiled_headers/.*)")
_DATABASES = "miopen/"  # SQLite's, whose files make sense only together
_DAMAGE = (OSError, zipfile.BadZipFile, ValueError, EOFError)


class Stamp(NamedTuple):
    """What tells whether a file has changed."""

    modified: int  # in nanoseconds, since build tools go by it
    size: int


def stamps(folder: Path) -> dict[str, Stamp]:
    """Of the files that are worth keeping."""
    found = {}
    for name, status in _files(folder):
        if not _PASSING.fullmatch(name) and name.isprintable():
            found[name] = Stamp(status.st_mtime_ns, status.st_size)
    return found


def restore(archive: Path, folder: Path) -> None:
    """Add what the folder lacks. Another job may be using it."""
    with passed_over(*_DAMAGE), zipfile.ZipFile(archive) as stored:
        os.utime(archive)
        # Triton takes an entry for whole once it has its list of files.
        for entry in sorted(_lacking(stored, stamps(folder)), key=lambda it: "/__grp__" in it.filename):
            (path := folder / entry.filename).parent.mkdir(parents=True, exist_ok=True)
            with stored.open(entry) as source, (part := folder / f"{os.urandom(8).hex()}.part").open("wb") as target:
                shutil.copyfileobj(source, target)
            part.chmod(entry.external_attr >> 16 & 0o700)
            os.utime(part, ns=(int(entry.comment),) * 2)
            part.rename(path)


def save(folder: Path, archive: Path, ours: Mapping[str, Stamp], changed: set[str]) -> bool:
    """Store these files with the archive's others, the newest as far as they fit. False if they changed meanwhile."""
    with contextlib.ExitStack() as held:
        stored, sizes = None, {}
        with passed_over(*_DAMAGE):
            stored = held.enter_context(zipfile.ZipFile(archive))
            sizes = {it.filename: it.file_size for it in stored.infolist()}
        if all(sizes.get(name) == ours[name].size and not name.startswith(_DATABASES) for name in changed):
            return True  # a peer has compiled the same
        theirs = {it.filename: it for it in _lacking(stored, ours)} if stored else {}
        candidates = {name: Stamp(int(it.comment), it.file_size) for name, it in theirs.items()} | dict(ours)
        part = archive.with_name(f".{os.urandom(8).hex()}.part")
        held.callback(part.unlink, missing_ok=True)
        with zipfile.ZipFile(part, "w") as new:
            for name in _newest(candidates):
                entry = zipfile.ZipInfo(name)
                entry.comment = b"%d" % candidates[name].modified
                if name in ours:
                    entry.external_attr, data = (folder / name).stat().st_mode << 16, (folder / name).read_bytes()
                    new.writestr(entry, data)
                elif stored:
                    with passed_over(zipfile.BadZipFile):
                        entry.external_attr = theirs[name].external_attr
                        new.writestr(entry, stored.read(name))
        if stamps(folder) != ours:
            return False
        part.rename(archive)
    _forget_old(archive.parent)
    return True


def mend(folder: Path) -> None:
    """Remove what a killed compile leaves: a lock that PyTorch would wait on for ever, and half a library."""
    for name in [name for name, _ in _files(folder) if re.fullmatch(r".*/lock|.*\.so", name)]:
        with passed_over(OSError):
            is_suspect = name.endswith("/lock") or _is_cut_short(folder / name)
            if is_suspect and not _is_open(folder / name):
                (folder / name).unlink()


def _files(folder: Path) -> Iterator[tuple[str, os.stat_result]]:
    for parent, _, names in os.walk(folder):
        for path in (f"{parent}/{it}" for it in names):
            with contextlib.suppress(FileNotFoundError):
                if stat.S_ISREG((status := os.lstat(path)).st_mode):
                    yield path.removeprefix(f"{folder}/"), status


def _lacking(stored: zipfile.ZipFile, ours: Mapping[str, Stamp]) -> list[zipfile.ZipInfo]:
    has_databases = any(name.startswith(_DATABASES) for name in ours)
    return [
        it
        for it in stored.infolist()
        if it.filename not in ours
        and not (has_databases and it.filename.startswith(_DATABASES))
        and not {"", ".."} & {*it.filename.split("/")}
    ]


def _newest(files: Mapping[str, Stamp]) -> Iterator[str]:
    """By whole folders, since Triton fails of an entry that lacks a file."""
    folders: dict[str, list[str]] = defaultdict(list)
    for name in sorted(files, key=lambda it: (it.startswith(_DATABASES), files[it]), reverse=True):
        folders[os.path.dirname(name)].append(name)
    room, places = LARGEST, MOST_FILES
    for names in folders.values():
        if (size := sum(files[it].size for it in names)) <= room and len(names) <= places:
            room, places = room - size, places - len(names)
            yield from names


def _forget_old(folder: Path) -> None:
    archives = sorted(folder.glob(f"*{SUFFIX}"), key=os.path.getmtime, reverse=True)
    of_killed_savers = (it for it in folder.glob(".*.part") if time.time() - os.path.getmtime(it) > 3600)
    for path in (*archives[ARCHIVES_KEPT:], *of_killed_savers):
        path.unlink(missing_ok=True)


def _is_cut_short(library: Path) -> bool:
    """A linker writes an ELF file's header last, and its table of sections at the end."""
    with library.open("rb") as file:
        header = file.read(64)
    if len(header) < 64 or not header.startswith(b"\x7fELF"):
        return True
    table, entry_size, entries = struct.unpack_from("=Q10xHH", header, 40)
    return bool(table + entry_size * entries > library.stat().st_size)


def _is_open(path: Path) -> bool:
    """In a process of ours, which may be another job's."""
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            if any(os.path.realpath(it) == str(path.resolve()) for it in Path(f"/proc/{pid}/fd").iterdir()):
                return True
    return False
