"""Results travel as a tar stream. They are new files, which rsync could send no quicker."""

import os
import shutil
import tarfile
from collections.abc import Iterable
from pathlib import Path
from typing import IO

from rayrig._base.errors import RayrigError


def pack(folder: Path, names: Iterable[str], stream: IO[bytes]) -> None:
    """A file that has gone since it was listed is left out, and the other end misses it."""
    with tarfile.open(fileobj=stream, mode="w|") as archive:
        for name in names:
            try:
                file = (folder / name).open("rb")
            except OSError:
                continue
            with file:
                member, entry = tarfile.TarInfo(name), os.fstat(file.fileno())
                member.size, member.mode, member.mtime = entry.st_size, entry.st_mode & 0o777, entry.st_mtime
                archive.addfile(member, file)


def unpack(stream: IO[bytes], names: Iterable[str], into: Path) -> None:
    """Only whole files, and only those of these names."""
    wanted, part = set(names), into / os.urandom(8).hex()
    try:
        with tarfile.open(fileobj=stream, mode="r|") as archive:
            for member in archive:
                if member.name in wanted and member.isfile() and (content := archive.extractfile(member)):
                    with part.open("wb") as file:
                        shutil.copyfileobj(content, file)
                    part.chmod(member.mode & 0o777)
                    os.utime(part, (member.mtime, member.mtime))
                    (into / member.name).parent.mkdir(parents=True, exist_ok=True)
                    part.rename(into / member.name)
    except (OSError, tarfile.TarError) as error:
        raise RayrigError(f"the transfer has failed: {error}") from None
