"""Which files fetches have put into a working folder. A later fetch may replace those that are unedited."""

import hashlib
import os
from pathlib import Path

from msgspec import Struct

from rayrig._base import codec
from rayrig._base.errors import RayrigError
from rayrig._base.host import files
from rayrig._base.log import passed_over
from rayrig._transport.folder.results import Stamps, stamp_of


class _Fetched(Struct):
    """The stored form of one folder's stamps."""

    stamps: dict[str, str]
    version: int = 1


def unedited(folder: Path) -> dict[str, str]:
    """The stamps of those that are still as they came."""
    found = {}
    with passed_over(OSError, ValueError, RayrigError):
        for name, stamp in codec.decode(_file_for(folder).read_bytes(), _Fetched).stamps.items():
            if os.path.lexists(folder / name) and stamp_of((folder / name).lstat()) == stamp:
                found[name] = stamp
    return found


def note(folder: Path, stamps: Stamps) -> None:
    """If that fails, the next fetch only keeps a file that it could have replaced."""
    with passed_over(OSError, RayrigError):
        files.write_private(_file_for(folder), codec.line(_Fetched({**unedited(folder), **stamps})))


def _file_for(folder: Path) -> Path:
    digest = hashlib.sha256(os.fsencode(folder)).hexdigest()[:16]
    return files.private_folder(files.state_folder() / "fetched") / f"{digest}.json"
