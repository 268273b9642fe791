"""The store of records, and their only writer. Each has a private folder, which also takes its output and logs.

A name is claimed by renaming a whole folder into place, which is atomic on every file system.
"""

import contextlib
import errno
import fcntl
import functools
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from rayrig._base.errors import USAGE_STATUS, RayrigError
from rayrig._base.host import files, lineage
from rayrig._base.say import warn
from rayrig._base.settings.fields import NAME_PATTERN
from rayrig._base.settings.public import public_flags
from rayrig._base.text import storable
from rayrig._run.launch import Launch
from rayrig._run.record import RECORD_VERSION, ClusterRecord

RUNS_KEPT = 1000
RUNS_KEPT_WITH_LOGS = 100
_RECORD, _ARCHIVE = "record.json", "archive"
_OUR_OWN = re.compile(r"\.?record\.json.*|(samples|events(\.1)?)\.jsonl|\.lock")  # in a run's folder
_LARGEST_RECORD = 16 << 20
_LOCK_SECONDS = 5
_NAME = re.compile(NAME_PATTERN + r"(\.[0-9-]+)?")


class UnwritableError(RayrigError):
    """The state folder is full, read-only or gone."""


class _Versioned(msgspec.Struct):
    """The one field that a record of any release has."""

    version: int


def new(launch: Launch, provider: str, **fields: Any) -> ClusterRecord:
    """Added nodes and commands on a cluster have records of their own, named after it."""
    part = "more" if launch.joins else "exec" if fields.get("within") else None
    return ClusterRecord(
        **{"state": "starting", **fields},
        id=launch.id,
        name=f"{launch.name[:50]}-{part}-{launch.id[:6]}" if part else launch.name,
        provider=provider,
        created_at=time.time(),
        command=tuple(map(storable, launch.command)),
        folder=storable(os.getcwd()),
        joins=launch.name if launch.joins else None,
        supervisor=lineage.ourselves(),
        restarts=launch.settings.restarts,
        settings=tuple(map(storable, public_flags(launch.settings))),
        commit=launch.commit,
        account=launch.settings.account,
    )


def folder_of(name: str) -> Path:
    if not _NAME.fullmatch(name):
        raise RayrigError(f"{name!r} is not a cluster's name", status=USAGE_STATUS)
    if found := next((root / name for root in _roots("clusters", _ARCHIVE) if os.path.exists(root / name)), None):
        return found
    with contextlib.suppress(RayrigError):
        return files.state_folder() / "clusters" / name
    return files.state_folders()[0] / "clusters" / name


def outputs_of(name: str) -> tuple[Path, Path]:
    """Where the stdout and stderr are kept of a job that nobody has to watch."""
    folder = folder_of(name)
    return folder / "stdout.log", folder / "stderr.log"


def output_so_far(name: str) -> tuple[int, int]:
    out, err = (os.path.getsize(path) if os.path.isfile(path) else 0 for path in outputs_of(name))
    return out, err


def load(name: str) -> ClusterRecord | None:
    return _read(str(folder_of(name).parent), name)


def exists(name: str) -> bool:
    return os.path.exists(folder_of(name) / _RECORD)


def is_stored(record: ClusterRecord) -> bool:
    """Whether the store has this run under its name."""
    with contextlib.suppress(RayrigError):
        return bool((stored := load(record.name)) and stored.is_of_one_run_with(record))
    return False


def latest(record: ClusterRecord) -> ClusterRecord:
    """The stored record of this run if it knows as much, and otherwise this one."""
    with contextlib.suppress(RayrigError):
        stored = load(record.name)
        if stored and stored.is_of_one_run_with(record) and (stored.may_follow(record) or stored.is_over):
            return stored
    return record


def load_all() -> tuple[list[ClusterRecord], list[RayrigError]]:
    """All records, oldest first, and what was wrong with those that cannot be read."""
    records, problems = [], []
    for root in map(str, _roots()):
        for name in filter(_NAME.fullmatch, os.listdir(root)):
            try:
                records.append(_read(root, name))
            except RayrigError as problem:
                problems.append(problem)
    return sorted(filter(None, records), key=lambda record: record.created_at), problems


def claim(record: ClusterRecord) -> ClusterRecord | None:
    """Take the record's name, or return the record that has it. Raises UnwritableError."""
    with _writing():
        for _ in range(5):
            if holder := load(record.name):
                return holder
            folder = folder_of(record.name)
            with contextlib.suppress(FileNotFoundError):
                leftover = f"{folder}.{folder.stat().st_ino}"  # such as the logs of a worker that lost its head
                if not os.path.exists(folder / _RECORD):
                    _rename(folder, leftover)
            if _create(folder, record):
                return None
        raise OSError(errno.EBUSY, f"the name {record.name} keeps changing hands")


def set_aside(record: ClusterRecord) -> None:
    """Free an ended run's name. Its new one follows from the record, so of two who try, the second moves nothing."""
    stamp = time.strftime("%Y%m%d-%H%M%S", time.gmtime(record.created_at))
    with _writing():
        folder = folder_of(record.name)
        _rename(folder, f"{folder}.{stamp}-{int(record.created_at * 1000) % 1000:03}")


def save(record: ClusterRecord) -> ClusterRecord:
    """For whoever runs it: a record that has vanished is written again. Raises UnwritableError."""
    with _writing():
        stored = load(record.name)
        if stored and not stored.is_of_one_run_with(record):
            if stored.state != "ended" or stored.created_at > record.created_at:
                raise UnwritableError(f"another cluster has the name {record.name} here")
            set_aside(stored)
        folder = folder_of(record.name)
        if not folder.exists() and _create(folder, record):
            return record
        return _advance(record, lambda _: record, or_create=True)


def update(record: ClusterRecord, change: Callable[[ClusterRecord], ClusterRecord]) -> ClusterRecord:
    """For whoever has learnt something of it. Returns what now holds, even if that could not be stored."""
    known = latest(record)
    changed = change(known)
    if (changed == known and known is not record) or not changed.may_follow(known):
        return known
    with forgiven(), _writing():
        return _advance(known, change, or_create=False)
    return changed


@contextlib.contextmanager
def forgiven() -> Iterator[None]:
    """Trouble with the state folder is no reason to end a job, or to change its result."""
    try:
        yield
    except UnwritableError as error:
        _warn_once(f"{error.message}; `rayrig ls` may not know of this run")


def withdraw(record: ClusterRecord) -> None:
    """Give back the name of a job that was never submitted."""
    if is_stored(record):
        shutil.rmtree(folder_of(record.name), ignore_errors=True)


def forget_old() -> None:
    """Keep the list short, so that `ls` stays quick. Only what rayrig and Ray have written for themselves is deleted.

    An old run that has output moves to the archive, where it is still found by its name.
    """
    with contextlib.suppress(OSError):
        folders = [folder for root in _roots() for folder in root.iterdir()]
        listed = load_all()[0] if len(folders) > RUNS_KEPT_WITH_LOGS else []
        over = sorted((it for it in listed if it.is_over), key=lambda it: it.ended_at or it.created_at, reverse=True)
        for record in (record for record in over[RUNS_KEPT_WITH_LOGS:] if record.logs):
            if record.logs == str(logs := folder_of(record.name) / "logs"):
                _remove_all_but_output(logs)
                files.write_private(logs.with_name(_RECORD), msgspec.json.encode(replace(record, logs=None)))
        for record in over[RUNS_KEPT:]:
            _retire(folder_of(record.name))
        names = {record.name for record in listed}
        for folder in (it for it in folders if len(over) > RUNS_KEPT_WITH_LOGS and it.name not in names):
            if not (folder / _RECORD).exists() and folder.stat().st_mtime < over[RUNS_KEPT_WITH_LOGS].created_at:
                _retire(folder)  # logs without a record


def _retire(folder: Path) -> None:
    _remove_all_but_output(folder / "logs")
    if any(path.is_dir() or path.stat().st_size for path in folder.iterdir() if not _OUR_OWN.fullmatch(path.name)):
        (archive := folder.parents[1] / _ARCHIVE).mkdir(mode=0o700, exist_ok=True)
        _rename(folder, str(archive / folder.name))
    else:
        shutil.rmtree(folder, ignore_errors=True)


def _remove_all_but_output(logs: Path) -> None:
    for parent, _, names in os.walk(logs, topdown=False):
        for name in (it for it in names if not it.startswith(("worker-", "job-driver-"))):
            Path(parent, name).unlink(missing_ok=True)
        with contextlib.suppress(OSError):  # it is not empty
            os.rmdir(parent)


def _roots(*names: str) -> list[Path]:
    roots = (folder / name for folder in files.state_folders() for name in names or ["clusters"])
    return [root for root in roots if files.is_ours(root.parent) and files.is_ours(root)]


def _read(root: str, name: str) -> ClusterRecord | None:
    path = f"{root}/{name}/{_RECORD}"
    try:
        with open(path, "rb", buffering=0) as file:
            data = file.read(min(os.fstat(file.fileno()).st_size, _LARGEST_RECORD))
        if (version := msgspec.json.decode(data, type=_Versioned).version) > RECORD_VERSION:
            raise RayrigError(f"{path} is of version {version}, written by a newer rayrig", "Upgrade rayrig.")
        record = msgspec.json.decode(data, type=ClusterRecord)
        if record.name == name:
            return record
        # It has been set aside, and its logs with it.
        is_moved = record.logs == f"{root}/{record.name}/logs"
        return replace(record, name=name, logs=f"{root}/{name}/logs" if is_moved else record.logs)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, msgspec.DecodeError, RecursionError) as error:
        raise RayrigError(f"{path} is not a readable cluster record: {error}", "Delete its folder.") from None


def _create(folder: Path, record: ClusterRecord) -> bool:
    root = files.private_folder(files.private_folder(folder.parents[1]) / "clusters")
    with tempfile.TemporaryDirectory(prefix=".", dir=root, ignore_cleanup_errors=True) as new:
        files.write_private(Path(new, _RECORD), msgspec.json.encode(record))
        return _rename(Path(new), str(folder))


def _rename(folder: Path, to: str) -> bool:
    """False if someone else was quicker."""
    try:
        folder.rename(to)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST, errno.ENOENT):
            raise
        return False
    return True


def _advance(
    record: ClusterRecord, change: Callable[[ClusterRecord], ClusterRecord], *, or_create: bool
) -> ClusterRecord:
    folder = folder_of(record.name)
    with locked(folder):
        stored = load(record.name)
        if not (stored.is_of_one_run_with(record) if stored else or_create):
            return change(record)
        changed = change(stored or record)
        if stored and (changed == stored or not changed.may_follow(stored)):
            return stored
        files.write_private(folder / _RECORD, msgspec.json.encode(changed))
        return changed


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Take turns at writing a run's folder.

    Some file systems have no locks, and a holder may be paused. Then we go on: each write is whole by itself.
    """
    deadline = time.monotonic() + _LOCK_SECONDS
    with contextlib.ExitStack() as held:
        with contextlib.suppress(OSError):
            lock = held.enter_context((folder / ".lock").open("ab"))
            while time.monotonic() < deadline:
                with contextlib.suppress(BlockingIOError):
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                time.sleep(0.01)
        yield


@contextlib.contextmanager
def _writing() -> Iterator[None]:
    remedy = "Make room there, or name another folder in RAYRIG_HOME."
    try:
        yield
    except OSError as error:
        raise UnwritableError(f"cannot write to {files.state_folders()[0]}: {error.strerror}", remedy) from None
    except RayrigError as error:
        raise UnwritableError(error.message, error.remedy) from None


_warn_once = functools.cache(warn)
