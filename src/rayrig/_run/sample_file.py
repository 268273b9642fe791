"""The sample file: JSON lines in a cluster's folder, only ever appended to, so that a crash spoils one at most."""

import contextlib
import io
import json
import queue
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

import msgspec

from rayrig._base.errors import RayrigError
from rayrig._base.model.samples import SAMPLES_VERSION, Begin, SampleLine
from rayrig._run import records

NAME = "samples.jsonl"
_LONGEST_LINE = 4 << 20
_MOST_WAITING = 16

_encode_lines = msgspec.json.Encoder().encode_lines
_decode = msgspec.json.Decoder(SampleLine).decode


class _Versioned(msgspec.Struct):
    """The fields that tell the version of a sample file."""

    line: Literal["rayrig-samples"]
    version: int


def path_of(cluster: str) -> Path:
    return records.folder_of(cluster) / NAME


class Writer:
    """Appends samples in a thread, so that a full or hanging home folder costs samples and never stalls the head."""

    def __init__(self, cluster: str) -> None:
        self._cluster = cluster
        self._waiting: queue.Queue[bytes | None] = queue.Queue(_MOST_WAITING)
        self._thread = threading.Thread(target=self._write_all, daemon=True)
        with contextlib.suppress(RuntimeError):  # at the limit of threads
            self._thread.start()

    def append(self, lines: Sequence[SampleLine]) -> None:
        with contextlib.suppress(queue.Full):
            self._waiting.put_nowait(_encode_lines(lines))

    def close(self, seconds: float) -> None:
        with contextlib.suppress(queue.Full, RuntimeError):
            self._waiting.put_nowait(None)
            self._thread.join(seconds)

    def _write_all(self) -> None:
        opening = self._waiting.get() or b""  # says what the rest is about, so it is tried until it is written
        data: bytes | None = b""
        while data is not None:
            with contextlib.suppress(OSError, RayrigError):
                with path_of(self._cluster).open("ab") as file:
                    file.write(opening + data)
                opening = b""
            data = self._waiting.get()


def read(path: Path) -> Iterator[SampleLine | None]:
    """Each line, or None for one that is damaged."""
    lines = _lines(path)
    yield _beginning(next(lines, ""), path)
    for line in lines:
        try:
            yield _decode(line)
        except (ValueError, RecursionError, msgspec.DecodeError):
            yield None


def _beginning(line: str, path: Path) -> SampleLine:
    with contextlib.suppress(ValueError, RecursionError, msgspec.DecodeError):
        if (version := msgspec.json.decode(line, type=_Versioned).version) > SAMPLES_VERSION:
            raise RayrigError(f"{path} is of version {version}, written by a newer rayrig", "Upgrade rayrig.")
        return msgspec.json.decode(line, type=Begin)
    raise RayrigError(f"{path} is not a sample file of rayrig's", f"A run's is called {NAME}.")


def _lines(path: Path) -> Iterator[str]:
    try:
        with (
            path.open("rb") as raw,
            io.TextIOWrapper(raw, json.detect_encoding(raw.peek(4)[:4]), "surrogateescape") as file,
        ):
            while line := file.readline(_LONGEST_LINE):
                if len(line) == _LONGEST_LINE:
                    raise RayrigError(f"{path} has a line of over {_LONGEST_LINE >> 20} MiB, which no sample file has")
                if line.strip():
                    yield line
    except OSError as error:
        raise RayrigError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError as error:
        raise RayrigError(f"{path} is damaged: {error}") from None
