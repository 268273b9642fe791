"""Dividing files among tasks. A task costs more than a small file does, so it gets several."""

import itertools
from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")
_OPENING = 128 << 10  # what it costs to open a file, in bytes that could be read meanwhile
_MOST_BYTES = 32 << 20


def count(size: int, files: int) -> int:
    """The number of tasks for this many bytes and files: two for each CPU, or more if that makes them large."""
    import ray

    cpus = max(int(ray.cluster_resources().get("CPU", 1)), 1)
    return max(2 * cpus, -(-(size + files * _OPENING) // _MOST_BYTES))


def divide(files: Sequence[T], sizes: Sequence[int]) -> list[list[T]]:
    """Cut the files into runs of like cost, in their order."""
    costs = [size + _OPENING for size in sizes]
    share = sum(costs) / count(sum(sizes), len(files))
    starts = itertools.accumulate(costs, initial=0)
    runs = itertools.groupby(zip(files, starts, strict=False), key=lambda it: it[1] // share)
    return [[file for file, _ in run] for _, run in runs]
