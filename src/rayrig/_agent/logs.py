"""Gathering the logs of all nodes in one place."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

from rayrig._adapter.environment import log_folder
from rayrig._host import files
from rayrig._rendezvous.messages import LogFile
from rayrig._units import MIB

_MOST_PER_FILE = 4 * MIB
_MOST_IN_ALL = 512 * MIB


def budget(nodes: int) -> int:
    """Bytes for each node."""
    return max(MIB, _MOST_IN_ALL // max(nodes, 4))


def collect(scratch: Path, most_bytes: int) -> Iterator[LogFile]:
    """The end of each log. The daemons' come first, in case there is no room for all the workers'."""
    paths = [*scratch.glob("*.log"), *log_folder(scratch).glob("*")]
    for path in sorted(paths, key=lambda path: "worker" in path.name):
        if data := files.tail(path, min(_MOST_PER_FILE, most_bytes // 4)):
            most_bytes -= len(data)
            yield LogFile(path.name, data)


class LogFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.has_files = False
        self.problem: OSError | None = None

    def write(self, node: str, file: LogFile) -> None:
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            folder = self.path / _file_name(node)
            with contextlib.suppress(FileExistsError):
                folder.mkdir(mode=0o700)
            (folder / _file_name(file.name)).write_bytes(file.data)
            self.has_files = True
        except OSError as error:
            self.problem = error

    def summary(self, host: str) -> str | None:
        if self.problem:
            return f"warning: cannot keep logs in {self.path}: {self.problem.strerror}"
        return f"logs are in {self.path} on {host}" if self.has_files else None


def _file_name(text: str) -> str:
    return re.sub(r"[^\w.#@-]|^\.", "_", text)[:200] or "_"
