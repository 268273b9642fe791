"""Entering the launcher's working folder, or a copy of it where hosts share no files."""

import contextlib
import os
import shutil
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from rayrig._errors import RayrigError
from rayrig._model.ticket import WorkingFolder
from rayrig._say import say


@contextlib.contextmanager
def entered(folder: WorkingFolder | None, receive: Callable[[], Iterator[bytes]], host: str) -> Iterator[None]:
    if folder is None or folder.copy is None or _is_shared(folder):
        if folder:
            with contextlib.suppress(OSError):  # a container may not have it
                os.chdir(folder.path)
        yield
        return
    copy = Path(folder.copy)
    try:
        copy.mkdir(mode=0o700)
    except OSError as error:
        raise RayrigError(f"cannot create {copy} for the working folder: {error.strerror}") from None
    unpacked = None
    try:
        _unpack(receive(), copy)
        unpacked = _contents(copy)
        os.chdir(copy)
        yield
    finally:
        if unpacked is None or _contents(copy).items() <= unpacked.items():
            shutil.rmtree(copy, ignore_errors=True)
        else:
            say(f"the job wrote to its copy of the working folder, which is kept at {host}:{copy}")


def _is_shared(folder: WorkingFolder) -> bool:
    try:
        names = os.listdir(folder.path)  # which also refreshes NFS's idea of it
    except OSError:
        return False
    return folder.marker is None or folder.marker in names


def _unpack(chunks: Iterator[bytes], copy: Path) -> None:
    try:
        with tempfile.TemporaryFile() as packed:
            packed.writelines(chunks)
            packed.seek(0)
            with tarfile.open(fileobj=packed) as archive:
                archive.extraction_filter = getattr(tarfile, "tar_filter", None)  # Python 3.10.12 and later
                archive.extractall(copy)
    except (OSError, tarfile.TarError) as error:
        raise RayrigError(f"cannot unpack the working folder in {copy}: {error}") from None


def _contents(folder: Path) -> dict[Path, int]:
    files = (path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path: path.stat().st_mtime_ns for path in files}
