"""Private folders and files."""

import contextlib
import os
import re
import stat
import tempfile
from pathlib import Path

from rayrig._base.errors import RayrigError

# A socket's path has 107 bytes, and Ray and we add up to 85 to this folder's.
LONGEST_TEMP_PARENT = 22
_SHORT_PLACES = ("/tmp", "/var/tmp", "/dev/shm")
_ALONG = "also-"


def state_folders() -> list[Path]:
    """Where records may be. On a cluster the first is in the shared home folder."""
    if named := os.environ.get("RAYRIG_HOME"):
        return [Path(named).expanduser().absolute()]
    base = Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"))
    return [base / "rayrig", host_folder()]


def host_folder() -> Path:
    """The same for all of this user's processes on this host."""
    return Path("/tmp", f"rayrig-state-{os.getuid()}")


def state_folder() -> Path:
    """The first of them that can be written."""
    *preferred, last = state_folders()
    for folder in preferred:
        with contextlib.suppress(RayrigError):
            return private_folder(folder)
    return private_folder(last)


def is_ours(path: Path) -> bool:
    try:
        return path.stat().st_uid == os.getuid()
    except OSError:
        return False


def private_folder(path: Path) -> Path:
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise RayrigError(f"cannot create the folder {path}: {error.strerror}") from None
    if not is_ours(path) or not os.access(path, os.W_OK):
        raise RayrigError(f"{path} is not a writable folder of yours", "Name another in RAYRIG_HOME.")
    return path


def make_private_folders(path: Path) -> None:
    """Unlike `mkdir`, this also closes the parents that it makes. Raises OSError."""
    if not path.is_dir():
        make_private_folders(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)


def make_scratch(parent: str | None) -> Path:
    """A new private folder, under a path that is short enough for sockets."""
    wanted = parent or os.environ.get("RAY_TMPDIR") or os.environ.get("TMPDIR") or "/tmp"
    for place in [wanted] if parent else [wanted, *_SHORT_PLACES]:
        with contextlib.suppress(OSError):
            if place == os.environ.get("RAY_TMPDIR"):  # as Ray would
                os.makedirs(place, exist_ok=True)
            return _shortened(Path(tempfile.mkdtemp(prefix="rig", dir=place)).absolute())
    raise RayrigError(f"cannot create a temporary folder in {wanted}", "Name a writable one with --temp-dir.")


def _shortened(folder: Path) -> Path:
    if len(os.fsencode(folder.parent)) <= LONGEST_TEMP_PARENT:
        return folder
    for link in (Path(place, folder.name) for place in _SHORT_PLACES):
        with contextlib.suppress(OSError):
            link.symlink_to(folder)
            return link
    folder.rmdir()
    raise OSError("no short path leads there")


def outpost(scratch: Path, parent: str) -> Path:
    """A new private folder elsewhere, that goes when the scratch folder does."""
    remove_along(scratch, folder := Path(tempfile.mkdtemp(prefix="rig", dir=parent)).absolute())
    return folder


def remove_along(scratch: Path, folder: Path) -> None:
    (scratch / f"{_ALONG}{os.urandom(4).hex()}").symlink_to(folder)


def removed_with(scratch: Path) -> list[Path]:
    """The scratch folder itself comes last."""
    return [it.resolve() for it in (*scratch.glob(f"{_ALONG}*"), scratch)]


def remove_scratch(folder: Path) -> None:
    import shutil

    for removed in removed_with(folder):
        shutil.rmtree(removed, ignore_errors=True)
    if folder.is_symlink():
        folder.unlink(missing_ok=True)


def write_private(path: Path, data: bytes) -> None:
    """All at once, and readable by its owner alone from the first byte."""
    handle, temporary = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(handle, "wb") as file:
            file.write(data)
        os.replace(temporary, path)
    except OSError:
        Path(temporary).unlink(missing_ok=True)
        raise


def tail(path: Path, size: int) -> bytes:
    """The last bytes of a regular file; nothing if it cannot be read."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            return b""
        with path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - size))
            return file.read(size)
    except OSError:
        return b""


def last_lines(data: bytes, lines: int = 8) -> str:
    kept = [line[:500] for line in data.decode(errors="replace").splitlines() if line.strip()]
    return "\n".join(kept[-lines:])


def file_name(text: str) -> str:
    return re.sub(r"[^\w.#@-]|^\.", "_", text)[:200] or "_"
