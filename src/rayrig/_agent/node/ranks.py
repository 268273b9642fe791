"""The ranks on this node, from the notes that `_ray/hooks/ranks.py` has them leave."""

import asyncio
import os
import time
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from rayrig._base.host import files, lineage
from rayrig._base.log import passed_over
from rayrig._base.model.ranks import Rank
from rayrig._base.model.status import GpuUse
from rayrig._base.units import MIB

_REMEMBERED_SECONDS = 60  # a rank that has gone; the head remembers a failure for longer


class RankNotes:
    """Reads the notes, and knows exactly when each process has ended, since that tells a cause from its effects."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._workers: dict[int, int] = {}  # by each rank's pid
        self._watched: set[int] = set()
        self._gone_at: dict[int, float] = {}

    def read(self) -> list[Rank]:
        """It may be called in a thread."""
        found = []
        for pid in map(int, filter(str.isdecimal, os.listdir(self._folder))):
            with passed_over(OSError, msgspec.DecodeError):
                rank = msgspec.json.decode(files.tail(path := self._folder / str(pid), MIB), type=Rank)
                if not lineage.living(pid):
                    self._gone_at.setdefault(pid, time.time())
                if pid not in self._workers:
                    self._workers[pid] = next(filter(_is_a_worker, lineage.ancestry(pid)), pid)
                found.append(replace(rank, pid=pid, worker=self._workers[pid], gone_at=self._gone_at.get(pid)))
                if time.time() - self._gone_at.get(pid, time.time()) > _REMEMBERED_SECONDS:
                    path.unlink()
                    del self._gone_at[pid], self._workers[pid]
        return found

    def watch(self, ranks: Sequence[Rank]) -> None:
        """On the event loop. A kernel before 5.3 leaves us with the time at which we notice."""
        loop = asyncio.get_running_loop()

        def note_the_end(pid: int, handle: int) -> None:
            self._gone_at[pid] = time.time()
            loop.remove_reader(handle)
            os.close(handle)

        before, self._watched = self._watched, {it.pid for it in ranks if not it.gone_at}
        for pid in self._watched - before:
            with passed_over(OSError, AttributeError):
                loop.add_reader(handle := os.pidfd_open(pid), note_the_end, pid, handle)


def joined(ranks: Sequence[Rank], gpus: Sequence[GpuUse]) -> tuple[tuple[Rank, ...], tuple[GpuUse, ...]]:
    """Each rank with the GPUs that its worker holds, and each holder with its rank, if it has just one."""
    of_worker: dict[int, int | None] = {}
    for rank in (it for it in ranks if it.is_at_work):
        of_worker[rank.worker] = None if rank.worker in of_worker else rank.rank
    held = [(holder.pid, gpu.index) for gpu in gpus for holder in gpu.holders]
    return (
        tuple(replace(rank, gpus=tuple(index for pid, index in held if pid == rank.worker)) for rank in ranks),
        tuple(replace(it, holders=tuple(replace(on, rank=of_worker.get(on.pid)) for on in it.holders)) for it in gpus),
    )


def _is_a_worker(pid: int) -> bool:
    return bool((process := lineage.living(pid)) and process.name.startswith("ray::"))
