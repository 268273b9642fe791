"""CSV that Ray Data has written, which says more than most: text is quoted, and an empty cell or line is null."""

import re
from typing import Any

from pyarrow import csv

from rayrig.data._csv_rows import Opener

_NAMED_BY_RAY = re.compile(r".*[0-9a-f]{32}(_\d{6}){1,2}\.csv", re.S)
_QUOTED = rb'"[^"]*(?:""[^"]*)*"'
_HEADER = re.compile(rb"(?:%s,)*%s\n" % (_QUOTED, _QUOTED))
_CELL = re.compile(rb'(%s|[^,\n"]*)[,\n]' % _QUOTED)
_SAMPLE_BYTES = 2 << 20


def text_columns(path: str, open_file: Opener) -> set[int] | None:
    """The positions of the quoted columns, or None if Ray Data did not write the file with its default options."""
    if not _NAMED_BY_RAY.fullmatch(path):
        return None
    with open_file() as stream:
        sample = stream.read(_SAMPLE_BYTES)
    if not (header := _HEADER.match(sample)):
        return None
    width, offset, count = len(_CELL.findall(header[0])), header.end(), 0
    is_quoted: dict[int, bool] = {}  # by the first value of each column
    while len(is_quoted) < width and (cell := _CELL.match(sample, offset)):
        if cell[1]:
            is_quoted.setdefault(count % width, cell[1].startswith(b'"'))
        offset, count = cell.end(), count + 1
    return {position for position, quoted in is_quoted.items() if quoted}


def options() -> dict[str, Any]:
    return {
        "parse_options": csv.ParseOptions(ignore_empty_lines=False),
        "convert_options": csv.ConvertOptions(
            null_values=[""], strings_can_be_null=True, quoted_strings_can_be_null=False
        ),
    }
