"""On the login host: a mirror of each folder that is sent, and for each job a copy of that to run in.

snapshots/KEY/sent.json     what the copy held at first
snapshots/KEY/work/FOLDER   the copy

A copy that its job has left unchanged is pruned. Its empty KEY stays for as long as the run's record, and says that
there were no results.
"""

import os
import re
import shutil
import stat
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from rayrig._base.errors import RayrigError
from rayrig._base.host import files
from rayrig._base.log import passed_over
from rayrig._base.say import say
from rayrig._base.units import count
from rayrig._transport.folder import results

DAYS_KEPT = 30
UNCHANGED_KEPT = 10
_DAY = 86400
_WORK, _CHANGED = "work", "changed"


def prepare(mirror: str, names: Sequence[str]) -> Path:
    """rsync deletes nothing when it is given a list."""
    folder, wanted = files.private_folder(_path("mirrors", mirror) / _WORK), set(names)
    os.utime(folder.parent)
    for name, _ in list(results.entries(folder)):
        if name not in wanted:
            _remove(folder / name)
        elif stat.S_ISDIR(mode := (folder / name).lstat().st_mode) and mode & 0o700 != 0o700:
            (folder / name).chmod(mode | 0o700)
    return folder


def keep(mirror: str, key: str, folder_name: str) -> Path:
    """A true copy: through a hard link, a job's write would reach the others."""
    snapshot = files.private_folder(_path("snapshots", key))
    folder = snapshot / _WORK / (folder_name or _WORK)
    try:
        shutil.copytree(_path("mirrors", mirror) / _WORK, folder, symlinks=True)
        results.note_sent(folder, snapshot)
    except OSError as error:
        _remove(snapshot)
        why = error.args[0][0][2] if isinstance(error, shutil.Error) else error.strerror
        raise RayrigError(f"cannot make a snapshot in {snapshot}: {why}", "RAYRIG_HOME there moves it.") from None
    return folder


def folder_of(key: str) -> Path:
    if folder := next(_path("snapshots", key).glob(f"{_WORK}/*"), None):
        return folder
    raise RayrigError("the job's folder is gone", "Only one that its job has written to is kept for good.")


def results_of(key: str, fetch: Sequence[str]) -> tuple[Path, results.Results]:
    """The job's folder, and what `--fetch` finds there."""
    if _is_pruned(snapshot := _path("snapshots", key)):
        return snapshot, results.Results(unmatched=list(fetch))
    return (folder := folder_of(key)), results.find(folder, results.sent_to(snapshot), fetch)


def forget_old(ends: Mapping[str, float | None]) -> None:
    """`ends` has, by key, when each known run ended, or None if it has not."""
    now, ended, snapshots = time.time(), dict[Path, float](), _root("snapshots")
    for mirror in _root("mirrors").iterdir():
        with passed_over(OSError):
            if now - mirror.stat().st_mtime > DAYS_KEPT * _DAY:
                _remove(mirror)
    for snapshot in snapshots.iterdir():
        with passed_over(OSError):  # one with no run may be just about to get it
            at = ends[snapshot.name] if snapshot.name in ends else snapshot.stat().st_mtime + _DAY
            ended |= {snapshot: at} if at and at <= now else {}
    old = {snapshot for snapshot, at in ended.items() if now - at > DAYS_KEPT * _DAY}
    for place, snapshot in enumerate(sorted(ended, key=ended.__getitem__, reverse=True)):
        if (place >= UNCHANGED_KEPT or snapshot in old) and not _has_changed(snapshot):
            for part in (_WORK, results.SENT):
                _remove(snapshot / part)
        if _is_pruned(snapshot) and snapshot.name not in ends:
            _remove(snapshot)
    if kept := sum((snapshot / _WORK).exists() for snapshot in old):
        say(f"{snapshots} has the results of {count(kept, 'job')} from over {DAYS_KEPT} days ago, for you to remove")


def _is_pruned(snapshot: Path) -> bool:
    return snapshot.is_dir() and not any(snapshot.iterdir())


def _has_changed(snapshot: Path) -> bool:
    """A yes is kept, since results may be many files."""
    with passed_over(OSError, RayrigError):
        if not (snapshot / _CHANGED).exists():
            if not results.changed(folder_of(snapshot.name), results.sent_to(snapshot)):
                return False
            (snapshot / _CHANGED).touch()
    return True


def _root(kind: str) -> Path:
    """Never the state folder's stand-in under /tmp, which the nodes do not share."""
    try:
        return files.private_folder(files.private_folder(files.state_folders()[0]) / kind)
    except RayrigError as error:
        raise RayrigError(error.message, "Name a folder that the nodes share in RAYRIG_HOME there.") from None


def _path(kind: str, key: str) -> Path:
    if not re.fullmatch(r"[0-9a-f]{16}", key):
        raise RayrigError(f"{key!r} is not the name of one of the {kind}")
    return _root(kind) / key


def _remove(path: Path) -> None:
    with passed_over(OSError):
        if path.is_symlink() or not path.is_dir():
            return path.unlink()
        path.chmod(0o700)  # it may have been sent read-only
        for inner in path.iterdir():
            _remove(inner)
        path.rmdir()
    return None
