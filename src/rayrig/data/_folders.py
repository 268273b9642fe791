"""Writing files to a folder so that readers see all of the write or none of it, wherever it is cut off.

The files are staged in a hidden folder, and moved in under a journal (see `_journal`). Saving that as committed is
the one step that changes what a reader sees. The steps after it can be taken by any later write.
"""

import contextlib
import dataclasses
import os
import re
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qs

from pyarrow import fs

from rayrig._base.errors import RayrigError
from rayrig._base.say import warn
from rayrig.data import _journal, _listing, _records
from rayrig.data._journal import Entry, Journal
from rayrig.data._listing import below
from rayrig.data._place import Place, for_all, parents

_MODES = ("append", "overwrite", "ignore", "error", "create")
_RUNNING = re.compile(rf".*/{_records.FOLDER}/\w+/running", re.S)


@dataclass(frozen=True)
class Format:
    """How to write one dataset as one kind of file."""

    write: Callable[[Place], None]  # into this folder; no rows give no file
    write_empty: Callable[[Place], None]  # this file, with the columns and no rows
    ending: str


def write(kind: Format, place: Place, mode: str) -> None:
    _check_target(place, mode)
    with place.explaining("write to"):
        if mode not in ("append", "overwrite") and _listing.has_data(place):
            if mode == "ignore":
                return
            raise RayrigError(f"there are files in {place} already", 'Pass mode="append" or mode="overwrite".')
    journal = Journal(place, uuid.uuid4().hex, Entry(committed=False, hidden=[], deferred=[]))
    try:
        old = _begin(journal, mode == "overwrite")
        new = _stage(kind, journal, mode == "overwrite")
        with place.explaining("write to"):
            commit = _replacing(place, old, new) if mode == "overwrite" else _adding(place, new, kind)
            early = sorted(set(new) - set(commit.deferred))
            journal = dataclasses.replace(journal, entry=Entry(committed=False, hidden=early, deferred=[]))
            journal.save()
            _move_in(journal, early)
            if not _running(journal).exists():
                raise RayrigError(f"an overwrite of {place} began during this write", "This one has changed nothing.")
    except BaseException:
        with contextlib.suppress(Exception):
            _settle(journal)
            _forget(journal)
        raise
    journal = dataclasses.replace(journal, entry=commit)
    with place.explaining("commit to"):
        journal.save()
    _finish(journal, old)


def _check_target(place: Place, mode: str) -> None:
    if mode not in _MODES:
        raise RayrigError(f"mode must be one of {', '.join(_MODES)}, not {mode!r}")
    if place.account and "r" not in parse_qs(place.account.sas or "").get("sp", ["r"])[0]:
        raise RayrigError(f"the SAS for {place} cannot read", "A write needs to read, write, delete and list.")
    with place.explaining("write to"):
        if place.filesystem().get_file_info(place.path).is_file:
            raise RayrigError(f"{place} is a file", "Name a folder: each block of the data becomes a file in it.")
        _check_not_delta(place, _listing.around(place, [f"{place.path}/"]))


def _check_not_delta(place: Place, known: list[Any]) -> None:
    for table in sorted(_listing.delta_tables(known)):
        raise RayrigError(
            f"cannot write plain files to {place}, because of the Delta table {place.at(table)}",
            "Use write_delta, or another folder.",
        )


def _begin(journal: Journal, overwrites: bool) -> list[Any]:
    """Finish what earlier writes have committed, and return all that an overwrite will replace."""
    place, running = journal.folder, _running(journal)
    with place.explaining("write to"):
        for earlier in _journals_of(place):
            # Another user's journal might name any file of ours. Readers obey it all the same.
            if earlier.entry.committed and not place.at(earlier.path).is_anothers():
                with contextlib.suppress(RayrigError), place.explaining("write to"):  # or else it stays in force
                    _settle(earlier)
                    _forget(earlier)
        running.put(b"")
        while overwrites:
            old = [it for it in below(place.filesystem(), place.path) if it.path != running.path]
            _check_not_delta(place, old)
            # Another write, if it lives, must not commit: we are going to delete the files that it has so far.
            if not (others := [it.path for it in old if _RUNNING.fullmatch(it.path)]):
                return old
            for_all(lambda path: place.at(path).remove(), others)
    return []


def _stage(kind: Format, journal: Journal, overwrites: bool) -> list[str]:
    """Write the files, and return their names."""
    place, staging = journal.folder, _staging(journal)
    kind.write(staging)
    with place.explaining("write to"):
        if not (files := _files_in(staging)) and (overwrites or not _listing.has_data(place)):
            staging.filesystem().create_dir(staging.path)
            kind.write_empty(staging.at(f"{staging.path}/{_placeholder(kind)}"))
            files = _files_in(staging)
    return files


def _adding(place: Place, new: list[str], kind: Format) -> Entry:
    journals = _journals_of(place)
    _listing.check_readable(journals)
    reserved = _journal.hidden_by(journals)

    def check_free(name: str) -> None:
        if (file := place.at(f"{place.path}/{name}")).path in reserved or file.exists():
            raise RayrigError(f"the name of {file} is taken", 'Give the new files other names, or mode="overwrite".')

    for_all(check_free, with_rows := set(new) - {_placeholder(kind)})
    has_placeholder = with_rows and place.at(f"{place.path}/{_placeholder(kind)}").exists()
    return Entry(committed=True, hidden=[_placeholder(kind)] if has_placeholder else [], deferred=[])


def _replacing(place: Place, old: list[Any], new: list[str]) -> Entry:
    folders = {it.path for it in old if it.type == fs.FileType.Directory}
    # Arrow lists through a link, and the files behind one are not ours to delete.
    links = set(filter(os.path.islink, folders)) if place.account is None else set()
    paths = {it.path for it in old if it.path not in folders} | links
    names = _names(place, (path for path in paths if links.isdisjoint(parents(path))))
    deferred = [name for name in new if _journal.is_within(name, names) or f"{place.path}/{name}" in folders]
    return Entry(committed=True, hidden=sorted(names - set(new)), deferred=deferred)


def _finish(journal: Journal, old: list[Any]) -> None:
    place = journal.folder
    try:
        with place.explaining("remove the old files from"):
            _settle(journal)
    except RayrigError as error:
        raise RayrigError(error.message, "The write is committed. The next write to the folder completes it.") from None
    try:
        with place.explaining("tidy"):
            _forget(journal)
            _prune(place, [f"{it.path}/" for it in old if it.type == fs.FileType.Directory])
    except RayrigError as error:  # raised, it would make the caller append the rows again
        warn(f"all rows are written, but their hidden copies may remain: {error}")


def _settle(journal: Journal) -> None:
    """Make the files what the journal says they are. It may be repeated, from any point and by any process."""
    place, hidden = journal.folder, journal.paths(journal.entry.hidden)
    for_all(lambda path: place.at(path).remove(), hidden)
    _prune(place, hidden)
    if journal.entry.deferred:
        _move_in(journal, set(journal.entry.deferred) & set(_files_in(_staging(journal))))


def _forget(journal: Journal) -> None:
    """Remove the journal and the staged files of a write that is settled."""
    place, workspace = journal.folder, _workspace(journal)
    place.at(journal.path).remove()
    inside = below(place.filesystem(), workspace)
    for_all(lambda path: place.at(path).remove(), [it.path for it in inside if it.is_file])
    _prune(place, [f"{workspace}/", *(it.path if it.is_file else f"{it.path}/" for it in inside)])


def _move_in(journal: Journal, names: Iterable[str]) -> None:
    place, staging = journal.folder, _staging(journal)
    for_all(lambda name: place.at(f"{staging.path}/{name}").publish(f"{place.path}/{name}"), names)


def _prune(place: Place, paths: Iterable[str]) -> None:
    """Remove the folders around these paths that are empty, up to `place`."""
    folders = {folder for path in paths for folder in parents(path) if folder.startswith(f"{place.path}/")}
    for depth in sorted({folder.count("/") for folder in folders}, reverse=True):
        for_all(lambda path: place.at(path).remove_if_empty(), [it for it in folders if it.count("/") == depth])


def _journals_of(place: Place) -> list[Journal]:
    return _journal.among(place, [it.path for it in _listing.around(place, [f"{place.path}/"])])


def _files_in(folder: Place) -> list[str]:
    return sorted(_names(folder, (it.path for it in below(folder.filesystem(), folder.path) if it.is_file)))


def _names(folder: Place, paths: Iterable[str]) -> set[str]:
    return {path.removeprefix(f"{folder.path}/") for path in paths}


def _workspace(journal: Journal) -> str:
    return f"{_records.folder_of(journal.folder.path)}/{journal.tag}"


def _staging(journal: Journal) -> Place:
    return journal.folder.at(f"{_workspace(journal)}/files")


def _running(journal: Journal) -> Place:
    """The file that marks the write as under way. An overwrite cancels the write by removing it."""
    return journal.folder.at(f"{_workspace(journal)}/running")


def _placeholder(kind: Format) -> str:
    return f"{_listing.NO_ROWS}.{kind.ending}"
