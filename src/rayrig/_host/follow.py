"""Showing a file as it grows."""

import contextlib
import sys
from pathlib import Path

_REMEMBERED = 8192


class Follower:
    def __init__(self, path: Path, stream: int) -> None:
        """`stream` is 1 for our stdout and 2 for our stderr."""
        self._path, self._stream, self._position = path, stream, 0
        self.seen = b""  # the end of it

    def copy_new(self) -> None:
        # Opened anew each time, which is what makes NFS show another host's writes.
        with contextlib.suppress(FileNotFoundError), self._path.open("rb") as file:
            file.seek(self._position)
            while data := file.read(1 << 16):
                self._position += len(data)
                self.seen = (self.seen + data)[-_REMEMBERED:]
                self._show(data)

    def _show(self, data: bytes) -> None:
        stream = sys.stdout if self._stream == 1 else sys.stderr
        stream.flush()
        if hasattr(stream, "buffer"):
            stream.buffer.write(data)
        else:  # a notebook's
            stream.write(data.decode(errors="replace"))
        stream.flush()
