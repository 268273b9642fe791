"""Telling output that shows progress from a bar or a status line that only redraws itself."""

import re

_REDRAWS = re.compile(rb"[\r\x08]|\x1b\[[0-9]*[GK]|[0-9]%\||\[[0-9:]+[<,] ?[0-9?]")
_OF_RAY_DATA = b"logging_progress.py"
_LABEL = re.compile(rb".{0,200}?:(?= +[0-9]+(%|it|/))")
_REDRAWS_LINES = re.compile(rb"\x1b\[[0-9;]*[AFH]")
_NOISE = re.compile(
    rb"""
    \x1b\[[0-9;?]*[A-Za-z] | \[repeated\ [0-9]+x.*
    | [0-9]{4}-[0-9]{2}-[0-9]{2} | [0-9]{1,20}(:[0-9]+)+([.,][0-9]+)?  # dates, times and addresses
    | [0-9.?]{1,20}\ ?([A-Za-z]{0,9}/s(ec)?|s/[A-Za-z]+)\b  # rates
    | [0-9.]{1,20}\ ?(ms|s|sec|seconds?|m|min|minutes?|h|hours?)(?![A-Za-z])
    """,
    re.VERBOSE,
)
_SOURCE = re.compile(rb"pid=[0-9]+")
_LOOKED_AT = 8192  # bytes, at the end of each piece
_MOST_REMEMBERED = 2000


class News:
    """Reads the command's output, in the pieces in which it comes."""

    def __init__(self) -> None:
        self.pieces = 0  # that have had news
        self.is_unlike_earlier_attempts = False
        self._shown: dict[bytes, bytes] = {}  # by each bar's words: what it has shown last
        self._earlier, self._now = set[bytes](), set[bytes]()

    def read(self, data: bytes) -> None:
        data, news = data[-_LOOKED_AT:].replace(b"\r\n", b"\n"), []
        if _REDRAWS_LINES.search(data):  # all lines of a frame count as one
            self.pieces += self._has_moved(data)
            return
        for line in filter(bytes.strip, data.split(b"\n")):
            if _OF_RAY_DATA in line:  # whose reports have like lines for different operators
                news.append(self._shown.get(gist := _gist(line)) is None)
                self._shown[gist] = b""
            elif _REDRAWS.search(line):
                news += map(self._has_moved, re.split(rb"[\r\x08]", line))
            else:
                news.append(True)
                self._remember(line)
        if len(self._shown) > _MOST_REMEMBERED:
            self._shown.clear()
        self.pieces += any(news)

    def begin_attempt(self) -> None:
        self._earlier, self._now, self.is_unlike_earlier_attempts = self._now, set(), False

    def _has_moved(self, line: bytes) -> bool:
        """A bar is known by its worker, its label and its other words."""
        if not (gist := _gist(line)):
            return False
        label = _gist(found[0]) if (found := _LABEL.match(line)) else b""
        bar = b"".join([*_SOURCE.findall(line), label, re.sub(rb"[0-9 ]", b"", gist)])
        before, self._shown[bar] = self._shown.get(bar), gist
        self._remember(line)
        return gist != before

    def _remember(self, line: bytes) -> None:
        """What a program prints as it starts is the same each time, and does not show that it has got anywhere."""
        if len(self._now) < _MOST_REMEMBERED:
            self._now.add(gist := _gist(line))
            self.is_unlike_earlier_attempts |= gist not in self._earlier
        else:
            self.is_unlike_earlier_attempts = True


def _gist(line: bytes) -> bytes:
    """Its words and counts, without clocks, rates, colours and spinners."""
    return b" ".join(re.findall(rb"[A-Za-z0-9]+", _NOISE.sub(b" ", _SOURCE.sub(b"", line))))
