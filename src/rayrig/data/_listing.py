"""Which files an address stands for: one file, all below a folder, or those that a glob matches."""

import contextlib
import os
import re
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

from pyarrow import fs

from rayrig._base.errors import RayrigError
from rayrig._base.say import warn
from rayrig.data import _journal, _records
from rayrig.data._journal import Journal
from rayrig.data._place import Place, for_all, parents

_WILDCARD = re.compile(r"[*?[]")
# What Spark, Hadoop, Databricks and macOS leave beside the data. These hold no rows.
_MARKER = re.compile(r"_|_SUCCESS|_(common_)?metadata|_(started|committed)_.*|\..*\.crc|\.DS_Store|.*_\$folder\$")
_HIDDEN = re.compile(r"/\.|/_(?![^/]*=[^/]*/)")  # as in Spark, _COLUMN=VALUE is a partition
_BOOKKEEPING = re.compile(rf"/({_records.FOLDER}|_delta_log)/")
_DELTA_LOG = re.compile(r"(.*?)/_delta_log(/.*)?", re.S)
NO_ROWS = "rayrig-no-rows"  # the name of a file that only keeps the columns
NEW_TABLE = ".new-delta-table"  # after a write's tag, the name of a record that its files have no log yet
_NEW_TABLE = re.compile(rf".*/{_records.FOLDER}/(\w+){re.escape(NEW_TABLE)}", re.S)
_MOST_NAMED = 5
_MOST_SCANS = 5


@dataclass(frozen=True)
class File:
    path: str
    size: int


@dataclass(frozen=True)
class Listing:
    files: list[File]
    hidden: list[str]  # by their names
    unfinished: list[str]  # hidden by a journal
    records: list[str]  # ours, in the folders of those files
    delta_tables: set[str]  # around the files, or among them

    def delta_table_of(self, path: str) -> str | None:
        return next((it for it in [path, *parents(path)] if it in self.delta_tables), None)


def data_files(place: Place, options: Mapping[str, Any]) -> Listing:
    """List the files to read, of those that Ray Data's `options` select. Any other is named in a warning."""
    with place.explaining("list"):
        scan = _steady_scan(place)
    if not (scan.files or scan.hidden or place.exists()):
        raise RayrigError(f"there is nothing at {place}")
    shown = {file.path: file for file in scan.files}
    files = [shown[path] for path in _selected(sorted(shown), options)]
    pass_over("of a write that has not finished, or was cut off", scan.unfinished)
    pass_over("whose name or folder starts with _ or .", _selected(scan.hidden, options))
    pass_over("with nothing in it", [file.path for file in files if not file.size])
    if not (files := [file for file in files if file.size]):
        for table in sorted(scan.delta_tables):
            raise delta_refusal(place, table)
        raise RayrigError(f"{place} is empty, or holds no file to read")
    # Its types may be guesses, which files with rows contradict.
    files = [file for file in files if not file.path.rpartition("/")[2].startswith(f"{NO_ROWS}.")] or files[:1]
    return replace(scan, files=files)


def has_data(place: Place) -> bool:
    return bool(_scan(place, is_pattern=False).files)


def delta_refusal(place: Place, table: str) -> RayrigError:
    return RayrigError(
        f"cannot read {place} as plain files: those of the Delta table {place.at(table)} include deleted rows",
        "Read that table with read_delta.",
    )


def delta_tables(known: Iterable[Any]) -> set[str]:
    return {match[1] for it in known if (match := _DELTA_LOG.fullmatch(it.path))}


def check_readable(journals: Iterable[Journal]) -> None:
    for journal in journals:
        if journal.entry.deferred:
            raise RayrigError(
                f"an overwrite of {journal.folder} is replacing its files, or was cut off while it did",
                "Wait for it, or write to that folder again. An append, even of no rows, completes the overwrite.",
            )


def around(place: Place, paths: Iterable[str]) -> list[Any]:
    """Find our records, and any Delta log, in each folder around these paths."""
    filesystem, folders = place.filesystem(), {folder for path in paths for folder in parents(path)}

    def look(folder: str) -> list[Any]:
        # A credential, or a folder's mode, may allow nothing above the data.
        excused = [RayrigError] if place.path.startswith(f"{folder}/") else []
        with contextlib.suppress(*excused), place.explaining("list"):
            log, ours = filesystem.get_file_info([f"{folder}/_delta_log", _records.folder_of(folder)])
            found = below(filesystem, ours.path) if ours.type == fs.FileType.Directory else []
            found += [log] if log.type == fs.FileType.Directory else []
            # In a folder such as /tmp anyone can make these, and they have no say over our files below it.
            is_public = found and place.account is None and os.stat(folder).st_mode & stat.S_ISVTX
            return [it for it in found if not (is_public and excused and place.at(it.path).is_anothers())]
        return []

    return [it for found in for_all(look, sorted(folders)) for it in found]


def pass_over(why: str, paths: Sequence[str]) -> None:
    if paths:
        more = f", and {len(paths) - _MOST_NAMED} more" if len(paths) > _MOST_NAMED else ""
        warn(f"passed over each file {why}: {', '.join(paths[:_MOST_NAMED])}{more}")


def below(filesystem: Any, folder: str, *, recursive: bool = True) -> list[Any]:
    found = filesystem.get_file_info(fs.FileSelector(folder, recursive=recursive, allow_not_found=True))
    # adlfs lists every level, whatever it is asked for.
    return [it for it in found if recursive or "/" not in it.path[len(folder) :].strip("/")]


def _steady_scan(place: Place) -> Listing:
    """List until two listings agree. One that a commit falls into may hold part of the old files and of the new."""
    paths = {file.path for file in _scan(place).files}
    for _ in range(_MOST_SCANS):
        scan = _scan(place)
        before, paths = paths, {file.path for file in scan.files}
        if before == paths:
            return scan
    if before <= paths:  # files keep arriving, as they do from a stream
        return scan
    raise RayrigError(f"files keep leaving {place} while it is listed", "Read it when its writers have finished.")


def _scan(place: Place, *, is_pattern: bool = True) -> Listing:
    """List the files once. A name that exists is never taken for a pattern."""
    filesystem, start, parts = place.filesystem(), place.path.split("/"), list[str]()
    while _WILDCARD.search(base := "/".join(start)) and is_pattern and not place.at(base).exists():
        parts.insert(0, start.pop())
    matches = list(_expand(filesystem, filesystem.get_file_info(base or "/"), parts))
    folders = [it for it in matches if it.type == fs.FileType.Directory]
    found = [*(it for it in matches if it.is_file), *(it for each in folders for it in below(filesystem, each.path))]
    known = {it.path: it for it in [*found, *around(place, [it.path for it in matches])]}
    check_readable(journals := _journal.among(place, known))
    left_out = _journal.hidden_by(journals)
    tables = delta_tables(known.values())
    # With a log beside them they are a table's files, which the readers refuse.
    marked = (match for match in map(_NEW_TABLE.fullmatch, known) if match and tables.isdisjoint(parents(match[0])))
    unlogged = tuple(f"part-{match[1]}-" for match in marked)
    shown, hidden, unfinished = {}, set(), set()
    for it in found:
        rest = it.path[len(base) :]
        if it.type == fs.FileType.Directory or (rest and _MARKER.fullmatch(it.base_name)) or _BOOKKEEPING.search(rest):
            continue
        if _journal.is_within(it.path, left_out) or it.base_name.startswith(unlogged):
            unfinished.add(it.path)
        elif _HIDDEN.search(rest):
            hidden.add(it.path)
        else:
            shown[it.path] = File(it.path, it.size or 0)
    # One that lies within two such folders is only staged.
    records = [it for it in known if it.count(f"/{_records.FOLDER}/") == 1 and not _journal.is_within(it, left_out)]
    if place.account is None and (real := os.path.realpath(base)) != base and not tables:
        tables = {base} if delta_tables(around(place.at(real), [real])) else set()  # a link into a table
    return Listing(list(shown.values()), sorted(hidden), sorted(unfinished), sorted(records), tables)


def _expand(filesystem: Any, start: Any, parts: list[str]) -> Iterator[Any]:
    if not parts:
        yield start
    elif start.type == fs.FileType.Directory:
        if parts[0] == "**":
            yield from _expand(filesystem, start, parts[1:])
        for it in below(filesystem, start.path, recursive=False):
            if parts[0] == "**":
                yield from _expand(filesystem, it, parts)
            elif it.base_name == parts[0] or fnmatchcase(it.base_name, parts[0]):
                yield from _expand(filesystem, it, parts[1:])


def _selected(paths: list[str], options: Mapping[str, Any]) -> list[str]:
    if endings := options.get("file_extensions"):
        paths = [path for path in paths if path.lower().endswith(tuple(f".{it.lstrip('.').lower()}" for it in endings))]
    if skipped := options.get("skip_paths"):
        unwanted = set(map(str, skipped)) if isinstance(skipped, list | tuple | set) else {str(skipped)}
        paths = [path for path in paths if path not in unwanted]
    return list(choose(paths)) if (choose := options.get("partition_filter")) else paths
