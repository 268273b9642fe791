"""Keeping a job inside a memory limit that Ray's own monitor cannot see, as that monitor would: by killing a worker."""

import contextlib
import os
import time
from pathlib import Path
from typing import Any

import psutil

from rayrig._base.host import limits
from rayrig._base.model.node import MemoryLimit
from rayrig._base.units import format_size
from rayrig._ray.hooks import evictions
from rayrig._ray.hooks.this_node import NAMESPACE

_SHORTEST_PAUSE = 0.1
_LONGEST_PAUSE = 1.0


def guard(limit: MemoryLimit, workers: Path, gcs_client: Any) -> None:
    """For ever."""
    most = limit.size * float(os.environ.get("RAY_memory_usage_threshold", 0.95))  # noqa: SIM112 - Ray's spelling
    before = limit.size
    while True:
        if not limit.is_enforced and psutil.virtual_memory().percent < 100 * most / limit.size:
            time.sleep(_SHORTEST_PAUSE * 2.5)
            continue
        started, used = time.monotonic(), _used(limit)
        # What grows fast would be over the limit by the next look.
        if used + min(max(0, used - before), limit.size / 10) > most:
            _evict(workers, used, limit, gcs_client)
        before = used
        is_near = used > limit.size / 2
        time.sleep(min(max(_SHORTEST_PAUSE, (time.monotonic() - started) * (5 if is_near else 50)), _LONGEST_PAUSE))


def _used(limit: MemoryLimit) -> int:
    if limit.counted_as not in ("rss", "pss"):
        return limits.memory_in_use(Path(limit.counted_as))
    agent, parent, total = psutil.Process(limit.agent), psutil.Process(os.getppid()), 0
    below = (process for root in {agent, parent} for process in (root, *root.children(recursive=True)))
    for process in {agent.parent() or agent, *below}:
        with contextlib.suppress(psutil.Error):
            total += process.memory_info().rss if limit.counted_as == "rss" else process.memory_full_info().pss
    return total


def _evict(workers: Path, used: int, limit: MemoryLimit, gcs_client: Any) -> None:
    ours = {str(process.pid): process for process in psutil.Process().children(recursive=True)}
    sizes = {ours[pid]: _own_memory(ours[pid]) for pid in os.listdir(workers) if pid in ours}
    if not any(sizes.values()):
        return
    victim = max(sizes, key=sizes.__getitem__)
    why = (
        f"The job used {format_size(used)} of its {format_size(limit.size)} of memory on {os.uname().nodename}, so "
        f"rayrig killed its largest worker, of {format_size(sizes[victim])}. Ask for more memory, or run fewer tasks "
        "at once by giving each more CPUs."
    )
    with contextlib.suppress(psutil.Error, OSError):
        family = [victim, *victim.children(recursive=True)]
        victim.suspend()  # its owner must find the reason when it hears of the death
        try:
            if running := (workers / str(victim.pid)).read_bytes().strip():
                gcs_client.internal_kv_put(evictions.PREFIX + running, why.encode(), True, NAMESPACE, 5)
        finally:
            for process in family:
                with contextlib.suppress(psutil.Error):
                    process.kill()
        deadline = time.monotonic() + 5
        while _own_memory(victim) and time.monotonic() < deadline:
            time.sleep(0.01)
        (workers / str(victim.pid)).unlink()


def _own_memory(worker: psutil.Process) -> int:
    """With its children's, and without the object store's."""
    total = 0
    with contextlib.suppress(psutil.Error):
        for process in (worker, *worker.children(recursive=True)):
            memory = process.memory_info()
            total += memory.rss - memory.shared
    return total
