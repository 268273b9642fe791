"""Our messages. They go to stderr, because stdout is the program's."""

import contextlib
import os
import sys

_CLEAR_LINE = "\r\x1b[K"
_progress_showing = False


def say(text: str) -> None:
    global _progress_showing
    first, *rest = text.splitlines() or [""]
    lines = [f"rayrig: {first}", *(f"  {line}" for line in rest)]
    _write((_CLEAR_LINE if _progress_showing else "") + "\n".join(lines) + "\n")
    _progress_showing = False


def warn(text: str) -> None:
    say(f"warning: {text}")


def progress(text: str) -> None:
    """Show a passing state on a terminal; the next message replaces it."""
    global _progress_showing
    if sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
        _write(f"{_CLEAR_LINE}rayrig: {text[:68]}...")
        _progress_showing = True


def _write(text: str) -> None:
    # A closed terminal must not stop us from cleaning up.
    with contextlib.suppress(OSError, ValueError):
        sys.stderr.write(text)
        sys.stderr.flush()
