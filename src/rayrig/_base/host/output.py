"""Passing a command's output on: writing all of it or saying why not, and reading it from a file as it grows."""

import contextlib
import os
import select
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from rayrig._base.errors import RayrigError
from rayrig._base.model.failure import CLUSTER_FAILED
from rayrig._base.say import warn

Chunk = tuple[int, bytes]  # 1 for stdout or 2 for stderr, and what was written there
CHUNK_BYTES = 1 << 16


class Outlet:
    """One of our own streams. A reader that has gone is a BrokenPipeError, and other trouble a RayrigError."""

    def __init__(self, stream: int, *, is_kept: bool = False) -> None:
        """`is_kept`: it is a file in the state folder, whose trouble must not end a job."""
        self._stream, self._is_kept, self._has_warned = stream, is_kept, False

    def write(self, data: bytes) -> None:
        try:
            self._write(data)
        except BrokenPipeError:
            raise
        except OSError as error:
            problem = f"cannot write the command's output: {error.strerror}"
            if not self._is_kept:
                raise RayrigError(problem, status=CLUSTER_FAILED) from None
            if not self._has_warned:
                warn(f"{problem}; the job goes on, and some of its output is lost")
            self._has_warned = True

    def _write(self, data: bytes) -> None:
        python = sys.stdout if self._stream == 1 else sys.stderr
        if python and not hasattr(python, "buffer"):  # a notebook's takes only text
            python.write(data.decode(errors="replace"))
        else:
            write_all(self._stream, data)


def write_all(handle: int, data: bytes) -> None:
    unsent = memoryview(data)
    while unsent:
        try:
            unsent = unsent[os.write(handle, unsent) :]
        except BlockingIOError:  # another program has made our terminal or pipe non-blocking
            select.select([], [handle], [])


class GrowingFile:
    """A file that another process appends to. It is held open, so it can be read to its end even if it is deleted."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._files: dict[int, IO[bytes]] = {}  # by inode: a scheduler may create another in the place of the first
        self._open()

    def new_data(self) -> Iterator[bytes]:
        self._open()
        for file in self._files.values():
            with contextlib.suppress(OSError):  # on NFS, a deleted file is gone for all
                while data := file.read(CHUNK_BYTES):
                    yield data

    def close(self) -> None:
        for file in self._files.values():
            file.close()

    def _open(self) -> None:
        """Opening it anew is what makes NFS show another host's writes."""
        with contextlib.suppress(OSError):
            opened = self._path.open("rb", buffering=0)
            if self._files.setdefault(os.fstat(opened.fileno()).st_ino, opened) is not opened:
                opened.close()


def our_input() -> bytes:
    """The next piece of our stdin, or none at its end. This is for a thread, since it blocks a signal there."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTIN])  # in the background, a terminal gives no input
    try:
        return os.read(0, CHUNK_BYTES)
    except OSError:
        return b""
