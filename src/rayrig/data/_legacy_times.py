"""Dates and timestamps in the Parquet files of Spark and Hive, which Arrow could change without a word.

INT96 holds any year to the nanosecond, but Arrow's nanoseconds end in 2262 and then wrap round. And Spark 2 and old
Hive count the days before 15 October 1582 by the Julian calendar.
"""

from collections import ChainMap
from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rayrig._base.errors import RayrigError
from rayrig.data import _shares
from rayrig.data._listing import File
from rayrig.data._place import Place

INT96_UNIT = "coerce_int96_timestamp_unit"
_FIRST_GREGORIAN_DAY = -141427  # from 1970


class Doubts(NamedTuple):
    """What a file's footer leaves open."""

    int96_columns: list[str]
    may_have_nanoseconds: bool
    maybe_julian: list[str]  # the paths of columns


def doubts(metadata: Any, schemas: dict[str, pa.Schema]) -> Doubts:
    """`schemas` are the file's, by the unit that INT96 is read in."""
    int96 = [one.name for one, other in zip(schemas["us"], schemas["ns"], strict=True) if one != other]
    said = metadata.metadata or {}
    spark = said.get(b"org.apache.spark.version", b"2" if b"org.apache.spark.sql.parquet.row.metadata" in said else b"")
    is_hives = b"writer.date.proleptic" in said or " hive_schema {" in str(metadata.schema)
    everywhere = spark.split(b".")[0] == b"2" or b"org.apache.spark.legacyDateTime" in said
    everywhere = everywhere or (is_hives and said.get(b"writer.date.proleptic") != b"true")
    in_int96 = everywhere or spark.startswith(b"3.0.") or b"org.apache.spark.legacyINT96" in said
    julian = [
        column.path
        for position, column in enumerate(metadata.schema if in_int96 else ())
        if column.physical_type == "INT96"
        or (everywhere and column.logical_type.type in ("DATE", "TIMESTAMP") and _may_be_negative(metadata, position))
    ]
    return Doubts(int96, b"org.apache.spark.version" not in said, julian)  # Spark counts in microseconds


def check_calendar(place: Place, files: dict[File, Doubts], chosen: list[str] | None) -> None:
    """Refuse a file that has a Julian date in one of the chosen columns."""
    starts = tuple(f"{name}." for name in chosen) if chosen else ""
    doubtful = {file: [path for path in it.maybe_julian if f"{path}.".startswith(starts)] for file, it in files.items()}

    def check(file: File) -> None:
        for name, values in _read(place.at(file.path), doubtful[file], "us"):
            if (pc.min(values.cast(pa.date32()).cast(pa.int32())).as_py() or 0) < _FIRST_GREGORIAN_DAY:
                raise RayrigError(
                    f"the column {name!r} of {place.at(file.path)} holds a date before 1582 in the Julian calendar",
                    "Leave the column out with columns=, or have Spark 3 write the file again.",
                )

    _shares.results(check, [file for file in files if doubtful[file]])


def int96_unit(place: Place, files: dict[File, Doubts]) -> str:
    """The unit that changes no value."""

    def misfits(file: File) -> dict[str, str]:
        """For each unit, a value that it would change."""
        found: dict[str, str] = {}
        coarse, fine = (_read(place.at(file.path), files[file].int96_columns, unit) for unit in ("us", "ns"))
        for (name, micros), (_, nanos) in zip(coarse, fine, strict=True):
            if micros.type == nanos.type:
                continue
            # Both sides wrap alike, so their difference is what lies below a microsecond.
            counted = micros.cast(pa.int64())
            is_finer = pc.not_equal(pc.multiply(counted, 1000), nanos.cast(pa.int64()))
            is_far = pc.greater_equal(pc.abs(counted), 2**63 // 1000)
            for unit, wrong in (("us", micros.filter(is_finer)), ("ns", micros.filter(is_far))):
                if len(wrong):
                    found.setdefault(unit, f"{file.path} (column {name!r}, {wrong[0].cast(pa.string())})")
        return found

    found = ChainMap[str, str]()
    for unit in ("us", "ns"):  # Spark's own files need a look only if microseconds do not do for the others
        some = [file for file, it in files.items() if it.int96_columns and it.may_have_nanoseconds == (unit == "us")]
        found.maps += _shares.results(misfits, some)
        if unit not in found:
            return unit
    raise RayrigError(
        f"no timestamp type holds both the nanoseconds in {found['us']} and the year in {found['ns']}",
        f'To drop the nanoseconds, pass dataset_kwargs={{"{INT96_UNIT}": "us"}}.',
    )


def _read(file: Place, columns: list[str], unit: str) -> Iterator[tuple[str, pa.Array]]:
    """The dates and timestamps in these columns, each array with its column's name."""
    with file.explaining("read", pa.ArrowException), file.filesystem().open_input_file(file.path) as it:
        for batch in pq.ParquetFile(it, coerce_int96_timestamp_unit=unit).iter_batches(columns=columns):
            yield from ((name, values) for name in batch.column_names for values in _times_in(batch[name]))


def _times_in(values: pa.Array) -> Iterator[pa.Array]:
    """The arrays of dates and timestamps at any depth of a column."""
    if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
        yield values
    elif pa.types.is_struct(values.type):
        for child in values.flatten():
            yield from _times_in(child)
    elif pa.types.is_nested(values.type):
        yield from _times_in(values.values)


def _may_be_negative(metadata: Any, position: int) -> bool:
    found = (metadata.row_group(group).column(position).statistics for group in range(metadata.num_row_groups))
    return any(it is None or not it.has_min_max or it.min_raw < 0 for it in found)
