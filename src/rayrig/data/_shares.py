"""Dividing work on files among tasks. A task costs more than a small file does, so it gets several."""

import itertools
from collections.abc import Callable, Sequence
from typing import TypeVar

from rayrig._base.errors import RayrigError
from rayrig.data._frames import ray_data
from rayrig.data._listing import File

T = TypeVar("T")
_OPENING = 128 << 10  # what it costs to open a file, in bytes that could be read meanwhile
_MOST_BYTES = 32 << 20
_FEW_FILES, _FEW_BYTES = 16, 8 << 20  # up to here, starting tasks would take longer than the work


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


def outcomes(examine: Callable[[File], T], files: Sequence[File]) -> list[T | RayrigError]:
    """What `examine` returns or raises for each file. Workers do it, unless there is little to read."""

    def outcome(file: File) -> T | RayrigError:
        try:
            return examine(file)
        except RayrigError as error:
            return error

    if len(files) <= _FEW_FILES and sum(file.size for file in files) <= _FEW_BYTES:
        return list(map(outcome, files))
    data = ray_data()
    import ray

    # A task that brings ray.data along gets the warm workers that the read will use. Others would import Arrow anew.
    task = ray.remote(lambda function, some, _=data: list(map(function, some)))
    shares = ray.get([task.remote(outcome, some) for some in divide(files, [file.size for file in files])])
    return [it for share in shares for it in share]


def results(examine: Callable[[File], T], files: Sequence[File]) -> list[T]:
    """As `outcomes`, but the first error is raised."""
    found = []
    for outcome in outcomes(examine, files):
        if isinstance(outcome, RayrigError):
            raise outcome
        found.append(outcome)
    return found
