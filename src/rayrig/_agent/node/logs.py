"""Gathering the logs of all nodes in one place."""

import asyncio
from collections.abc import Iterator
from pathlib import Path

from rayrig._base.host import files
from rayrig._base.host.files import file_name
from rayrig._base.host.threads import in_thread
from rayrig._base.text import storable
from rayrig._base.units import MIB
from rayrig._ray.hooks.this_node import log_folder
from rayrig._run import records
from rayrig._transport.tcp.messages import LogFile

_MOST_PER_FILE = 4 * MIB
_MOST_IN_ALL = 512 * MIB


def budget(nodes: int) -> int:
    """Bytes for each node."""
    return max(MIB, _MOST_IN_ALL // max(nodes, 4))


def collect(scratch: Path, most_bytes: int) -> Iterator[LogFile]:
    """The end of each log. The daemons' come first, in case there is no room for all the workers'."""
    paths = [*scratch.glob("*.log"), *Path(log_folder(scratch)).glob("*")]
    for path in sorted(paths, key=lambda path: "worker" in path.name):
        if data := files.tail(path, min(_MOST_PER_FILE, most_bytes // 4)):
            most_bytes -= len(data)
            yield LogFile(path.name, data)


class LogFolder:
    """The folder that takes the nodes' logs. One thread at a time writes to it, since it may be slow."""

    def __init__(self, cluster: str, path: str | None = None) -> None:
        self._cluster, self._named = cluster, path
        self._turn = asyncio.Lock()
        self.attempt: int | None = None  # where there may be several
        self.kept: str | None = None  # its path, once it has files
        self._problem: OSError | None = None

    async def write(self, node: str, file: LogFile) -> None:
        async with self._turn:
            await in_thread(self._write, node, file)

    async def write_own(self, node: str, scratch: Path, most_bytes: int) -> None:
        for file in collect(scratch, most_bytes):
            await self.write(node, file)

    def summary(self, host: str) -> str | None:
        if self._problem:
            return f"warning: cannot keep logs in {self._problem.filename}: {self._problem.strerror}"
        return self.kept and f"logs are in {self.kept} on {host}"

    def _write(self, node: str, file: LogFile) -> None:
        path = Path(self._named or records.folder_of(self._cluster) / "logs")
        try:
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
            folder = path / (f"attempt-{self.attempt}" if self.attempt else "") / file_name(node)
            for made in (folder.parent, folder):
                made.mkdir(mode=0o700, exist_ok=True)
            (folder / file_name(file.name)).write_bytes(file.data)
            self.kept = storable(str(path))
        except OSError as error:
            self._problem = OSError(error.errno, error.strerror, str(path))
