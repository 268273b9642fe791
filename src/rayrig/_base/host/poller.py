"""Reading sources that may hang, such as a sick GPU's files, without ever waiting long for one."""

import asyncio
import contextlib
import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

Value = TypeVar("Value")
_FRESH_FOR = 5


class Source(Generic[Value]):
    """A reading that is taken in a thread, so that one which hangs holds nobody up."""

    def __init__(self, read: Callable[[], Value], every: float = 0) -> None:
        self._read, self._every = read, every
        self._being_read = threading.Lock()
        self._latest: tuple[float, Value | None] = (-_FRESH_FOR - every, None)

    @property
    def value(self) -> Value | None:
        """None if the source fails, or has not answered lately."""
        read_at, value = self._latest
        return value if time.monotonic() - read_at < _FRESH_FOR else None

    def refresh(self) -> None:
        if time.monotonic() - self._latest[0] < self._every or not self._being_read.acquire(blocking=False):
            return
        try:
            value = self._read()
        except Exception:  # whatever a driver does, the job goes on
            value = None
        self._latest = (time.monotonic(), value)
        self._being_read.release()


async def refresh(sources: list[Callable[[], None]], seconds: float) -> None:
    """A source that hangs keeps this round's thread, and later rounds pass it by."""
    loop, done = asyncio.get_running_loop(), asyncio.Event()

    def refresh_each() -> None:
        for refresh_one in sources:
            refresh_one()
        with contextlib.suppress(RuntimeError):  # the loop has closed meanwhile
            loop.call_soon_threadsafe(done.set)

    deadline = loop.call_later(seconds, done.set)
    with contextlib.suppress(RuntimeError):  # at the limit of threads
        threading.Thread(target=refresh_each, daemon=True).start()
    await done.wait()
    deadline.cancel()
