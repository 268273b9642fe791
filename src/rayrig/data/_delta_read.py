"""The driver reads a Delta table's log; each of its files becomes a part for a worker to read."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.dataset
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError
from pyarrow import fs

from rayrig._base.errors import RayrigError, did_you_mean
from rayrig.data._parts import Part
from rayrig.data._place import Place

_BLOCK_BYTES = 32 << 20


def open_table(place: Place, version: int | None = None) -> DeltaTable | None:
    if place.filesystem().get_file_info(f"{place.path}/_delta_log").type == fs.FileType.NotFound:
        return None
    with place.explaining("read the Delta table", DeltaError):
        reach = place.for_deltalake()
        return DeltaTable(**reach, version=version) if DeltaTable.is_deltatable(**reach) else None


def plan(place: Place, version: int | None, columns: Sequence[str] | None, filter: Any) -> tuple[pa.Schema, list[Part]]:
    if (table := open_table(place, version)) is None:
        raise RayrigError(f"{place} is not a Delta table", "For plain Parquet files, use read_parquet.")
    with place.explaining("read the Delta table", DeltaError, pa.ArrowException, TypeError):
        files = table.to_pyarrow_dataset(
            filesystem=fs.SubTreeFileSystem(place.path, place.filesystem()),
            # Delta counts in microseconds. As nanoseconds, Spark's INT96 would wrap round after 2262.
            parquet_read_options=pyarrow.dataset.ParquetReadOptions(coerce_int96_timestamp_unit="us"),
        )
        names = [columns] if isinstance(columns, str) else list(columns or files.schema.names)
        for name in set(names) - set(files.schema.names):
            raise RayrigError(f"{place} has no column {name!r}", did_you_mean(name, files.schema.names))
        wanted = list(files.get_fragments(filter))
    schema = pa.schema([files.schema.field(name) for name in names])
    parts: list[Part] = [functools.partial(_read, file, files.schema, names, filter) for file in wanted]
    return schema, parts or [lambda: iter([schema.empty_table()])]


def _read(file: Any, schema: pa.Schema, columns: list[str], filter: Any) -> Iterator[pa.Table]:
    scanner = file.scanner(schema=schema, columns=columns, filter=filter, batch_readahead=2)
    held, size = [], 0
    for batch in scanner.to_batches():
        held.append(batch)
        if (size := size + batch.nbytes) >= _BLOCK_BYTES:
            yield pa.Table.from_batches(held)
            held, size = [], 0
    yield pa.Table.from_batches(held, scanner.projected_schema)
