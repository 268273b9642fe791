"""Going through one CSV file that has no record of its types, to learn how to read it."""

import functools
import io
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from rayrig._base.errors import RayrigError
from rayrig.data import _csv_layout, _csv_values
from rayrig.data._csv_layout import Opener
from rayrig.data._csv_rows import PARSE, READ, Layout
from rayrig.data._csv_values import FLOAT, TEXT, Findings
from rayrig.data._listing import File
from rayrig.data._place import Place

ABOUT_CELLS = ("read_options", "parse_options", "convert_options")
CONVERT = "convert_options=pyarrow.csv.ConvertOptions"
_HELD_BYTES = 32 << 20  # a file up to this size is fetched once for all looks at it
_CODECS = {".gz": "gzip", ".bz2": "bz2", ".lz4": "lz4", ".zst": "zstd"}
# Ray Data's own files say more than most: text is quoted, and an empty cell or line is null.
_NAMED_BY_RAY = re.compile(r".*[0-9a-f]{32}(_\d{6}){1,2}\.csv", re.S)
_AS_RAY_WRITES = {
    "parse_options": csv.ParseOptions(ignore_empty_lines=False),
    "convert_options": csv.ConvertOptions(null_values=[""], strings_can_be_null=True, quoted_strings_can_be_null=False),
}
_QUOTED_HEADER = re.compile(rb'(?:"[^"]*")+(?:,(?:"[^"]*")+)*\n')
_LONGEST_HEADER = 2 << 20


@dataclass(frozen=True)
class Examined:
    layout: Layout
    columns: dict[str, Findings]
    has_rows: bool
    decimal_mark: str
    notes: list[str]
    convert_options: Any

    def parser(self, kinds: dict[str, pa.DataType]) -> Callable[[Any], Iterator[pa.Table]]:
        """A function that reads the file into these types. It is sent to a worker, so it leaves the findings here."""
        mark, convert = self.decimal_mark, self.convert_options
        left_to_arrow = {
            name: kinds[name]
            for name, column in self.columns.items()
            if name in kinds and column.is_bare and _csv_values.is_parsed_alike(kinds[name], mark, convert)
        }
        return functools.partial(_typed_tables, self.layout, mark, convert, kinds, left_to_arrow)


def _typed_tables(
    layout: Layout, mark: str, convert: Any, kinds: dict[str, Any], left_to_arrow: dict[str, Any], stream: Any
) -> Iterator[pa.Table]:
    def typed(cells: Any, kind: pa.DataType | None) -> Any:
        if kind is not None and cells.type == TEXT and layout.is_padded:
            cells = pc.replace_substring_regex(cells, "^ ", "", max_replacements=1)
        return cells if kind is None or kind == cells.type else _csv_values.converted(cells, kind, mark, convert)

    for table in layout.tables(stream, convert, left_to_arrow):
        yield pa.table([typed(table[name], kinds.get(name)) for name in table.column_names], table.column_names)


def examine(place: Place, options: dict[str, Any], file: File) -> Examined | None:
    """Find the file's layout and what its columns hold, or None if it is blank."""
    place, notes = place.at(file.path), list[str]()
    with place.explaining("read", pa.ArrowException):
        open_file = _opener(place, file.size, options["arrow_open_stream_args"] or {})
        is_rays = not any(options[name] for name in ABOUT_CELLS) and _is_written_by_ray(file.path, open_file)
        options = options | _AS_RAY_WRITES if is_rays else options
        if (layout := _csv_layout.find(open_file, str(place), options, notes)) is None:
            return None
        convert = options["convert_options"] or csv.ConvertOptions()
        commas = layout.parse_options.delimiter == ";" or convert.decimal_point == ","
        columns = {name: Findings.of_unknown(may_have_commas=commas) for name in layout.names if not name.isspace()}
        wanted = set(convert.include_columns or columns) & set(columns) - set(convert.column_types)
        has_rows, filled = False, set[str]()
        try:
            for table in layout.tables(open_file(), convert, None):
                has_rows = True
                filled |= {name for name in columns if is_rays and table[name].null_count < len(table)}
                for name in wanted:
                    columns[name].add(table[name], convert)
        except (pa.ArrowInvalid, RayrigError):
            _csv_layout.check(layout, open_file)
            raise
        if filled:
            columns |= {name: Findings.of_text() for name in _quoted(layout, open_file, filled)}
    if layout.blank_at_end:  # a row of nulls is written just so
        notes.append(
            f"passed over each row with no value at the end of {place}: {layout.blank_at_end} in all. "
            f"To keep them, pass {PARSE}(ignore_empty_lines=False)."
        )
    if not options["read_options"] and not is_rays:
        _check_header(place, columns, notes)
    return Examined(
        layout, columns, has_rows, _decimal_mark(layout, columns, options["convert_options"]), notes, convert
    )


def _opener(place: Place, size: int, arguments: dict[str, Any]) -> Opener:
    """Gives the bytes that Ray Data will. It leaves Snappy to python-snappy, since Arrow cannot stream that."""
    compression = arguments.get("compression") or ("snappy" if place.path.endswith(".snappy") else "detect")
    open_file = functools.partial(place.filesystem().open_input_stream, place.path, **arguments)
    if compression != "snappy" and size > _HELD_BYTES:
        return functools.partial(open_file, compression=compression)
    if compression != "snappy":
        with open_file(compression=None) as stream:
            held = pa.py_buffer(stream.read())
        codec = _CODECS.get(os.path.splitext(place.path)[1]) if compression == "detect" else compression
        return functools.partial(pa.input_stream, held, compression=codec)
    try:
        snappy = import_module("snappy")
    except ImportError:
        raise RayrigError(f"{place} is compressed with Snappy", "Install python-snappy.") from None
    with place.explaining("decompress", Exception), open_file(compression=None) as stream:  # its errors share no base
        snappy.stream_decompress(stream, content := io.BytesIO())
    return functools.partial(pa.BufferReader, content.getvalue())


def _is_written_by_ray(path: str, open_file: Opener) -> bool:
    """Whether Ray Data wrote the file, with its default options."""
    if not _NAMED_BY_RAY.fullmatch(path):
        return False
    with open_file() as stream:
        return bool(_QUOTED_HEADER.match(stream.read(_LONGEST_HEADER)))


def _quoted(layout: Layout, open_file: Opener, names: set[str]) -> list[str]:
    """Those of these columns whose first value is quoted."""
    first: dict[str, str] = {}
    with layout.text(open_file(), layout.skipped_lines) as text:
        # Tripled, the quotes around a cell stay in it.
        rows = layout.rows((line.replace('"', '"""') for line in text), layout.skipped_lines)
        while not first.keys() >= names and (row := next(rows, None)):
            first = {name: cell for name, cell in zip(layout.names, row.cells, strict=False) if cell} | first
    return [name for name in names if first.get(name, "").startswith('"')]


def _check_header(place: Place, columns: dict[str, Findings], notes: list[str]) -> None:
    """Numbers name the columns of a pivot table, and pandas counts from 0. But a row of other numbers is data."""
    remedy = f"If it is data, pass {READ}(autogenerate_column_names=True)."
    numbers = [name for name, it in columns.items() if FLOAT in it.kinds["."] and _csv_values.is_number(name)]
    if numbers == [str(position) for position in range(max(len(columns), 2))]:
        return
    if len(numbers) == len(columns):
        raise RayrigError(f"the first row of {place} holds only numbers", f"{remedy} If not, pass ReadOptions().")
    for name in [name for name in numbers if columns[name].values][:1]:
        notes.append(f"the first row of {place} was taken for its header, though it holds the number {name}. {remedy}")


def _decimal_mark(layout: Layout, columns: dict[str, Findings], convert_options: Any) -> str:
    """Only between semicolons is 1,5 taken for a number unasked. Elsewhere it may as well be a list."""
    given = convert_options.decimal_point if convert_options else None
    if given == "," or layout.parse_options.delimiter != ";":
        return given or "."
    marks = {mark for it in columns.values() for mark in it.marks if FLOAT in it.kinds[mark]}
    if len(marks) == 1:
        return marks.pop()
    for name, column in columns.items():
        if column.two_way_value and not given and any(FLOAT in kinds for kinds in column.kinds.values()):
            raise RayrigError(
                f"{layout.name}: the mark in {column.two_way_value!r}, in the column {name!r}, "
                "may stand before decimals or between thousands",
                f'Name the decimal mark, with {CONVERT}(decimal_point=",") or (decimal_point=".").',
            )
    return "."
