"""Results travel as a tar stream. They are new files, which rsync could send no quicker."""

import os
import shutil
import tarfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO

from rayrig._base.errors import RayrigError
from rayrig._transport.folder.results import stamp_of

_TAKEN_BACK = tarfile.FIFOTYPE
_BLOCK_BYTES = 1 << 17  # tarfile's own are 10 KiB


class _Padded:
    """A file that never ends early, since tar has announced its size. A job that saves anew begins by emptying it."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def read(self, size: int = 0) -> bytes:
        return self._file.read(size).ljust(size, b"\0")


def pack(folders: Sequence[Path], names: Iterable[str], stream: IO[bytes]) -> None:
    """A file that has gone is left out, and one that changes as it is read is taken back. The other end misses both."""
    with tarfile.open(fileobj=stream, mode="w|", bufsize=_BLOCK_BYTES) as archive:
        archive.copybufsize = _BLOCK_BYTES  # type: ignore[attr-defined]
        for name in names:
            try:
                file = next((it / name for it in folders if (it / name).exists()), folders[0] / name).open("rb")
            except OSError:
                continue
            with file:
                member, entry = tarfile.TarInfo(name), os.fstat(file.fileno())
                member.size, member.mode, member.mtime = entry.st_size, entry.st_mode & 0o777, entry.st_mtime
                archive.addfile(member, _Padded(file))
                if stamp_of(os.fstat(file.fileno())) != stamp_of(entry):
                    member.type, member.size = _TAKEN_BACK, 0
                    archive.addfile(member)


def unpack(stream: IO[bytes], names: Iterable[str], into: Path) -> None:
    """Only whole files, and only those of these names."""
    wanted, part = set(names), into / os.urandom(8).hex()
    try:
        with tarfile.open(fileobj=stream, mode="r|", bufsize=_BLOCK_BYTES) as archive:
            for member in archive:
                if member.name in wanted and member.isfile() and (content := archive.extractfile(member)):
                    with part.open("wb") as file:
                        shutil.copyfileobj(content, file, _BLOCK_BYTES)
                    part.chmod(member.mode & 0o777)
                    os.utime(part, (member.mtime, member.mtime))
                    (into / member.name).parent.mkdir(parents=True, exist_ok=True)
                    part.rename(into / member.name)
                elif member.name in wanted and member.type == _TAKEN_BACK:
                    (into / member.name).unlink(missing_ok=True)
    except (OSError, tarfile.TarError) as error:
        raise RayrigError(f"the transfer has failed: {error}") from None
