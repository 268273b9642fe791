"""Binding a worker to the cores near its GPUs."""

import contextlib
import os
from collections.abc import Sequence


def bind(cores: Sequence[int]) -> None:
    if not cores:
        return
    for thread in os.listdir("/proc/self/task"):  # affinity belongs to a thread, and Ray has started many
        with contextlib.suppress(OSError):
            os.sched_setaffinity(int(thread), cores)
