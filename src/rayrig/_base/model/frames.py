"""Places in Python code."""

import os
import re
from collections.abc import Sequence

from msgspec import Struct

_LIBRARY = re.compile(r".*/lib(64)?/python3[.\d]+t?/.*|.*\.pyx|<frozen .*")


class Frame(Struct, frozen=True):
    """One call in a Python stack."""

    file: str
    line: int
    function: str


def place_of(frames: Sequence[Frame]) -> str | None:
    """The innermost call in the user's own code, or else in a library."""
    frame = next(reversed([it for it in frames if not _LIBRARY.fullmatch(it.file)] or frames), None)
    return f"{frame.function}, {os.path.basename(frame.file)}:{frame.line}" if frame else None
