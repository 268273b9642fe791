"""A Dataset from functions that each read one part of it, on a worker."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pyarrow as pa
from ray.data import Datasource, ReadTask
from ray.data.block import BlockMetadata

from rayrig.data._frames import ray_data

Part = Callable[[], Iterator[pa.Table]]


def dataset(name: str, parts: Sequence[Part]) -> Any:
    # Naming the number keeps Ray from splitting each part into hundreds of small blocks.
    return ray_data().read_datasource(Parts(name, parts), override_num_blocks=len(parts))


class Parts(Datasource):
    """Runs one task for each part."""

    def __init__(self, name: str, parts: Sequence[Part]) -> None:
        super().__init__()
        self._name, self.parts = name, parts

    def get_name(self) -> str:
        return self._name

    def estimate_inmemory_data_size(self) -> None:
        return None

    def get_read_tasks(self, parallelism: int, *_: Any, **__: Any) -> list[ReadTask]:
        unknown = BlockMetadata(num_rows=None, size_bytes=None, input_files=None, exec_stats=None)
        return [ReadTask(part, unknown) for part in self.parts]
