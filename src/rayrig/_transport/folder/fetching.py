"""Bringing results home. They wait in a folder of ours, and each is moved only to where it does no harm."""

import filecmp
import math
import os
import stat
import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from rayrig._base.errors import RayrigError
from rayrig._base.say import say, warn
from rayrig._base.text import printable
from rayrig._base.units import count, listed
from rayrig._transport.folder import contents, fetched, patterns
from rayrig._transport.folder.results import Results, Written, set_aside, stamp_of

STAGE = ".rayrig-fetch-"
_NEWER = "yours is newer work, which the job never had; move it away to get the job's"
_NOT_SENT = "yours may hold secrets and was not sent, so the job never had it; move it away to get the job's"
Bring = Callable[[list[str], Path], None]  # copies the files of these names into that folder


class Fetch:
    """Takes the results of one job from each place that has some. All that can come does, whatever else fails."""

    def __init__(self, folder: str, patterns: Sequence[str], sent_at: float) -> None:
        self._folder, self._sent_at = Path(os.path.realpath(folder)), sent_at
        self._earlier = fetched.unedited(self._folder) if patterns else {}
        self._is_asked_for, self._unmatched = bool(patterns), list(patterns)
        self._fetched: dict[str, str] = {}  # the stamps of those that have come
        self._set_aside: list[str] = []
        self._remarks: list[str] = []
        self.problems: list[str] = []

    def take(self, results: Results, there: str, bring: Bring) -> None:
        """`there` is the host and folder that the results are in."""
        self._unmatched = [it for it in self._unmatched if it in results.unmatched]
        left = self._move([it for it in results.written if not is_here(it, self._folder)], bring)
        if results.unreadable:
            left["that is neither a readable file, nor a link that stays inside the folder"] = results.unreadable
        for why, names in left.items():
            self.problems.append(f"{listed([*map(printable, names)], 4)} stayed in {printable(there)}: {why}")
        if results.others:
            files = count(results.others, "other file" if self._is_asked_for else "file")
            self._remarks.append(f"the job has written {files} in {printable(there)}")

    def finish(self) -> None:
        """Say what has come, and where the rest is. Raises if something that was asked for has not come."""
        for pattern in self._unmatched:
            nothing = f"the job has written nothing that --fetch {printable(pattern)} names"
            warn(nothing) if patterns.has_wildcards(pattern) else self.problems.append(nothing)
        if names := [*map(printable, sorted(self._fetched))]:
            say(f"fetched {count(len(names), 'file')} into {printable(str(self._folder))}: {listed(names, 4)}")
        elif self._is_asked_for and not self.problems:
            say("there is nothing new to fetch")
        if names := [*map(printable, sorted(self._set_aside))]:
            say(f"what was here under the same name, and had not been sent, is now {listed(names, 4)}")
        for remark in self._remarks:
            say(remark)
        if self.problems:
            raise RayrigError("not all results have come", "\n".join(self.problems))

    def _move(self, wanted: list[Written], bring: Bring) -> dict[str, list[str]]:
        """Returns the names of those that stay, by the reason."""
        folder, left, trouble = self._folder, defaultdict[str, list[str]](list), "it has gone, or was being written"
        if not wanted:
            return left
        if not os.access(folder, os.W_OK):
            return {f"{printable(str(folder))} is gone, or cannot be written": [it.name for it in wanted]}
        with tempfile.TemporaryDirectory(prefix=STAGE, dir=folder) as stage:
            names = {it.name for it in wanted if it.target is None and is_inside(it.name, folder)}
            try:
                if names:
                    bring(sorted(names), Path(stage))
            except RayrigError as error:
                trouble = str(error)
            for it in wanted:
                if it.name in names and not os.path.exists(Path(stage, it.name)):
                    left[trouble].append(it.name)
                elif why_not := self._place(it, Path(stage)):
                    left["another host has a different one" if it.name in self._fetched else why_not].append(it.name)
                else:
                    self._fetched[it.name] = stamp_of((folder / it.name).lstat())
        fetched.note(folder, self._fetched)
        return left

    def _place(self, written: Written, stage: Path) -> str | None:
        path, sent_at = self._folder / written.name, self._sent_at
        is_from_before = written.name not in self._fetched and os.path.lexists(path)
        if is_from_before and stamp_of(path.lstat()) == self._earlier.get(written.name):
            written, sent_at = written._replace(was_sent=True, sent_as=None), math.inf
        why_not = place(written, stage, self._folder, sent_at)
        if why_not == _NOT_SENT and is_from_before and not _is_a_secret(self._folder, written.name):
            try:
                self._set_aside.append(set_aside(self._folder, written.name))
            except OSError as error:
                return error.strerror
            return place(written, stage, self._folder, sent_at)
        return why_not


def is_here(written: Written, folder: Path) -> bool:
    """From an earlier fetch. A whole second says too little, since some file systems keep no more."""
    try:
        if written.target is not None:
            return os.readlink(folder / written.name) == written.target
        ours = os.lstat(folder / written.name)
    except OSError:
        return False
    return (ours.st_size, ours.st_mtime) == (written.size, written.modified) and not written.modified.is_integer()


def is_inside(name: str, folder: Path) -> bool:
    is_plain = not {"", ".", ".."} & {*name.split("/")}
    return is_plain and Path(os.path.realpath((folder / name).parent)).is_relative_to(folder)


def place(written: Written, stage: Path, folder: Path, sent_at: float) -> str | None:
    """Returns why not, if it has not."""
    new, path = stage / written.name, folder / written.name
    if not is_inside(written.name, folder):
        return "that leads out of the folder here"
    try:
        if written.target is not None:
            if not Path(os.path.realpath(path.parent / written.target)).is_relative_to(folder):
                return "that leads out of the folder here"
            new = stage / os.urandom(8).hex()
            new.symlink_to(written.target)
        if os.path.lexists(path) and (why_not := _why_kept(os.lstat(path), written, sent_at)):
            return None if written.target is None and filecmp.cmp(new, path, shallow=False) else why_not
        path.parent.mkdir(parents=True, exist_ok=True)
        new.replace(path)
    except OSError as error:
        return error.strerror
    return None


def _why_kept(ours: os.stat_result, written: Written, sent_at: float) -> str | None:
    """The two hosts' clocks may differ, so what counts is whether ours has changed since we sent it."""
    if stat.S_ISDIR(ours.st_mode):
        return "that is a folder here"
    if written.sent_as:
        return None if written.sent_as.is_still(ours) else _NEWER
    if ours.st_ctime > sent_at or ours.st_mtime > max(sent_at, written.modified):
        return _NEWER
    return None if written.was_sent else _NOT_SENT


def _is_a_secret(folder: Path, name: str) -> bool:
    paths = (folder / it for it in (Path(name), *Path(name).parents[:-1]))
    return any(contents.is_secret(it, it.parent, follows_links=False) or contents.holds_env(it) for it in paths)
