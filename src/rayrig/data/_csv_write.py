"""Writing a Dataset as CSV files, with the record of their types."""

import functools
import inspect
import uuid
from collections.abc import Callable, Iterable
from typing import Any

from ray.data import Dataset
from ray.data.datasource import BlockBasedFileDatasink

from rayrig._base.errors import RayrigError, did_you_mean
from rayrig.data import _csv_exact, _folders, _frames
from rayrig.data._csv_exact import Exact
from rayrig.data._place import Place


def write(dataset: Any, place: Place, options: dict[str, Any]) -> None:
    """Write the Dataset to a folder. `options` are those of `Dataset.write_csv`."""
    known = {*inspect.signature(Dataset.write_csv).parameters, "write_options", "memory_pool"} - {"filesystem"}
    for name in options.keys() - known:
        remedy = did_you_mean(name, known) or "Describe the files with write_options=pyarrow.csv.WriteOptions(...)."
        raise RayrigError(f"write_csv has no argument {name!r}", remedy)

    def write_options() -> Any:
        return {**options, **(options.get("arrow_csv_args_fn") or dict)()}.get("write_options")

    write_all = functools.partial(_write_all, dataset, options, write_options)
    write_empty = functools.partial(_write_empty, dataset, options, write_options)
    _folders.write(_folders.Format(write_all, write_empty, "csv"), place, options.get("mode", "append"))


def _write_all(dataset: Any, options: dict[str, Any], write_options: Callable[[], Any], folder: Place) -> None:
    _csv_exact.storable(_frames.known_schema(dataset, may_run=False))  # before the work, where that is possible
    sink = _Sink(
        folder,
        write_options,
        open_stream_args=options.get("arrow_open_stream_args"),
        filename_provider=options.get("filename_provider"),
        min_rows_per_file=options.get("min_rows_per_file") or options.get("num_rows_per_file"),
    )
    with _frames.plain_errors():
        dataset.write_datasink(sink, **{it: options[it] for it in ("ray_remote_args", "concurrency") if it in options})


def _write_empty(dataset: Any, options: dict[str, Any], write_options: Callable[[], Any], file: Place) -> None:
    folder = file.at(file.path.rpartition("/")[0])
    folder.filesystem().create_dir(folder.path)
    with file.filesystem().open_output_stream(file.path, **options.get("arrow_open_stream_args") or {}) as stream:
        exact = _csv_exact.write(_frames.known_schema(dataset).empty_table(), stream, write_options())
    _csv_exact.save(folder, uuid.uuid4().hex, {file.path: exact}, _compression(options.get("arrow_open_stream_args")))


def _compression(open_stream_args: dict[str, Any] | None) -> str | None:
    """The codec, which a file named .csv does not show."""
    named = (open_stream_args or {}).get("compression")
    return None if named == "detect" else named


class _Sink(BlockBasedFileDatasink):
    """Ray names and opens the files. Each task returns what it takes to read its file back."""

    def __init__(self, folder: Place, write_options: Callable[[], Any], **options: Any) -> None:
        self._folder, self._write_options, self._tag = folder, write_options, uuid.uuid4().hex
        self._path, self._written = "", dict[str, Exact]()
        super().__init__(
            folder.path, filesystem=folder.filesystem(), file_format="csv", dataset_uuid=self._tag[:8], **options
        )

    def get_name(self) -> str:
        return "CSV"

    def write(self, blocks: Iterable[Any], ctx: Any) -> dict[str, Exact]:
        self._written = {}
        super().write(blocks, ctx)
        return self._written

    def open_output_stream(self, path: str) -> Any:
        self._path = path
        return super().open_output_stream(path)

    def write_block_to_file(self, block: Any, file: Any) -> None:
        self._written[self._path] = _csv_exact.write(block.to_arrow(), file, self._write_options())

    def on_write_complete(self, write_result: Any) -> None:
        written = [item for each in write_result.write_returns for item in each.items()]
        if len(files := dict(written)) < len(written):
            raise RayrigError("the filename_provider gave two blocks the same name", "Put the task's index in it.")
        if files:
            with self._folder.explaining("write to"):
                _csv_exact.save(self._folder, self._tag, files, _compression(self.open_stream_args))
