"""The store of cluster records: one private folder for each cluster, which also takes its logs."""

import contextlib
import re
import shutil
import time
from pathlib import Path

import msgspec

from rayrig._errors import USAGE_STATUS, RayrigError
from rayrig._host.files import private_folder, state_folder, write_private
from rayrig._model.record import RECORD_VERSION, ClusterRecord
from rayrig._settings.fields import NAME_PATTERN

_RECORD = "record.json"
_LARGEST_RECORD = 1 << 20


class _Versioned(msgspec.Struct):
    version: int


def folder_of(name: str) -> Path:
    if not re.fullmatch(NAME_PATTERN + r"(\.[0-9-]+)?", name):
        raise RayrigError(f"{name!r} is not a cluster's name", status=USAGE_STATUS)
    return state_folder() / "clusters" / name


def outputs_of(name: str, *, create: bool = True) -> tuple[Path, Path]:
    """Where the stdout and stderr of a detached or submitted cluster go."""
    folder = private_folder(folder_of(name)) if create else folder_of(name)
    return folder / "stdout.log", folder / "stderr.log"


def save(record: ClusterRecord) -> None:
    path = private_folder(folder_of(record.name)) / _RECORD
    try:
        write_private(path, msgspec.json.encode(record))
    except OSError as error:
        raise RayrigError(f"cannot write {path}: {error.strerror}", "Name another folder in RAYRIG_HOME.") from None


def load(name: str) -> ClusterRecord | None:
    path = folder_of(name) / _RECORD
    try:
        with path.open("rb") as file:
            data = file.read(_LARGEST_RECORD)
        if (version := msgspec.json.decode(data, type=_Versioned).version) > RECORD_VERSION:
            raise RayrigError(f"{path} is of version {version}, written by a newer rayrig", "Upgrade rayrig.")
        return msgspec.structs.replace(msgspec.json.decode(data, type=ClusterRecord), name=name)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, msgspec.DecodeError, RecursionError) as error:
        raise RayrigError(f"{path} is not a readable cluster record: {error}", "Delete its folder.") from None


def load_all() -> tuple[list[ClusterRecord], list[RayrigError]]:
    """All records, oldest first, and what was wrong with those that cannot be read."""
    records, problems = [], []
    for path in (state_folder() / "clusters").glob(f"*/{_RECORD}"):
        try:
            records.append(load(path.parent.name))
        except RayrigError as problem:
            problems.append(problem)
    return sorted(filter(None, records), key=lambda record: record.created_at), problems


def mark_ended(record: ClusterRecord, **fields: object) -> ClusterRecord:
    """Ended records keep no secret."""
    ended = msgspec.structs.replace(record, state="ended", contact=None, **fields)
    with contextlib.suppress(RayrigError):
        save(ended)
    return ended


def set_aside(record: ClusterRecord) -> None:
    """Free an ended cluster's name, keeping its logs under the name and its starting time."""
    folder = folder_of(record.name)
    stamp = time.strftime("%Y%m%d-%H%M%S", time.localtime(record.created_at))
    folder.rename(folder.with_name(f"{record.name}.{stamp}-{int(record.created_at * 1000) % 1000:03}"))


def remove(name: str) -> None:
    shutil.rmtree(folder_of(name), ignore_errors=True)


def discard_if_bare(name: str) -> None:
    """A good run that left no output, logs or samples needs no record."""
    folder = folder_of(name)
    with contextlib.suppress(OSError):
        if [path.name for path in folder.iterdir()] == [_RECORD]:
            shutil.rmtree(folder)
