"""CSV that reads back equal. The files are ordinary, and a record beside them holds what CSV cannot say: the types.

A file is written in pieces of whole rows, and each piece is parsed again and compared before it is stored. It is read
in the same pieces, since Arrow's streaming reader limits a row's length and can drop the \\n of a quoted \\r\\n.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from rayrig._base.errors import RayrigError
from rayrig.data import _records
from rayrig.data._listing import Listing
from rayrig.data._place import Place, for_all

_RECORD_ENDING = ".csv-types.json"
_PIECE_BYTES = 16 << 20
_TEXT = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


class Dialect(msgspec.Struct, frozen=True):
    delimiter: str
    null: str
    null_is_quoted: bool


class Written(msgspec.Struct, frozen=True):
    """One file, as its record describes it."""

    size: int
    schema: int  # a position among the record's schemas
    dialect: Dialect
    header: int  # in bytes, like each piece
    pieces: list[int]


class _Types(_records.Record, frozen=True):
    compression: str | None  # where the writer named one
    schemas: list[bytes]  # in Arrow's IPC format
    files: dict[str, Written]


@dataclass(frozen=True)
class Exact:
    """All that it takes to read one file back."""

    schema: pa.Schema
    dialect: Dialect
    header: int
    pieces: list[int]
    compression: str | None = None

    def tables(self, stream: Any, column_types: Mapping[str, pa.DataType]) -> Iterator[pa.Table]:
        """Parse the file. `column_types` replace the types that were written."""
        schema = pa.schema([(it.name, column_types.get(it.name, it.type)) for it in self.schema])
        if self.compression and not isinstance(stream, pa.CompressedInputStream):
            stream = pa.CompressedInputStream(stream, self.compression)
        stream.read(self.header)
        for size in self.pieces:
            if len(text := stream.read(size)) != size:
                raise pa.ArrowInvalid("it is shorter than when it was written")
            yield _parsed(text, schema, self.dialect)
        if stream.read(1):
            raise pa.ArrowInvalid("it is longer than when it was written")


def write(table: pa.Table, stream: Any, write_options: Any) -> Exact:
    """Write the table as one file, or refuse a column that would not come back equal."""
    options = write_options or csv.WriteOptions()
    schema = storable(table.schema)
    table = pa.table(table.columns, schema)  # which casts
    dialect = Dialect(options.delimiter, getattr(options, "null_string", ""), _needs_quoted_nulls(table, options))
    try:
        header = _text(schema.empty_table(), options, header=options.include_header)
    except pa.ArrowException as error:
        raise RayrigError(f"the columns' names cannot be written with these write_options: {error}") from None
    if not header and not len(table):
        header = b"\n"  # readers pass over a file of no bytes
    stream.write(header)
    step, pieces = max(1, len(table) * _PIECE_BYTES // max(table.nbytes, 1)), []
    for start in range(0, len(table), step):
        stream.write(piece := _piece(table[start : start + step], options, dialect))
        pieces.append(len(piece))
    return Exact(schema, dialect, len(header), pieces)


def storable(schema: pa.Schema) -> pa.Schema:
    """The types that these columns come back with: their own, but categories become their values."""
    if len(set(schema.names)) < len(schema):
        raise RayrigError(f"the data has two columns named {max(schema.names, key=schema.names.count)!r}")
    return pa.schema([(field.name, _storable(field.name, field.type)) for field in schema])


def save(folder: Place, tag: str, files: Mapping[str, Exact], stream_args: Mapping[str, Any] | None = None) -> None:
    """Record these files of the folder, which are given by their paths and were opened with `stream_args`."""
    named = (stream_args or {}).get("compression")  # which a file named .csv does not show
    compression = None if named == "detect" else named
    schemas = {it: position for position, it in enumerate(dict.fromkeys(file.schema for file in files.values()))}
    sizes = for_all(lambda path: folder.filesystem().get_file_info(path).size, files)
    described = {
        path.removeprefix(f"{folder.path}/"): Written(size, schemas[it.schema], it.dialect, it.header, it.pieces)
        for (path, it), size in zip(files.items(), sizes, strict=True)
    }
    record = _Types(compression=compression, schemas=[it.serialize().to_pybytes() for it in schemas], files=described)
    _records.save(folder.at(f"{_records.folder_of(folder.path)}/{tag}{_RECORD_ENDING}"), record)


def recorded(place: Place, listing: Listing) -> dict[str, Exact]:
    """Find the listed files that we wrote, by their paths. One whose size has changed is no longer ours."""
    paths = [path for path in listing.records if path.endswith(_RECORD_ENDING)]
    sizes, found = {file.path: file.size for file in listing.files}, {}
    for path, record in zip(paths, for_all(lambda it: _records.load(place.at(it), _Types), paths), strict=True):
        if record is None:
            raise RayrigError(f"{place} was overwritten while it was listed", "Read it again.")
        folder = path.rpartition(f"/{_records.FOLDER}/")[0]
        try:
            schemas = [pa.ipc.read_schema(pa.py_buffer(it)) for it in record.schemas]
            for name, it in record.files.items():
                if sizes.get(f"{folder}/{name}") == it.size:
                    exact = Exact(schemas[it.schema], it.dialect, it.header, it.pieces, record.compression)
                    found[f"{folder}/{name}"] = exact
        except (pa.ArrowException, OSError, IndexError) as error:
            raise _records.damaged(place.at(path), str(error)) from None
    return found


def _storable(name: str, kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        return _storable(name, kind.value_type)
    if pa.types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType):
        raise _refusal(f"the column {name!r}, which is a {kind}")
    return {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}.get(kind, kind)


def _carrier(kind: pa.DataType) -> pa.DataType:
    """A type that Arrow's CSV code knows, and that holds each value of this one."""
    if pa.types.is_float16(kind):
        return pa.float32()
    if pa.types.is_decimal(kind):
        return pa.decimal128(kind.precision, kind.scale) if kind.precision <= 38 else pa.string()
    return pa.int64() if pa.types.is_duration(kind) else kind


def _needs_quoted_nulls(table: pa.Table, options: Any) -> bool:
    """Whether to write null as "". Alone in its row it would be a blank line, which pandas and Spark skip."""
    if table.num_columns != 1 or getattr(options, "null_string", "") or options.quoting_style == "none":
        return False
    column = table.column(0)
    has_empty_text = column.type in _TEXT and pc.min(pc.binary_length(column)).as_py() == 0
    return column.null_count > 0 and not has_empty_text


def _piece(table: pa.Table, options: Any, dialect: Dialect) -> bytes:
    if (text := _verified(table, options, dialect)) is not None:
        return text
    for name in table.column_names:
        column = table.select([name])
        if _verified(column, options, dialect) is None:
            while len(column) > 1:
                half = column[: len(column) // 2]
                column = half if _verified(half, options, dialect) is None else column[len(half) :]
            raise _refusal(f"{_shown(column[0][0])} ({column[0].type}) in the column {name!r}")
    raise _refusal("these rows with these write_options")


def _verified(table: pa.Table, options: Any, dialect: Dialect) -> bytes | None:
    """The rows as text, if that gives the same rows back."""
    for in_utc in (False, True):  # Arrow cuts the seconds off an offset, which local times had until 1972
        try:
            columns = [_as_written(column, dialect, in_utc) for column in table.columns]
            text = _text(pa.table(columns, table.column_names), options, header=False)
            if all(map(_are_equal, _parsed(text, table.schema, dialect).columns, table.columns)):
                return text
        except pa.ArrowException:
            continue
    return None


def _as_written(column: Any, dialect: Dialect, in_utc: bool) -> Any:
    kind = column.type
    is_zoned = pa.types.is_timestamp(kind) and kind.tz
    column = column.cast(pa.timestamp(kind.unit, "UTC") if in_utc and is_zoned else _carrier(kind))
    return column.cast(pa.large_string()).fill_null("") if dialect.null_is_quoted else column


def _text(table: pa.Table, options: Any, *, header: bool) -> bytes:
    # WriteOptions cannot be copied, and newer releases of Arrow have more of them.
    names = ("delimiter", "quoting_style", "quoting_header", "null_string", "eol")
    settings = {name: getattr(options, name) for name in names if hasattr(options, name)}
    csv.write_csv(table, sink := pa.BufferOutputStream(), csv.WriteOptions(include_header=header, **settings))
    return bytes(sink.getvalue().to_pybytes())


def _parsed(text: bytes, schema: pa.Schema, dialect: Dialect) -> pa.Table:
    names = [str(position) for position in range(len(schema))]
    table = csv.read_csv(
        pa.BufferReader(text),
        csv.ReadOptions(column_names=names, block_size=min(len(text) + 1, 2**31 - 1), use_threads=False),
        csv.ParseOptions(delimiter=dialect.delimiter, newlines_in_values=True, ignore_empty_lines=False),
        csv.ConvertOptions(
            column_types=dict(zip(names, map(_carrier, schema.types), strict=True)),
            null_values=[dialect.null],
            strings_can_be_null=True,
            quoted_strings_can_be_null=dialect.null_is_quoted,
        ),
    )
    return pa.table(table.columns, schema)


def _are_equal(one: Any, other: Any) -> bool:
    if not pa.types.is_floating(one.type):
        return bool(one.equals(other))
    one, other = one.cast(pa.float64()), other.cast(pa.float64())
    is_nan = pc.is_nan(one)
    return bool(is_nan.equals(pc.is_nan(other)) and pc.if_else(is_nan, 0.0, one).equals(pc.if_else(is_nan, 0.0, other)))


def _shown(value: pa.Scalar) -> str:
    # Python's dates end before Arrow's do.
    return (
        f"the value {value.value}" if pa.types.is_temporal(value.type) and value.is_valid else repr(value.as_py())[:80]
    )


def _refusal(what: str) -> RayrigError:
    return RayrigError(f"CSV cannot hold {what}", "Nothing was written. Use write_parquet, or turn it into text first.")
