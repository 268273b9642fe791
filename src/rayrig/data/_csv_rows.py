"""Cutting a CSV file into pieces of whole rows, which Arrow parses.

Its own streaming reader lets an open quote swallow the rows after it, and can drop the \\n of a quoted \\r\\n.
"""

import contextlib
import copy
import csv
import io
import itertools
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TextIO

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from rayrig._base.errors import RayrigError

PARSE = "parse_options=pyarrow.csv.ParseOptions"
READ = "read_options=pyarrow.csv.ReadOptions"
_LONGEST_CELL = 16 << 20  # unless the user's block is larger
_SPACES = "".join(filter(str.isspace, map(chr, range(0x3001))))


class Row(NamedTuple):
    first_line: int
    last_line: int
    cells: list[str]

    def is_blank(self) -> bool:
        return not "".join(self.cells).strip()


@dataclass
class Layout:
    """How one file divides into rows and cells."""

    name: str
    encoding: str
    parse_options: Any
    block_size: int
    title_lines: int | None = None  # above the header, if there is one
    skipped_lines: int = 0  # above the first row
    names: list[str] = field(default_factory=list)
    is_padded: bool = False  # a space follows each separator
    # The examination finds these.
    pieces: list[tuple[int, int]] = field(default_factory=list)  # the length and checksum of each
    blank_at_end: int = 0  # rows that are left out: a spreadsheet saves the ones that were cleared

    @contextlib.contextmanager
    def text(self, stream: Any, skipped_lines: int) -> Iterator[TextIO]:
        try:
            with io.TextIOWrapper(stream, self.encoding, newline="") as text:
                next(itertools.islice(text, skipped_lines, skipped_lines), None)
                yield text
        except UnicodeError as error:
            cause = str(error)
            if isinstance(error, UnicodeDecodeError):
                cause = f"it holds {error.object[max(0, error.start - 20) : error.end + 20]!r}"
            raise RayrigError(
                f"{self.name} is not {self.encoding.removesuffix('-sig').upper()} text: {cause}",
                f'Name its encoding, as in {READ}(encoding="cp1252").',
            ) from None

    def rows(self, lines: Iterable[str], above: int, separator: str = "", *, strict: bool = True) -> Iterator[Row]:
        """Use Python's parser, which is slow, but knows each row's lines. `above` lines come before these."""
        parse = self.parse_options
        reader = csv.reader(
            (line.replace("\0", "\ufffd") for line in lines),  # Python 3.10 stops at a NUL
            delimiter=separator or parse.delimiter,
            quotechar=parse.quote_char or None,
            quoting=csv.QUOTE_MINIMAL if parse.quote_char else csv.QUOTE_NONE,
            doublequote=parse.double_quote,
            escapechar=parse.escape_char or None,
            strict=strict,
        )
        while True:
            line, users_limit = above + reader.line_num + 1, csv.field_size_limit(max(self.block_size, _LONGEST_CELL))
            try:
                if (cells := next(reader, None)) is None:
                    return
            except csv.Error as error:
                raise RayrigError(
                    f"{self.name}: a quote in the row at line {line} is not closed where its cell ends ({error})",
                    f'Mend it, or pass {PARSE} with quote_char=False if quotes are text, or escape_char="\\\\".',
                ) from None
            finally:
                csv.field_size_limit(users_limit)
            yield Row(line, above + reader.line_num, cells)

    def tables(self, stream: Any, convert_options: Any, found: dict[str, pa.DataType] | None) -> Iterator[pa.Table]:
        """Parse the file into text, unless `convert_options` gives a column's type.

        `found` is None for the examination. After it, a piece that has not changed gets those types at once.
        """
        above, blank = self.skipped_lines, list[str]()
        with self.text(stream, above) as text:
            for length, checksum in itertools.chain(self.pieces.copy(), itertools.repeat((self.block_size, None))):
                if not (piece := text.read(length - 1) + text.readline()):
                    break
                if not (is_known := checksum is not None and checksum == zlib.crc32(piece.encode())):
                    piece += self._rest_of_row(piece, text, above + len(blank))
                if found is None:
                    self.pieces.append((len(piece), zlib.crc32(piece.encode())))
                piece = "".join(["\n", *blank, piece])  # after a line to skip, or Arrow would drop a first U+FEFF
                blank = self._blank_end(piece) if self.parse_options.ignore_empty_lines else []
                piece = piece.removesuffix("".join(blank))
                if table := self._parsed(piece.encode(), above, convert_options, found if is_known else None):
                    yield table
                above += piece.count("\n") - 1
        width = len(self.names)
        self.blank_at_end = sum(it.count(self.parse_options.delimiter) == width - 1 for it in blank if it.strip("\r\n"))

    def _rest_of_row(self, piece: str, text: TextIO, above: int) -> str:
        """Check the piece's quotes, and read on if it ends within a cell."""
        if self._is_closed(piece):
            return ""
        lines = ['"'] if self._is_closed(f'{piece}"') else _lines(piece)
        ahead, rest = itertools.tee(text)
        end = above + len(lines)
        last = next(row for row in self.rows(itertools.chain(lines, ahead), above) if row.last_line >= end)
        return "".join(itertools.islice(rest, last.last_line - end))

    def _is_closed(self, piece: str) -> bool:
        """Whether each quoted cell is known to end in its quote. Only the usual rules have this quick test."""
        parse = self.parse_options
        if (parse.quote_char, parse.double_quote, parse.escape_char) != ('"', True, False):
            return False
        ends = rf"\x{ord(parse.delimiter):02x}\r\n"
        cell = rf'("([^"]|"")*"|[^"{ends}][^{ends}]*)?'
        pattern = rf"^{cell}([{ends}]{cell})*$"
        return '"' not in piece or pc.match_substring_regex(pa.scalar(piece, pa.large_binary()), pattern).as_py()

    def _blank_end(self, piece: str) -> list[str]:
        """The lines with no value at the end of the piece. They are rows only if a value comes after them."""
        parse = self.parse_options
        quote = parse.quote_char or '"'
        lines = _lines(piece[len(piece.rstrip(_SPACES + quote + parse.delimiter)) :])[1:]
        whole_rows = {line for line in set(lines) if line.count(quote) % 2 == 0}  # or else it ends a quoted cell
        blank = {line for line in whole_rows if next(self.rows([line], 0, strict=False)).is_blank()}
        return list(itertools.takewhile(blank.__contains__, reversed(lines)))[::-1]

    def _parsed(self, piece: bytes, above: int, convert_options: Any, found: dict[str, pa.DataType] | None) -> pa.Table:
        def on_invalid(row: Any) -> Any:
            if handler := self.parse_options.invalid_row_handler:
                return handler(row._replace(number=above + row.number - 1))
            return "skip" if all(it.is_blank() for it in self.rows(_lines(row.text), 0, strict=False)) else "error"

        size = min(len(piece) + 1, 2**31 - 1)
        read = arrow_csv.ReadOptions(use_threads=False, block_size=size, skip_rows=1, column_names=self.names)
        parse, convert = copy.copy(self.parse_options), copy.copy(convert_options)
        parse.newlines_in_values, parse.invalid_row_handler = True, on_invalid
        convert.column_types = dict.fromkeys(self.names, pa.string()) | convert.column_types | (found or {})
        convert.include_columns = []
        return arrow_csv.open_csv(pa.BufferReader(piece), read, parse, convert).read_all()  # read_csv starts slowly


def _lines(text: str) -> list[str]:
    return io.StringIO(text, newline="").readlines()  # splitlines would also cut at U+2028 and the like
