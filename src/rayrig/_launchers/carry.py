"""Taking the working folder to hosts that turn out not to share it."""

import contextlib
import io
import os
import tarfile
from collections.abc import Iterator
from pathlib import Path

from rayrig._errors import RayrigError
from rayrig._model.ticket import Input, WorkingFolder
from rayrig._say import say
from rayrig._units import MIB, format_size

LARGEST_FOLDER = 500 * MIB
MOST_FILES = 100_000
_LEFT_BEHIND = {".git", ".hg", "__pycache__", "node_modules", ".cache", ".local", ".ssh", ".mypy_cache", ".tox"}
_CHUNK = 1 << 18


class Carrier:
    """While it is open, a marker file in the folder shows a host whether its folder of that name is ours."""

    def __init__(self, cluster: str) -> None:
        self._path, tag = Path.cwd(), os.urandom(4).hex()
        self._marker = self._path / f".rayrig-{tag}"
        self._copy = f"/tmp/{cluster}-{tag}"
        self._packed: bytes | None = None

    def __enter__(self) -> "Carrier":
        marker = None
        with contextlib.suppress(OSError):
            self._marker.touch(exist_ok=False)
            marker = self._marker.name
        self.folder = WorkingFolder(path=str(self._path), marker=marker, copy=self._copy)
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(OSError):
            self._marker.unlink()

    def orders(self) -> Iterator[Input]:
        if self._packed is None:
            self._packed = self._pack()
            say(f"copying {self._path} ({format_size(len(self._packed))}) to {self._copy} on hosts that lack it")
        packed = self._packed
        return (Input(packed[start : start + _CHUNK]) for start in [*range(0, len(packed), _CHUNK), len(packed)])

    def _pack(self) -> bytes:
        paths, packed = list(self._files()), io.BytesIO()
        try:
            with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1) as archive:
                for path in paths:
                    archive.add(path, str(path.relative_to(self._path)), recursive=False)
        except OSError as error:
            raise RayrigError(f"cannot copy the working folder: {error}") from None
        return packed.getvalue()

    def _files(self) -> Iterator[Path]:
        size = files = 0
        for parent, folders, names in os.walk(self._path):
            folders[:] = [name for name in folders if not _stays_behind(Path(parent, name))]
            for path in (Path(parent, name) for name in [*folders, *names] if name != self._marker.name):
                size, files = size + path.lstat().st_size, files + 1
                if size > LARGEST_FOLDER or files > MOST_FILES:
                    raise RayrigError(
                        f"the hosts do not share {self._path}, and it is too large to copy "
                        f"(over {format_size(LARGEST_FOLDER)} or {MOST_FILES} files)",
                        "Start from a smaller folder, or from a shared one.",
                    )
                yield path


def _stays_behind(folder: Path) -> bool:
    is_environment = os.path.exists(folder / "pyvenv.cfg") or os.path.exists(folder / "conda-meta")
    return folder.name in _LEFT_BEHIND or is_environment
