"""The driver reads a Delta table's log, and workers read the files that it names."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.dataset
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError
from pyarrow import fs

from rayrig._base.errors import RayrigError, did_you_mean
from rayrig.data._parts import Part
from rayrig.data._place import Place


@dataclass(frozen=True)
class Scan:
    """Which files, columns and rows of a table to read."""

    files: Any  # a pyarrow dataset
    sizes: dict[str, int]  # by the files' paths
    columns: dict[str, str]  # the stored name for each name in the result
    partition_columns: list[str]
    filter: Any

    @property
    def schema(self) -> pa.Schema:
        return pa.schema([self.files.schema.field(stored).with_name(name) for name, stored in self.columns.items()])

    def fragments(self) -> list[Any]:
        """The files that may hold rows which pass the filter."""
        return list(self.files.get_fragments(self.filter))

    def of(self, fragments: list[Any]) -> "Scan":
        """The same read of only these files."""
        files = pyarrow.dataset.FileSystemDataset(
            fragments, self.files.schema, self.files.format, self.files.filesystem
        )
        return dataclasses.replace(self, files=files, sizes={it.path: self.sizes.get(it.path, 0) for it in fragments})

    def tables(self) -> Iterator[pa.Table]:
        columns = {name: pyarrow.dataset.field(stored) for name, stored in self.columns.items()}
        scanner = self.files.scanner(columns=columns, filter=self.filter, batch_readahead=2, fragment_readahead=2)
        schema = self.schema
        for batch in scanner.to_batches():
            yield pa.table(batch.columns, schema)
        yield schema.empty_table()  # so that no rows still have their columns


def open_table(place: Place, version: int | None = None) -> DeltaTable | None:
    if place.filesystem().get_file_info(f"{place.path}/_delta_log").type == fs.FileType.NotFound:
        return None
    with place.explaining("read the Delta table", DeltaError):
        reach = place.for_deltalake()
        return DeltaTable(**reach, version=version) if DeltaTable.is_deltatable(**reach) else None


def plan(place: Place, version: int | None, columns: Sequence[str] | None, filter: Any) -> tuple[pa.Schema, list[Part]]:
    """The columns, and a part for each file."""
    found = scan(place, version, columns, filter)
    return found.schema, [found.of([it]).tables for it in found.fragments()] or [found.tables]


def scan(place: Place, version: int | None, columns: Sequence[str] | None, filter: Any) -> Scan:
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
        added = pa.table(table.get_add_actions()).select(["path", "size_bytes"]).to_pylist() if files.files else []
        # Releases of deltalake differ in whether these paths are quoted.
        sizes = {path: it["size_bytes"] for it in added for path in (unquote(it["path"]), it["path"])}
        whole = Scan(files, sizes, {name: name for name in names}, table.metadata().partition_columns, filter)
        return whole.of(whole.fragments())
