"""Finding a CSV file's encoding, separator and header, and the line at which it is faulty.

DuckDB's sniffer would, in silence, take rows that start with # for comments and skip those above a ragged one.
"""

import codecs
import contextlib
import copy
import itertools
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from pyarrow import csv

from rayrig._base.errors import RayrigError
from rayrig.data._csv_rows import PARSE, READ, Layout, Row

Opener = Callable[[], Any]  # gives the file's bytes as a new stream
_SEPARATORS = ",;\t|"
_FIRST_ROWS, _SAMPLE_ROWS = 3, 100


def find(open_file: Opener, name: str, options: dict[str, Any], notes: list[str]) -> Layout | None:
    """Find the layout from the start of the file, or None if it is blank."""
    read = options["read_options"] or csv.ReadOptions()
    layout = Layout(name, read.encoding, copy.copy(options["parse_options"] or csv.ParseOptions()), read.block_size)
    if codecs.lookup(read.encoding).name == "utf-8":
        with open_file() as stream:
            layout.encoding = json.detect_encoding(stream.read(4))  # which of the UTFs, by the mark at its start
    with layout.text(open_file(), read.skip_rows) as text:
        hint = re.fullmatch(r'"?sep=(.)"?\s*', first_line := text.readline())  # which Excel reads and writes
        lines, *samples = itertools.tee(text if hint else itertools.chain([first_line], text), 1 + len(_SEPARATORS))
        if options["parse_options"] is None:
            layout.parse_options.delimiter = hint[1] if hint else _separator(layout, samples, notes)
        layout.skipped_lines = read.skip_rows + bool(hint)
        body, ahead = itertools.tee(layout.rows(lines, layout.skipped_lines))
        if (first := next((row for row in ahead if not row.is_blank()), None)) is None:
            return None
        names = read.column_names or [f"f{position}" for position in range(len(first.cells))]
        if not (read.column_names or read.autogenerate_column_names):
            layout.title_lines, layout.skipped_lines = layout.skipped_lines, first.last_line
            layout.is_padded = len(first.cells) > 1 and all(cell.startswith(" ") for cell in first.cells[1:])
            names, body = [cell.strip() for cell in first.cells], ahead
        for row in itertools.islice(body, read.skip_rows_after_names):
            layout.skipped_lines = row.last_line
    layout.names = _with_stand_ins(names)
    for column, count in Counter(layout.names).items():
        if count > 1:
            remedy = f"Name them yourself, with {READ}(skip_rows={first.last_line}, column_names=[...])."
            raise RayrigError(f"{name} has {count} columns named {column!r}", remedy)
    if any(map(str.isspace, layout.names)):  # Arrow would not mind a value in such a column
        check(layout, open_file)
    return layout


def check(layout: Layout, open_file: Opener) -> None:
    """Refuse the first faulty row, by its line, which Arrow cannot name."""
    width, parse = len(layout.names), layout.parse_options
    unnamed = [position for position, name in enumerate(layout.names) if name.isspace()]
    with layout.text(open_file(), layout.skipped_lines) as text:
        for row in layout.rows(text, layout.skipped_lines):
            if len(row.cells) != width and not row.is_blank() and parse.invalid_row_handler is None:
                problem = f"has {len(row.cells)} cells where the table has {width}"
            elif len(row.cells) == width and any(row.cells[position].strip() for position in unnamed):
                problem = "has a value in a column with no name"
            else:
                continue
            shown = parse.delimiter.join(row.cells)[:80]
            raise RayrigError(
                f"{layout.name}, split at {parse.delimiter!r}: line {row.first_line} {problem}: {shown!r}",
                _about_title(layout, open_file)
                or f"Quote a cell that holds a separator, or pass {PARSE} with delimiter or invalid_row_handler.",
            )


def _about_title(layout: Layout, open_file: Opener) -> str:
    """The remedy, if the first full row of the usual width is not the one that was taken for the header."""
    if layout.title_lines is None:
        return ""
    with layout.text(open_file(), layout.title_lines) as text:
        sample = list(_sample(layout, text, layout.parse_options.delimiter))
    width = Counter(len(row.cells) for row in reversed(sample)).most_common(1)[0][0]
    header = next((row for row in sample if len(row.cells) == width and all(row.cells[1:])), sample[0])
    remedy = (
        f"If the lines before line {header.first_line} are a title, pass {READ}(skip_rows={header.first_line - 1})."
    )
    return "" if header is sample[0] else remedy


def _separator(layout: Layout, copies: list[Iterator[str]], notes: list[str]) -> str:
    """The one that gives every row the same cells, or else the nearest, with which the fault is then reported."""
    samples = {
        separator: _sample(layout, lines, separator) for separator, lines in zip(_SEPARATORS, copies, strict=True)
    }
    widths = {separator: list[int]() for separator in _SEPARATORS}
    for rows in (_FIRST_ROWS, _SAMPLE_ROWS):  # mostly the first few settle it
        for separator, sample in samples.items():
            widths[separator] += [len(row.cells) for row in itertools.islice(sample, rows)]
        if len(even := [it for it, each in widths.items() if len(set(each)) == 1 and each[0] > 1]) == 1:
            return even[0]
    if even:
        doubt = f"{layout.name} can be split at {even[0]!r} or at {even[1]!r}"
        remedy = f"Say which, with {PARSE}(delimiter={even[1]!r})."
        if even[1] != "|":  # a bar mostly joins the items of one cell
            raise RayrigError(doubt, remedy)
        notes.append(f"{doubt}; the first was taken. {remedy}")
        return even[0]
    split = {separator: sum(width > 1 for width in each) for separator, each in widths.items()}
    likely = [it for it, each in widths.items() if each and (each[0] > 1 or 2 * split[it] > len(each))]
    best = max(likely, key=split.__getitem__, default=",")
    if best == "," or split[","] or widths[best][0] > 1:
        return best
    # It is one column, or a table below a title. The rows of a table are all as wide.
    if best != "|" and len(set(itertools.dropwhile(lambda width: width == 1, widths[best]))) == 1:
        return best
    notes.append(
        f"{layout.name} was read as one column. If it has a title above its header, pass {READ}(skip_rows=...)."
    )
    return ","


def _sample(layout: Layout, lines: Iterator[str], separator: str) -> Iterator[Row]:
    rows = layout.rows(lines, layout.title_lines or 0, separator, strict=False)
    with contextlib.suppress(RayrigError):  # a wrong separator can leave a quote open
        yield from itertools.islice(itertools.filterfalse(Row.is_blank, rows), _SAMPLE_ROWS)


def _with_stand_ins(names: list[str]) -> list[str]:
    """One column may be named "", as the index of pandas and R is. Others, and those at the end, must be empty.

    They get a name of spaces, which no header has, and are dropped after the read.
    """
    first = names.index("") if "" in names else None
    kept = first if any(names[first:]) else None
    return [name or ("" if at == kept else " " * (at + 1)) for at, name in enumerate(names)]
