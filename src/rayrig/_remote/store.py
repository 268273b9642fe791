"""On the login host: where the things lie that laptops have had made there.

snapshots/KEY/work/FOLDER      the copy of a working folder that one job, or one cluster, runs in
snapshots/KEY/sent.json        what that held at first
snapshots/KEY/listing.json     what the laptop had then
snapshots/KEY/venv, venvs/     what `uv run` makes
projects/NAME/kept/            the paths of --keep
projects/NAME/snapshots/KEY    an empty file for each of the project's snapshots
"""

import hashlib
import re
from pathlib import Path

from rayrig._base import codec
from rayrig._base.errors import RayrigError
from rayrig._base.host import files
from rayrig._base.log import passed_over
from rayrig._base.units import MIB
from rayrig._transport.folder.listing import Listing

WORK, LISTING = "work", "listing.json"


def root(kind: str) -> Path:
    """Never the state folder's stand-in under /tmp, which the nodes do not share."""
    try:
        return files.private_folder(files.private_folder(files.state_folders()[0]) / kind)
    except RayrigError as error:
        raise RayrigError(error.message, "Name a folder that the nodes share in RAYRIG_HOME there.") from None


def snapshot(key: str) -> Path:
    if not re.fullmatch(r"[0-9a-f]{16}", key):
        raise RayrigError(f"{key!r} is not the name of a snapshot")
    return root("snapshots") / key


def key_of(folder: Path) -> str | None:
    """That of the snapshot whose folder this is."""
    is_one = len(folder.parents) > 2 and folder.parents[2].resolve() == root("snapshots").resolve()
    return folder.parents[1].name if is_one else None


def place_for_uv_run(key: str) -> Path:
    """For the working folder: one for each lock file, unless that would hold the project's code and so mix up jobs."""
    lock = files.tail(Path("uv.lock"), 32 * MIB)
    if not lock or re.search(rb"(?m)^source = { (editable|directory) =", lock):
        return snapshot(key) / "venv"
    return root("venvs") / hashlib.sha256(lock + files.tail(Path(".python-version"), 100)).hexdigest()[:16]


def project(name: str) -> Path:
    if not re.fullmatch(r"[\w-]+", name):
        raise RayrigError(f"{name!r} is not the name of a project")
    return root("projects") / name


def snapshots_of(name: str) -> list[Path]:
    """The project's, the latest first."""
    marks = {}
    for mark in project(name).glob("snapshots/*"):
        with passed_over(OSError):
            marks[mark.name] = mark.stat().st_mtime_ns
    return [snapshot(key) for key in sorted(marks, key=marks.__getitem__, reverse=True)]


def folder_in(snapshot: Path) -> Path:
    if folder := next(snapshot.glob(f"{WORK}/*"), None):
        return folder
    raise RayrigError(
        "the job's folder is gone", "Its job had written nothing there, or `rayrig clean` has removed it."
    )


def listing_of(snapshot: Path) -> Listing | None:
    with passed_over(OSError, ValueError):
        listing: Listing = codec.decode((snapshot / LISTING).read_bytes(), Listing)
        return listing
    return None


def remove(path: Path) -> None:
    with passed_over(OSError):
        if path.is_symlink() or not path.is_dir():
            return path.unlink()
        path.chmod(0o700)  # a job may have made it read-only
        for inner in path.iterdir():
            remove(inner)
        path.rmdir()
    return None
