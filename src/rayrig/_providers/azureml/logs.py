"""Reading a job's logs from their signed addresses. The SDK's `stream` hides cancellations, and can crash."""

import re
from collections.abc import Iterator, Mapping

import requests

from rayrig._base.host.files import last_lines
from rayrig._base.say import warn
from rayrig._base.units import listed

# As today's runtime names a rank's log, and as the one before it did. A retry has a folder of its own.
_RANKS_LOGS = (
    re.compile(r"user_logs/(.*/)?std_log[^/]*\.txt"),
    re.compile(r"azureml-logs/(.*/)?\d\d_driver_log[^/]*\.txt"),
)
_LATER_RANK = re.compile(r"_log[^/]*[1-9][^/]*$")  # rank 0 has no number, or any count of zeros
_OURS = b"rayrig: "
_MOST_SHOWN = 4
_TAIL = 1 << 13


class Output:
    """Reads rank 0's log as it grows."""

    def __init__(self) -> None:
        self._read: dict[str, int] = {}  # bytes, by file
        self._has_warned = False

    def new_lines(self, files: Mapping[str, str], *, to_the_end: bool) -> Iterator[tuple[int, bytes]]:
        """Each with the stream that it belongs on."""
        names, users = _of_rank_0(files), sorted(name for name in files if name.startswith("user_logs/"))
        if to_the_end and users and not (names or self._has_warned):
            warn(f"no output is shown, since none of these is known as rank 0's log: {listed(users)}; see the portal")
            self._has_warned = True
        for name in names:
            start, data = _from(files[name], self._read.get(name, 0))
            lines = data.splitlines(keepends=True)
            if lines and not to_the_end and not lines[-1].endswith((b"\n", b"\r")):
                lines.pop()
            self._read[name] = start + sum(map(len, lines))
            yield from ((2 if line.startswith(_OURS) else 1, line) for line in lines)


def tails(files: Mapping[str, str], *, without_rank_0: bool) -> str:
    """The ends of the nodes' logs; if none has started, those of the service's own, such as the image build."""
    shown = _of_rank_0(files) if without_rank_0 else []
    names = [name for name in _of_all_ranks(files) or sorted(files) if name not in shown]
    ends = ((name, last_lines(_end_of(files[name]), 12)) for name in names[: 4 * _MOST_SHOWN])
    telling = sorted((end for end in ends if end[1]), key=lambda end: "error" not in end[1].lower())
    return "\n".join(f"{name}:\n| " + text.replace("\n", "\n| ") for name, text in telling[:_MOST_SHOWN])


def _of_all_ranks(files: Mapping[str, str]) -> list[str]:
    """Earlier attempts and lower ranks first."""
    found = (list(filter(pattern.fullmatch, files)) for pattern in _RANKS_LOGS)
    return sorted(next(filter(None, found), []), key=lambda name: (len(name), name))


def _of_rank_0(files: Mapping[str, str]) -> list[str]:
    return [name for name in _of_all_ranks(files) if not _LATER_RANK.search(name)]


def _from(url: str, start: int) -> tuple[int, bytes]:
    """A failed read is tried again at the next look. Its error is dropped, since it shows the signature."""
    try:
        reply = requests.get(url, headers={"Range": f"bytes={start}-"}, timeout=30)
    except requests.RequestException:
        return start, b""
    size = _size_in(reply)
    if size is not None and size < start:  # the job was restarted, and its log with it
        return _from(url, 0)
    return start, reply.content if reply.status_code == 206 else reply.content[start:] if reply.ok else b""


def _end_of(url: str) -> bytes:
    try:
        size = _size_in(requests.get(url, headers={"Range": "bytes=0-0"}, timeout=30))
    except requests.RequestException:
        return b""
    return _from(url, max(0, (size or 0) - _TAIL))[1]


def _size_in(reply: requests.Response) -> int | None:
    if reply.status_code == 200:
        return len(reply.content)
    size = reply.headers.get("Content-Range", "").rpartition("/")[2]
    return int(size) if size.isdecimal() else None
