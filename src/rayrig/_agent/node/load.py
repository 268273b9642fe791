"""How hard this node works, beside its GPUs."""

import contextlib
import time

import psutil

from rayrig._base.host import limits, processes
from rayrig._base.units import MIB

_SAVING_RATE = MIB  # bytes a second
_COMPILING_SHARE = 0.25  # of a core


class Load:
    """The use of the cores that we may run on, and of our memory."""

    def __init__(self) -> None:
        self._cgroup, self._times = limits.inner_memory_cgroup(), self._busy_and_all()

    def read(self) -> tuple[int | None, int]:
        """The percent of the cores since the last call, and bytes."""
        before, self._times = self._times, self._busy_and_all()
        busy, whole = (now - then for now, then in zip(self._times, before, strict=True))
        host = psutil.virtual_memory()
        used = limits.memory_in_use(self._cgroup[0]) if self._cgroup else host.total - host.available
        return min(100, max(0, round(100 * busy / whole))) if whole > 0 else None, used

    def _busy_and_all(self) -> tuple[float, float]:
        cores = limits.allowed_cores()
        ours = [it for core, it in enumerate(psutil.cpu_times(percpu=True)) if core in cores]
        return sum(sum(it) - it.idle - getattr(it, "iowait", 0) for it in ours), sum(map(sum, ours))


class Effort:
    """Sees work that prints nothing and finishes no task: a save that is being written, and compilers that finish.

    A process that merely uses its core does not count, since a rank that waits on a GPU does that too.
    """

    def __init__(self) -> None:
        self._spent: dict[int, tuple[int, float]] = {}
        self._looked_at, self._rounds = time.monotonic(), 0

    def read(self) -> int:
        """How many calls so far have found such work."""
        before, self._spent = self._spent, {}
        for process in processes.descendants():
            with contextlib.suppress(psutil.Error):
                if process.name() not in ("raylet", "gcs_server"):  # which write logs, and reap workers
                    self._spent[process.pid] = process.io_counters().write_chars, process.cpu_times().children_user
        seconds, self._looked_at = time.monotonic() - self._looked_at, time.monotonic()
        pairs = [(now, before[pid]) for pid, now in self._spent.items() if pid in before]
        written, compiled = (sum(now[part] - then[part] for now, then in pairs) for part in (0, 1))
        self._rounds += written > _SAVING_RATE * seconds or compiled > _COMPILING_SHARE * seconds
        return self._rounds
