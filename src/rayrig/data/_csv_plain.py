"""The quick way through a CSV file that is regular: UTF-8, with quotes only around cells, and rows of one width.

Such a file is cut into pieces of whole rows, which Arrow checks and parses at its own speed. Any doubt sends the file
to the slower parser in `_csv_rows`, which decides whether it is at fault and can name the line.
"""

import copy
import zlib
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv


class Regular:
    """A file that is taken for regular. Its methods raise ArrowInvalid where it is not."""

    def __init__(self, read: Any, parse: Any) -> None:
        """`read` must name the columns."""
        if (parse.quote_char, parse.double_quote, parse.escape_char) != ('"', True, False) or parse.invalid_row_handler:
            raise pa.ArrowInvalid("it has rules of its own for quotes or rows")
        if read.encoding != "utf8" or read.skip_rows_after_names or any(map(str.isspace, read.column_names)):
            raise pa.ArrowInvalid("it is not UTF-8, or has rows or columns to leave out")
        self._read, self._delimiter, self._skips_empty_lines = read, parse.delimiter, parse.ignore_empty_lines
        self._examined: set[tuple[int, int]] = set()  # the size and checksum of each piece

    def examine(self, stream: Any, convert: Any) -> Iterator[pa.Table]:
        """Check and parse the file for the first time."""
        last = None
        for position, piece in enumerate(_pieces(stream, self._read.block_size)):
            _check_quotes(piece, self._delimiter)
            self._examined.add((len(piece), zlib.crc32(piece)))
            if len(table := self._parsed(piece, position, convert)):
                yield (last := table)
        if last is None or (self._skips_empty_lines and all(_is_blank(column[-1]) for column in last.columns)):
            raise pa.ArrowInvalid("it ends without a row that has a value")

    def read(self, stream: Any, convert: Any, found: dict[str, pa.DataType]) -> Iterator[pa.Table]:
        """Parse the file again. A piece that has not changed needs no checks, and gets the `found` types at once."""
        typed = copy.copy(convert)
        typed.column_types = convert.column_types | found
        for position, piece in enumerate(_pieces(stream, self._read.block_size)):
            if not (is_known := (len(piece), zlib.crc32(piece)) in self._examined):
                _check_quotes(piece, self._delimiter)
            yield self._parsed(piece, position, typed if is_known else convert)

    def _parsed(self, piece: bytes, position: int, convert: Any) -> pa.Table:
        read = csv.ReadOptions(
            use_threads=False,
            block_size=min(len(piece) + 1, 2**31 - 1),
            skip_rows=1 if position else self._read.skip_rows,
            column_names=self._read.column_names,
        )
        parse = csv.ParseOptions(
            delimiter=self._delimiter, newlines_in_values=True, ignore_empty_lines=self._skips_empty_lines
        )
        return csv.open_csv(pa.BufferReader(piece), read, parse, convert).read_all()  # read_csv is slower to start


def _is_blank(cell: pa.Scalar) -> bool:
    is_text = isinstance(cell, pa.StringScalar | pa.BinaryScalar | pa.DictionaryScalar)
    return not cell.is_valid or (is_text and not cell.cast(pa.string()).as_py().strip())


def _pieces(stream: Any, size: int) -> Iterator[bytes]:
    """Cut the stream after rows. Later pieces start with a line to skip, or Arrow would drop a first U+FEFF."""
    text = stream.read(size)
    while more := stream.read(size):
        end, quotes = len(text), text.count(b'"')
        while (start := text.rfind(b"\n", 0, end)) > 0 and (quotes := quotes - text.count(b'"', start, end)) % 2:
            end = start
        if start <= 0:
            raise pa.ArrowInvalid("a row is too long, or a quote is not closed")
        yield text[: start + 1]
        text = text[start:] + more
    yield text


def _check_quotes(piece: bytes, delimiter: str) -> None:
    """Refuse a stray quote, which Arrow would let swallow the rows after it."""
    separator = rf"\x{ord(delimiter):02x}"
    cell = rf'("([^"]|"")*"|[^"{separator}\r\n]*)'
    pattern = rf"^(\xef\xbb\xbf)?{cell}([{separator}\r\n]{cell})*$"
    if b'"' in piece and not pc.match_substring_regex(pa.scalar(piece, pa.large_binary()), pattern).as_py():
        raise pa.ArrowInvalid("a quote is not closed where its cell ends")
