"""Where no scheduler hands out GPUs, one user's runs keep out of each other's way with a lock file for each."""

import contextlib
import fcntl
import os
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from rayrig._base.host import files
from rayrig._base.model.gpu import Gpu
from rayrig._base.units import GIB
from rayrig._gpus import meters

_WORKING_PERCENT = 5


def idle_first(gpus: tuple[Gpu, ...], root: Path) -> list[Gpu]:
    """Those that nobody is using, whether through rayrig or not."""
    tenants = meters.tenants_of(gpus, root)

    def is_in_use(gpu: Gpu) -> bool:
        now = meters.meter_of(gpu, root)()
        return bool(tenants[gpu.key]) or (now.busy_percent or 0) >= _WORKING_PERCENT or (now.memory_used or 0) >= GIB

    return sorted(gpus, key=is_in_use)


class Claims:
    """They end with this process, however it ends."""

    def __init__(self, cluster: str, root: Path) -> None:
        self._cluster = cluster
        self._folder = files.private_folder(files.host_folder()) / f"gpus-{zlib.crc32(bytes(root)):x}"
        self._held: dict[str, int] = {}
        self.others: set[str] = set()  # the clusters that we have found in our way

    def __contains__(self, gpu: Gpu) -> bool:
        return gpu.key in self._held

    def take(self, gpus: Iterable[Gpu], most: int | None = None) -> list[Gpu]:
        """The first that no other run holds."""
        taken: list[Gpu] = []
        with self._turn():
            for gpu in gpus:
                if len(taken) != most and (gpu in self or self._lock(gpu)):
                    taken.append(gpu)
        return taken

    def keep_only(self, gpus: Iterable[Gpu]) -> None:
        for key in self._held.keys() - {gpu.key for gpu in gpus}:
            os.close(self._held.pop(key))

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        """Two runs that start at once must not each get half of what they need."""
        with (files.private_folder(self._folder) / "turn").open("w") as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)
            yield

    def _lock(self, gpu: Gpu) -> bool:
        handle = os.open(self._folder / gpu.key.replace("/", "_"), os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.others.add(os.read(handle, 200).decode(errors="replace").strip() or "another run")
            os.close(handle)
            return False
        with contextlib.suppress(OSError):  # on a full disk the lock still works
            os.write(handle, self._cluster.encode().ljust(200))
        self._held[gpu.key] = handle
        return True
