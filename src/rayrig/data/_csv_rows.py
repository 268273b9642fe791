"""How one CSV file divides into rows and cells.

DuckDB's sniffer would, in silence, take rows that start with # for comments and skip those above a ragged one.
"""

import codecs
import contextlib
import copy
import csv
import io
import itertools
import json
import re
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from pyarrow import csv as arrow_csv

from rayrig._base.errors import RayrigError
from rayrig.data import _csv_plain

Opener = Callable[[], Any]  # gives the file's bytes as a new stream
_Record = tuple[int, int, list[str]]  # its first line, its last line, its cells
_SEPARATORS = ",;\t|"
_SAMPLE_ROWS = 100
_LONGEST_ROW = 16 << 20
_PARSE = "parse_options=pyarrow.csv.ParseOptions"
_READ = "read_options=pyarrow.csv.ReadOptions"


@dataclass(frozen=True)
class Layout:
    read_options: Any
    parse_options: Any
    names: list[str]
    is_padded: bool  # a space follows each separator
    regular: _csv_plain.Regular | None  # where the file can take the quick way
    blank_at_end: int = 0  # rows to leave out: a spreadsheet saves the ones that were cleared
    has_rows: bool = True

    def tables(self, stream: Any, convert_options: Any, found: dict[str, pa.DataType] | None) -> Iterator[pa.Table]:
        """Columns are text, unless `convert_options` gives their type.

        `found` is None for the examination. After it, those columns may come with the types that it has found.
        """
        if not self.has_rows:
            return
        convert = copy.copy(convert_options)
        convert.column_types = dict.fromkeys(self.names, pa.string()) | convert.column_types
        convert.include_columns = []
        if regular := self.regular:
            yield from regular.examine(stream, convert) if found is None else regular.read(stream, convert, found)
            return
        parse = copy.copy(self.parse_options)
        parse.invalid_row_handler = parse.invalid_row_handler or _skip_if_blank
        with arrow_csv.open_csv(stream, self.read_options, parse, convert) as reader:
            held = reader.schema.empty_table()
            for batch in reader:
                held = pa.Table.from_batches([*held.to_batches(), batch])
                if (ready := len(held) - self.blank_at_end) > 0:
                    yield held[:ready]
                    held = held[ready:]


def layout(open_file: Opener, name: str, options: dict[str, Any], notes: list[str], *, strict: bool) -> Layout | None:
    """Find the file's layout, or None if it is blank.

    With `strict`, all of it passes Python's parser, since Arrow's lets an open quote swallow the rest. Without, it is
    taken for regular, and this function or the layout's `tables` raises ArrowInvalid if it is not.
    """
    read = copy.copy(options.get("read_options") or arrow_csv.ReadOptions(use_threads=False, block_size=_LONGEST_ROW))
    if codecs.lookup(read.encoding).name == "utf-8":
        with open_file() as stream:
            read.encoding = json.detect_encoding(stream.read(4))  # which of the UTFs, by the mark at its start
    try:
        with _long_cells(read.block_size):
            return _Examination(open_file, name, read, options.get("parse_options"), notes, strict).layout()
    except UnicodeError as error:
        raise RayrigError(
            f"{name} is not {read.encoding.removesuffix('-sig').upper()} text{_around(error)}",
            f'Name its encoding, as in {_READ}(encoding="cp1252").',
        ) from None


class _Examination:
    def __init__(self, open_file: Opener, name: str, read: Any, parse: Any, notes: list[str], strict: bool) -> None:
        self._is_strict = strict
        self._open_file, self._name, self._read, self._notes = open_file, name, read, notes
        self._parse = copy.copy(parse or arrow_csv.ParseOptions())
        self._parse.newlines_in_values = True
        with self._lines() as lines:
            hint = re.fullmatch(r'"?sep=(.)"?\s*', next(lines, ""))  # a first line that Excel reads and writes
        read.skip_rows += bool(hint)
        if parse is None:
            self._parse.delimiter = hint[1] if hint else self._separator()

    def layout(self) -> Layout | None:
        read = self._read
        has_header = not (read.column_names or read.autogenerate_column_names)
        with contextlib.closing(self._records(self._parse.delimiter, strict=True)) as records:
            above = list[_Record]()
            for first in records:
                above.append(first)
                if not _is_blank(first[2]):
                    break
            else:
                return None
            _, header_end, cells = first
            names = [cell.strip() for cell in cells] if has_header else read.column_names
            names = names or [f"f{position}" for position in range(len(cells))]
            names = self._distinct(_with_stand_ins(names))
            is_padded = has_header and len(cells) > 1 and all(cell.startswith(" ") for cell in cells[1:])
            for_arrow = copy.copy(read)
            for_arrow.skip_rows = header_end if has_header else read.skip_rows
            for_arrow.column_names, for_arrow.autogenerate_column_names = names, False
            if read.encoding.startswith("utf-8"):
                for_arrow.encoding = "utf8"  # Arrow's own is quicker
            if not self._is_strict:
                return Layout(for_arrow, self._parse, names, is_padded, _csv_plain.Regular(for_arrow, self._parse))
            body = records if has_header else itertools.chain(above, records)
            rows, blank = self._count(itertools.islice(body, read.skip_rows_after_names, None), names, has_header)
        if blank:  # a row of nulls is written just so
            self._notes.append(
                f"passed over each row with no value at the end of {self._name}: {blank} in all. "
                f"To keep them, pass {_PARSE}(ignore_empty_lines=False)."
            )
        return Layout(for_arrow, self._parse, names, is_padded, None, blank_at_end=blank, has_rows=rows > 0)

    def _distinct(self, names: list[str]) -> list[str]:
        for name, count in Counter(filter(None, names)).items():
            if count > 1:
                raise RayrigError(
                    f"{self._name} has {count} columns named {name!r}",
                    f"Name them yourself, with {_READ}(skip_rows={self._read.skip_rows + 1}, column_names=[...]).",
                )
        return names

    def _count(self, body: Iterator[_Record], names: list[str], has_header: bool) -> tuple[int, int]:
        """The rows to read, and the blank ones after them."""
        unnamed = [position for position, name in enumerate(names) if name.isspace()]
        rows = blank = 0
        for line, _, cells in body:
            if _is_blank(cells):
                if self._parse.ignore_empty_lines:
                    blank += len(cells) == len(names)
                else:
                    rows += 1
                continue
            rows, blank = rows + blank + 1, 0
            if len(cells) != len(names):
                if self._parse.invalid_row_handler is None:
                    problem = f"has {len(cells)} cells where the table has {len(names)}"
                    raise self._misshapen(f"line {line} {problem}: {self._joined(cells)}", has_header)
            elif unnamed and any(cells[position].strip() for position in unnamed):
                raise self._misshapen(f"line {line} has a value in a column with no name: {self._joined(cells)}", True)
        return rows, blank

    def _misshapen(self, problem: str, has_header: bool) -> RayrigError:
        sample = list(self._sample(self._parse.delimiter))
        width = _usual_width(sample)
        start = next((line for line, _, cells in sample if len(cells) == width and all(cells[1:])), sample[0][0])
        if has_header and start != sample[0][0]:
            remedy = f"If the lines before line {start} are a title, pass {_READ}(skip_rows={start - 1})."
        else:
            remedy = f"Quote a cell that holds a separator, or pass {_PARSE} with delimiter or invalid_row_handler."
        return RayrigError(f"{self._name}, split at {self._parse.delimiter!r}: {problem}", remedy)

    def _separator(self) -> str:
        """The one that gives every row the same cells, or else the nearest, with which the fault is then reported."""
        even = [separator for separator in _SEPARATORS if self._splits_evenly(separator, rows=1)]
        if self._is_strict or len(even) > 1:  # or else Arrow is about to count the cells of every row
            even = [separator for separator in even if self._splits_evenly(separator, _SAMPLE_ROWS)]
        if len(even) > 1:
            doubt = f"{self._name} can be split at {even[0]!r} or at {even[1]!r}"
            remedy = f"Say which, with {_PARSE}(delimiter={even[1]!r})."
            if even[1] != "|":  # a bar mostly joins the items of one cell
                raise RayrigError(doubt, remedy)
            self._notes.append(f"{doubt}; the first was taken. {remedy}")
        if even:
            return even[0]
        widths = {separator: [len(cells) for _, _, cells in self._sample(separator)] for separator in _SEPARATORS}
        split = {separator: sum(width > 1 for width in each) for separator, each in widths.items()}
        likely = [it for it, each in widths.items() if each and (each[0] > 1 or 2 * split[it] > len(each))]
        best = max(likely, key=split.__getitem__, default=",")
        if best == "," or split[","] or widths[best][0] > 1:
            return best
        # It is one column, or a table below a title. The rows of a table are all as wide.
        if best != "|" and len(set(itertools.dropwhile(lambda width: width == 1, widths[best]))) == 1:
            return best
        self._notes.append(
            f"{self._name} was read as one column. If it has a title above its header, pass {_READ}(skip_rows=...)."
        )
        return ","

    def _splits_evenly(self, separator: str, rows: int) -> bool:
        with contextlib.closing(self._sample(separator)) as sample:
            widths = (len(cells) for _, _, cells in itertools.islice(sample, rows))
            return (first := next(widths, 0)) > 1 and all(width == first for width in widths)

    def _sample(self, separator: str) -> Generator[_Record, None, None]:
        with contextlib.closing(self._records(separator, strict=False)) as records, contextlib.suppress(RayrigError):
            yield from itertools.islice((it for it in records if not _is_blank(it[2])), _SAMPLE_ROWS)

    def _records(self, separator: str, *, strict: bool) -> Generator[_Record, None, None]:
        parse, above = self._parse, self._read.skip_rows
        with self._lines() as lines:
            reader = csv.reader(
                lines,
                delimiter=separator,
                quotechar=parse.quote_char or None,
                quoting=csv.QUOTE_MINIMAL if parse.quote_char else csv.QUOTE_NONE,
                doublequote=parse.double_quote,
                escapechar=parse.escape_char or None,
                strict=strict,
            )
            end = above
            try:
                for cells in reader:
                    start, end = end + 1, above + reader.line_num
                    yield start, end, cells
            except csv.Error as error:
                raise RayrigError(
                    f"{self._name}: a quote in the row at line {end + 1} is not closed where its cell ends ({error})",
                    f'Mend it, or pass {_PARSE} with quote_char=False if quotes are text, or escape_char="\\\\".',
                ) from None

    @contextlib.contextmanager
    def _lines(self) -> Iterator[Iterator[str]]:
        with io.TextIOWrapper(self._open_file(), self._read.encoding, newline="") as text:
            # Python 3.10's parser stops at a NUL.
            yield (line.replace("\0", "\ufffd") for line in itertools.islice(text, self._read.skip_rows, None))

    def _joined(self, cells: list[str]) -> str:
        return repr(self._parse.delimiter.join(cells)[:80])


def _with_stand_ins(names: list[str]) -> list[str]:
    """One column may be named "", as the index of pandas and R is. Others, and those at the end, must be empty.

    They get a name of spaces, which no header has, and are dropped after the read.
    """
    first = names.index("") if "" in names else None
    kept = first if any(names[first:]) else None
    return [name or ("" if at == kept else " " * (at + 1)) for at, name in enumerate(names)]


def _is_blank(cells: list[str]) -> bool:
    return not "".join(cells).strip()


def _usual_width(sample: list[_Record]) -> int:
    return Counter(len(cells) for _, _, cells in reversed(sample)).most_common(1)[0][0]


def _around(error: UnicodeError) -> str:
    if not isinstance(error, UnicodeDecodeError):
        return f": {error}"
    return f": it holds {error.object[max(0, error.start - 20) : error.end + 20]!r}"


@contextlib.contextmanager
def _long_cells(size: int) -> Iterator[None]:
    before = csv.field_size_limit(size)
    try:
        yield
    finally:
        csv.field_size_limit(before)


def _skip_if_blank(row: Any) -> str:
    return "error" if re.search(r'[^\s,;|"]', row.text) else "skip"
