"""Writing a Dataset as CSV files, with the record of their types."""

import inspect
import uuid
from collections.abc import Callable, Iterable
from typing import Any

from ray.data import Dataset
from ray.data.datasource import BlockBasedFileDatasink

from rayrig._base.errors import RayrigError, did_you_mean
from rayrig.data import _csv_exact, _folders, _frames
from rayrig.data._csv_exact import Exact
from rayrig.data._place import Place, parents


def write(dataset: Any, place: Place, options: dict[str, Any]) -> None:
    """Write the Dataset to a folder. `options` are those of `Dataset.write_csv`."""
    known = {*inspect.signature(Dataset.write_csv).parameters, "write_options", "memory_pool"} - {"filesystem"}
    for name in options.keys() - known:
        remedy = did_you_mean(name, known) or "Describe the files with write_options=pyarrow.csv.WriteOptions(...)."
        raise RayrigError(f"write_csv has no argument {name!r}", remedy)

    def write_options() -> Any:
        return {**options, **(options.get("arrow_csv_args_fn") or dict)()}.get("write_options")

    stream_args = options.get("arrow_open_stream_args") or {}

    def write_all(folder: Place) -> None:
        _csv_exact.storable(_frames.known_schema(dataset, may_run=False))  # before the work, where that is possible
        sink = _Sink(
            folder,
            write_options,
            open_stream_args=stream_args,
            filename_provider=options.get("filename_provider"),
            min_rows_per_file=options.get("min_rows_per_file") or options.get("num_rows_per_file"),
        )
        for_tasks = {name: options[name] for name in ("ray_remote_args", "concurrency") if name in options}
        with _frames.plain_errors():
            dataset.write_datasink(sink, **for_tasks)

    def write_empty(file: Place) -> None:
        with file.filesystem().open_output_stream(file.path, **stream_args) as stream:
            exact = _csv_exact.write(_frames.known_schema(dataset).empty_table(), stream, write_options())
        _csv_exact.save(file.at(next(parents(file.path))), uuid.uuid4().hex, {file.path: exact}, stream_args)

    _folders.write(_folders.Format(write_all, write_empty, "csv"), place, options.get("mode", "append"))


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
                _csv_exact.save(self._folder, self._tag, files, self.open_stream_args)
