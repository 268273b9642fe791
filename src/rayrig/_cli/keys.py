"""Waiting for a key on a terminal."""

import contextlib
import os
import select
import termios
import time
import tty
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def key_presses() -> Iterator[Callable[[float], bytes]]:
    """Gives a function that waits up to so many seconds, and returns what was typed."""
    if not os.isatty(0):
        yield _wait
        return
    before = termios.tcgetattr(0)
    tty.setcbreak(0)
    try:
        yield lambda seconds: os.read(0, 64) or b"q" if select.select([0], [], [], seconds)[0] else b""
    finally:
        with contextlib.suppress(termios.error):  # the terminal has closed
            termios.tcsetattr(0, termios.TCSADRAIN, before)


def _wait(seconds: float) -> bytes:
    time.sleep(seconds)
    return b""
