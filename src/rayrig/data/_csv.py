"""Reading CSV as spreadsheets save it, judged by the first file's header."""

import codecs
import re
from typing import Any

from pyarrow import csv, fs

from rayrig._errors import RayrigError
from rayrig.data._place import Place

_PEEK = 1 << 16


def options_for(place: Place) -> dict[str, Any]:
    start = _start_of_first_file(place)
    encoding = "utf-16" if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf8"
    unquoted = re.sub(r'"[^"]*"', "", start.decode(encoding, errors="ignore"))
    header = unquoted.lstrip("\ufeff\r\n").partition("\n")[0]
    hint = re.fullmatch(r"sep=(.)\r?", header)  # a first line that Excel reads and writes
    return {
        "read_options": csv.ReadOptions(
            encoding=encoding, skip_rows=int(bool(hint)), use_threads=False, block_size=16 << 20
        ),
        "parse_options": csv.ParseOptions(
            delimiter=hint[1] if hint else max(",;\t|", key=header.count),
            newlines_in_values=True,
            invalid_row_handler=_skip_if_blank,
        ),
    }


def _skip_if_blank(row: Any) -> str:
    return "error" if row.text.strip() else "skip"


def _start_of_first_file(place: Place) -> bytes:
    files = place.filesystem()
    with place.explaining("read"):
        found = [files.get_file_info(place.path)]
        if not found[0].is_file:
            below = files.get_file_info(fs.FileSelector(place.path, recursive=True))
            found = [
                it for it in below if it.is_file and it.size and not re.search("/[._]", it.path[len(place.path) :])
            ]
        if not found or not found[0].size:
            raise RayrigError(f"{place} is empty")
        with files.open_input_stream(min(it.path for it in found)) as file:
            return bytes(file.read(_PEEK))
