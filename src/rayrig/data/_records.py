"""Our own small JSON files beside the data. They lie in a folder whose name makes other readers skip them."""

from typing import TypeVar

import msgspec

from rayrig._base.errors import RayrigError
from rayrig.data._place import Place

FOLDER = "_rayrig"
_VERSION = 1


class Record(msgspec.Struct, frozen=True, kw_only=True):
    version: int = _VERSION


R = TypeVar("R", bound=Record)


def folder_of(data_folder: str) -> str:
    return f"{data_folder}/{FOLDER}"


def save(file: Place, record: Record) -> None:
    file.put(msgspec.json.encode(record))


def load(file: Place, kind: type[R]) -> R | None:
    """Read a record, or return None if it has gone since it was listed."""
    with file.explaining("read"):
        if (content := file.get()) is None:
            return None
    try:
        if (version := msgspec.json.decode(content, type=Record).version) != _VERSION:
            raise RayrigError(f"{file} has version {version} of its format, and we know {_VERSION}", "Upgrade rayrig.")
        return msgspec.json.decode(content, type=kind)
    except msgspec.DecodeError as error:
        raise damaged(file, str(error)) from None


def damaged(file: Place, cause: str) -> RayrigError:
    return RayrigError(f"{file} is damaged: {cause}", "Restore it, or delete it to take the files as they are.")
