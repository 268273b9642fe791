"""Writing a Dataset as Parquet files. Ray Data does it, and we add what its files would not say."""

import functools
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from rayrig._base.errors import RayrigError
from rayrig.data import _folders, _frames, _hive
from rayrig.data._place import Place


def write(dataset: Any, place: Place, options: dict[str, Any]) -> None:
    """Write the Dataset to a folder. `options` are those of `Dataset.write_parquet`."""

    def write_empty(file: Place) -> None:
        schema = options.get("schema") or _frames.known_schema(dataset)
        pq.write_table(schema.empty_table(), file.path, filesystem=file.filesystem())

    kind = _folders.Format(functools.partial(_write_all, dataset, options), write_empty, "parquet")
    _folders.write(kind, place, options.get("mode", "append"))


def _write_all(dataset: Any, options: dict[str, Any], folder: Place) -> None:
    if (names := options.get("partition_cols")) and options.get("partitioning_flavor", "hive") == "hive":
        noted = functools.partial(_hive.with_types_noted, names=list(names))
        if (schema := _frames.known_schema(dataset, may_run=False)).names:
            noted(schema.empty_table())  # a wrong column shows here, and not in a task

        def note_types(block: pa.Table) -> Iterator[pa.Table]:
            yield noted(block)  # Ray keeps only the text of a plain function's error, but a generator's as it is

        dataset = dataset.map_batches(note_types, batch_format="pyarrow", batch_size=None, zero_copy_batch=True)
    # In Ray 2.48's own overwrite, each task deletes the files of the others.
    options = {**options, "mode": "append", "try_create_dir": True}
    try:
        with _frames.plain_errors():
            dataset.write_parquet(folder.path, filesystem=folder.filesystem(), **options)
    except pa.ArrowNotImplementedError as error:
        cause = str(getattr(error, "cause", error)).partition("\n")[0]  # without Ray's traceback and advice
        raise RayrigError(f"cannot write this data as Parquet: {cause}") from None
