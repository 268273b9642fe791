"""Spark 2 and old Hive count the days before 15 October 1582 by the Julian calendar, so Arrow gives other dates."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rayrig._base.errors import RayrigError
from rayrig.data._listing import File
from rayrig.data._place import Place

_FIRST_GREGORIAN_DAY = -141427  # from 1970


def doubtful_columns(metadata: Any) -> list[str]:
    """The paths of the file's columns that may hold a Julian date, to judge by its footer."""
    said = metadata.metadata or {}
    spark = said.get(b"org.apache.spark.version", b"2" if b"org.apache.spark.sql.parquet.row.metadata" in said else b"")
    is_hives = b"writer.date.proleptic" in said or " hive_schema {" in str(metadata.schema)
    everywhere = spark.split(b".")[0] == b"2" or b"org.apache.spark.legacyDateTime" in said
    everywhere = everywhere or (is_hives and said.get(b"writer.date.proleptic") != b"true")
    in_int96 = everywhere or spark.startswith(b"3.0.") or b"org.apache.spark.legacyINT96" in said
    return [
        column.path
        for position, column in enumerate(metadata.schema if in_int96 else ())
        if column.physical_type == "INT96"
        or (everywhere and column.logical_type.type in ("DATE", "TIMESTAMP") and _may_be_negative(metadata, position))
    ]


def check(place: Place, columns: dict[str, list[str]], file: File) -> None:
    """Refuse the file if one of its doubtful columns holds such a date."""
    path = file.path
    with place.at(path).explaining("read", pa.ArrowException), place.filesystem().open_input_file(path) as it:
        for batch in pq.ParquetFile(it, coerce_int96_timestamp_unit="us").iter_batches(columns=columns[path]):
            for name in batch.column_names:
                for values in times_in(batch[name]):
                    if (pc.min(values.cast(pa.date32()).cast(pa.int32())).as_py() or 0) < _FIRST_GREGORIAN_DAY:
                        raise RayrigError(
                            f"the column {name!r} of {place.at(path)} holds a date before 1582 in the Julian calendar",
                            "Leave the column out with columns=, or have Spark 3 write the file again.",
                        )


def times_in(values: pa.Array) -> Iterator[pa.Array]:
    """The arrays of dates and timestamps at any depth of a column."""
    if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
        yield values
    elif pa.types.is_struct(values.type):
        for child in values.flatten():
            yield from times_in(child)
    elif pa.types.is_nested(values.type):
        yield from times_in(values.values)


def _may_be_negative(metadata: Any, position: int) -> bool:
    found = (metadata.row_group(group).column(position).statistics for group in range(metadata.num_row_groups))
    return any(it is None or not it.has_min_max or it.min_raw < 0 for it in found)
