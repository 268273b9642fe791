"""Reading CSV as people save it.

A file that we wrote has its types on record. Any other is examined, and each column gets a type that its values fit.
"""

import contextlib
import functools
import inspect
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from pyarrow import csv

from rayrig._base.errors import RayrigError, did_you_mean
from rayrig._base.say import warn
from rayrig.data import _csv_exact, _frames, _hive, _listing, _shares
from rayrig.data._csv_exact import Exact
from rayrig.data._csv_examination import ABOUT_CELLS, CONVERT, Examined, examine
from rayrig.data._csv_values import KINDS, TEXT
from rayrig.data._listing import File
from rayrig.data._place import Place

_FOR_ARROW = (*ABOUT_CELLS, "memory_pool")
_NAMED_AS_TABLE = re.compile(r".*\.[ct]sv(\.\w+)?", re.I | re.S)
_NAMED_AS_PROSE = re.compile(r".*/(readme|license)(\.txt)?|.*\.md", re.I | re.S)
_MOST_NOTES = 10
_TEXTS = (TEXT, pa.large_string())
_REINTERPRETING = {
    "read_options": (csv.ReadOptions, "skip_rows skip_rows_after_names column_names autogenerate_column_names"),
    "parse_options": (csv.ParseOptions, "quote_char double_quote escape_char"),
    "convert_options": (csv.ConvertOptions, "null_values true_values false_values decimal_point timestamp_parsers"),
}


@dataclass(frozen=True)
class Reader:
    """Reads one file into the columns and types of them all."""

    place: Place
    parse: Callable[[Any], Iterator[pa.Table]]
    schema: pa.Schema
    has_rows: bool

    def __call__(self, stream: Any) -> Iterator[pa.Table]:
        if not self.has_rows:
            yield self.schema.empty_table()
        with self.place.explaining("read", pa.ArrowException):
            for table in self.parse(stream):
                yield pa.table([_column(table, field) for field in self.schema], self.schema)


def _column(table: pa.Table, field: pa.Field) -> Any:
    if field.name not in table.column_names:
        return pa.nulls(len(table), field.type)
    cells = table[field.name]
    if pa.types.is_dictionary(field.type) and not pa.types.is_dictionary(cells.type):
        return cells.cast(field.type.value_type).dictionary_encode()
    return cells if cells.type == field.type else cells.cast(field.type)


def read(place: Place, options: dict[str, Any]) -> Any:
    import ray.data

    from rayrig.data import _streams

    known = [*inspect.signature(ray.data.read_csv).parameters, *_FOR_ARROW]
    for name in options.keys() - known:  # read_datasource takes any name, and ignores it
        remedy = did_you_mean(name, known) or "Describe the file with read_options, parse_options or convert_options."
        raise RayrigError(f"read_csv has no argument {name!r}", remedy)
    readers = plan(place, options)
    schema = next(iter(readers.values())).schema
    if not any(reader.has_rows for reader in readers.values()):  # a read that gives no rows would lose the columns
        return _frames.ray_data().from_arrow(schema.empty_table())
    for_ray = {name: value for name, value in options.items() if name not in _FOR_ARROW}
    for_ray.setdefault("partitioning", _hive.partitioning(list(readers), schema.names))
    return _hive.restored(_streams.dataset("CSV", place, readers, for_ray), readers, schema.names, {})


def plan(place: Place, options: dict[str, Any]) -> dict[str, Reader]:
    """Choose a reader for each file, by its path."""
    ours, others = _files(place, options)
    convert = options.get("convert_options") or csv.ConvertOptions()
    headers = {path: it.schema.names for path, it in ours.items()}
    headers |= {path: list(it.columns) for path, it in others.items()}
    found = list(dict.fromkeys(name for path in sorted(headers) for name in headers[path]))
    for name in convert.include_columns:
        if name not in found and not convert.include_missing_columns:
            raise RayrigError(f"{place} has no column {name!r}", did_you_mean(name, found))
    names = convert.include_columns or found
    notes = [note for table in others.values() for note in table.notes]
    for path, header in headers.items():
        if header and (missing := sorted(set(names).intersection(found).difference(header))):
            notes.append(f"{path} lacks the columns {missing} that other files have; they are null in its rows")
    schemas = {it.schema for it in ours.values()}
    guessed = {name: _type_of(name, others, notes) for name in names if name not in convert.column_types}
    kinds = {name: _common_type(name, schemas, kind, notes) for name, kind in guessed.items()}
    parsed_as = {name: TEXT if kinds[name] in _TEXTS else kind for name, kind in guessed.items()} | convert.column_types
    if convert.auto_dict_encode:
        kinds |= {name: pa.dictionary(pa.int32(), TEXT) for name, kind in kinds.items() if kind in _TEXTS}
    kinds |= convert.column_types
    schema = pa.schema([(name, kinds[name]) for name in names])
    for note in notes[:_MOST_NOTES]:
        warn(note)
    if len(notes) > _MOST_NOTES:
        warn(f"{len(notes) - _MOST_NOTES} more warnings about {place} are not shown")
    parsers: dict[str, Callable[[Any], Iterator[pa.Table]]]
    parsers = {path: functools.partial(it.tables, column_types=convert.column_types) for path, it in ours.items()}
    parsers |= {path: it.parser(parsed_as) for path, it in others.items()}
    filled = {path for path, it in ours.items() if it.pieces}
    filled |= {path for path, it in others.items() if it.has_rows}
    return {path: Reader(place.at(path), parsers[path], schema, path in filled) for path in sorted(parsers)}


def _files(place: Place, options: dict[str, Any]) -> tuple[dict[str, Exact], dict[str, Examined]]:
    """The files to read, by their paths: those that we wrote, and the others."""
    listing = _listing.data_files(place, options)
    ours = {path: it for path, it in _csv_exact.recorded(place, listing).items() if _agrees(options, it)}
    files = [file for file in listing.files if file.path not in ours]
    in_delta = {
        it.path: table for it in files if it.path.endswith(".parquet") and (table := listing.delta_table_of(it.path))
    }
    others = _examined(place, [file for file in files if file.path not in in_delta], options, ours)
    if not ours and not others:
        for table in in_delta.values():
            raise _listing.delta_refusal(place, table)
        raise RayrigError(f"{place} is empty, or holds no CSV file")
    _listing.pass_over("of a Delta table, which takes read_delta", list(in_delta))
    return ours, others


def _agrees(options: dict[str, Any], file: Exact) -> bool:
    """Whether the options leave the reading of cells to the record. One that asks for another reading gets it."""
    for argument, (kind, names) in _REINTERPRETING.items():
        if (given := options.get(argument)) and any(getattr(given, it) != getattr(kind(), it) for it in names.split()):
            return False
    return not options.get("parse_options") or options["parse_options"].delimiter == file.dialect.delimiter


def _examined(place: Place, files: list[File], options: dict[str, Any], ours: dict[str, Exact]) -> dict[str, Examined]:
    """Beside files named .csv, another counts only if it has their columns."""
    prose = [file.path for file in files if _NAMED_AS_PROSE.fullmatch(file.path) and file.path != place.path]
    files = [file for file in files if file.path not in prose]
    used = {name: options.get(name) for name in (*ABOUT_CELLS, "arrow_open_stream_args")}
    examined = _shares.outcomes(functools.partial(examine, place, used), files)
    outcomes = {file.path: outcome for file, outcome in zip(files, examined, strict=True)}
    blank = [path for path, outcome in outcomes.items() if outcome is None]
    outcomes = {path: outcome for path, outcome in outcomes.items() if outcome is not None}
    sure = {path for path in outcomes if _NAMED_AS_TABLE.fullmatch(path)} or (set() if ours else set(outcomes))
    tables = {path: outcome for path, outcome in outcomes.items() if isinstance(outcome, Examined)}
    headers = {frozenset(tables[path].columns) for path in sure & tables.keys()}
    headers |= {frozenset(it.schema.names) for it in ours.values()}
    for path, outcome in outcomes.items():
        if isinstance(outcome, RayrigError) and (path in sure or _starts_like(place.at(path), headers)):
            raise outcome
    tables = {path: table for path, table in tables.items() if frozenset(table.columns) in headers}
    _listing.pass_over("with nothing in it", blank)
    _listing.pass_over("that is not a table like the others", [*prose, *(it for it in outcomes if it not in tables)])
    return tables


def _starts_like(place: Place, headers: set[frozenset[str]]) -> bool:
    """Whether a file that cannot be read has one of these headers, and so holds rows that must not be left out."""
    with place.explaining("read"), place.filesystem().open_input_stream(place.path, compression=None) as stream:
        line = stream.read(1 << 16).decode("utf-8-sig", "replace").lstrip().partition("\n")[0]
    return frozenset(cell.strip(' "\r') for cell in re.split(r"[,;|\t]", line)) in headers


def _type_of(name: str, tables: dict[str, Examined], notes: list[str]) -> pa.DataType:
    columns = {path: table.columns[name] for path, table in tables.items() if name in table.columns}
    if not (values := sum(column.values for column in columns.values())):
        return TEXT if any(column.has_text for column in columns.values()) else pa.null()
    fitting = {path: column.fitting(tables[path].decimal_mark) for path, column in columns.items()}
    for kind in KINDS:
        if all(kind in kinds for kinds in fitting.values()):
            return kind
    looks_typed = 2 * sum(column.typed_looking for column in columns.values()) >= values
    if looks_typed and sum(column.codes for column in columns.values()) < values:
        path = min(columns, key=lambda path: (len(fitting[path]), not columns[path].odd_value))
        cause = f"{odd[:80]!r} in {path}" if (odd := columns[path].odd_value) else f"{path} differing from the others"
        notes.append(
            f"the column {name!r} stays text, because of {cause}. To read or accept that, pass "
            f"{CONVERT} with null_values, decimal_point, timestamp_parsers or column_types."
        )
    return TEXT


def _common_type(name: str, schemas: set[pa.Schema], guessed: pa.DataType, notes: list[str]) -> pa.DataType:
    """A type for the files that we wrote and for the others. Where none holds all their values, text does."""
    kinds = {guessed, *(schema.field(name).type for schema in schemas if name in schema.names)} - {pa.null()}
    if len(kinds) < 2:
        return next(iter(kinds), pa.null())
    if not (any(map(pa.types.is_decimal, kinds)) and any(map(pa.types.is_floating, kinds))):
        with contextlib.suppress(pa.ArrowException):
            return pa.unify_schemas([pa.schema({name: it}) for it in kinds], promote_options="permissive").types[0]
    notes.append(f"the column {name!r} is text, because its files have the types {', '.join(sorted(map(str, kinds)))}")
    return TEXT
