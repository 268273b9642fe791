"""What a folder of Parquet or CSV files holds while a write to it is unfinished.

No storage can add or swap many files in one step, but each can replace one file. So a write keeps a journal, which
names the files that readers must leave out: first its own new ones, and from its commit on the old ones.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from rayrig.data import _records
from rayrig.data._place import Place, parents

_PATH = re.compile(rf"(.*)/{_records.FOLDER}/(\w+)\.journal\.json", re.S)


class Entry(_records.Record, frozen=True):
    """A journal as it is stored. Names are relative to the folder that is written to."""

    committed: bool
    hidden: list[str]
    # New files whose names the old ones have. They can be moved in only after the commit, and reads must wait.
    deferred: list[str]


@dataclass(frozen=True)
class Journal:
    folder: Place
    tag: str
    entry: Entry

    @property
    def path(self) -> str:
        return f"{_records.folder_of(self.folder.path)}/{self.tag}.journal.json"

    def paths(self, names: Iterable[str]) -> list[str]:
        return [f"{self.folder.path}/{name}" for name in names]

    def save(self) -> None:
        _records.save(self.folder.at(self.path), self.entry)


def among(place: Place, paths: Iterable[str]) -> list[Journal]:
    """Load the journals among these files, except those that an overwrite has replaced."""
    found = []
    for match in filter(None, map(_PATH.fullmatch, paths)):
        if entry := _records.load(place.at(match[0]), Entry):
            if any(".." in name.split("/") for name in [*entry.hidden, *entry.deferred]):
                raise _records.damaged(place.at(match[0]), "it names a file outside its folder")
            found.append(Journal(place.at(match[1]), match[2], entry))
    replaced = hidden_by(found)
    return [journal for journal in found if not is_within(journal.path, replaced)]


def hidden_by(journals: Iterable[Journal]) -> set[str]:
    return {path for journal in journals for path in journal.paths(journal.entry.hidden)}


def is_within(path: str, paths: set[str]) -> bool:
    """Whether this is one of the paths, or lies below one, as it does below a link to a folder."""
    return bool(paths) and (path in paths or not paths.isdisjoint(parents(path)))
