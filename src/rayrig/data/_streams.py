"""A Dataset from files that each have a reader of their own. Ray Data opens them and adds their partitions."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import pyarrow as pa
import ray
from ray import cloudpickle
from ray.data.datasource import FileBasedDatasource

from rayrig.data import _shares
from rayrig.data._frames import ray_data
from rayrig.data._place import Place

_Readers = Mapping[str, Callable[[Any], Iterator[pa.Table]]]
_BUFFER_BYTES = 1 << 20  # Ray would allocate 32 MiB for each file
_ABOUT_FILES = ("partitioning", "partition_filter", "include_paths", "ignore_missing_paths", "shuffle", "meta_provider")


def dataset(name: str, place: Place, readers: _Readers, options: dict[str, Any]) -> Any:
    """`options` are those of Ray Data's functions that read files."""
    data, options = ray_data(), dict(options)
    options.pop("file_extensions", None)  # the listing has applied them
    about_files = {key: options.pop(key) for key in _ABOUT_FILES if key in options}
    about_files["open_stream_args"] = {
        "buffer_size": _BUFFER_BYTES,
        **(options.pop("arrow_open_stream_args", None) or {}),
    }
    source = _Streams(name, readers, filesystem=place.filesystem(), **about_files)
    if options.get("override_num_blocks") is None and "parallelism" not in options:
        # Ray would make a block of each MiB, up to 200 of them.
        options["override_num_blocks"] = _shares.count(source.estimate_inmemory_data_size() or 0, len(readers))
    return data.read_datasource(source, **options)


class _Streams(FileBasedDatasource):
    def __init__(self, name: str, readers: _Readers, **options: Any) -> None:
        super().__init__(list(readers), **options)
        # Every task carries this object, so it holds only a reference to the readers of all files.
        # They are packed one by one, since a task needs only a few.
        packed = {path: cloudpickle.dumps(reader) for path, reader in readers.items()}
        self._title, self._readers, self._fetched = name, ray.put(packed), None

    def get_name(self) -> str:
        return self._title

    def _read_stream(self, stream: Any, path: str) -> Iterator[pa.Table]:
        readers = self._fetched = self._fetched or ray.get(self._readers)
        yield from cloudpickle.loads(readers[path])(stream)
