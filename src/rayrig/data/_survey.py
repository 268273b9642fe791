"""Looking into every file before the read, so that the types suit all rows and a fault is one clear error."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from rayrig._base.errors import RayrigError
from rayrig.data import _frames, _shares
from rayrig.data._listing import File

T = TypeVar("T")
# Up to here, starting tasks would take longer than the work.
_FEW_FILES, _FEW_BYTES = 16, 8 << 20


def of_each(files: Sequence[File], examine: Callable[[File], T]) -> list[T | RayrigError]:
    """What `examine` returns or raises for each file. Workers do it, unless there is little to read."""

    def examine_all(some: Sequence[File]) -> list[T | RayrigError]:
        outcomes: list[T | RayrigError] = []
        for file in some:
            try:
                outcomes.append(examine(file))
            except RayrigError as error:
                outcomes.append(error)
        return outcomes

    if len(files) <= _FEW_FILES and sum(file.size for file in files) <= _FEW_BYTES:
        return examine_all(files)
    _frames.ray_data()
    import ray

    task = ray.remote(examine_all)
    shares = ray.get([task.remote(some) for some in _shares.divide(files, [file.size for file in files])])
    return [outcome for share in shares for outcome in share]
