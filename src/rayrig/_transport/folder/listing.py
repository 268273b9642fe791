"""What the laptop says of the folder that it sends. The host works out from that which files it lacks."""

import os
import stat
import time
from typing import NamedTuple

from msgspec import Struct

_TICK_NANOSECONDS = 2 * 10**9  # of the coarsest clock that a file system has


class Entry(NamedTuple):
    """One file, link or folder on the laptop. It differs once that has been changed in any way."""

    mode: int
    size: int = 0
    modified: int = 0  # in nanoseconds
    changed: int = 0  # or, if that was only just now, minus the time of the entry

    @property
    def is_a_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    def is_still(self, status: os.stat_result) -> bool:
        """Whether the laptop's file is as it was when this entry was made."""
        is_alike = (status.st_mode, status.st_size, status.st_mtime_ns) == (self.mode, self.size, self.modified)
        return is_alike and status.st_ctime_ns <= abs(self.changed)


class Listing(Struct, frozen=True, kw_only=True):
    """A project's folder at one moment. Each snapshot stores the one that it was made from."""

    version: int = 1
    project: str  # the same for all sends of one folder
    folder_name: str
    entries: dict[str, Entry]
    kept: tuple[str, ...] = ()  # the paths of --keep, with a slash after each folder


def entry_of(status: os.stat_result) -> Entry:
    """A file that has only just changed may change again within one tick, so it gets an entry that no other equals."""
    if stat.S_ISDIR(status.st_mode):
        return Entry(stat.S_IFDIR)
    now = time.time_ns()
    changed = status.st_ctime_ns if now - status.st_ctime_ns > _TICK_NANOSECONDS else -now
    return Entry(status.st_mode, status.st_size, status.st_mtime_ns, changed)
