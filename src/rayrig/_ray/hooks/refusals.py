"""Raising an error in a driver that is blocked on a request which no node can meet. Nothing above it is ended."""

import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from rayrig._base.errors import RayrigError
from rayrig._ray.hooks.this_node import NAMESPACE

PREFIX = b"refusals/"  # in the GCS
_STATUS = 125
_due: list[RayrigError] = []
_last_at = [float("-inf")]


def prepare(is_inside_ray: Callable[[], bool]) -> None:
    """Ray's waits give way only to KeyboardInterrupt, which `instead_of` then turns into the error."""

    def interrupt(*_: object) -> None:
        if _due:
            raise KeyboardInterrupt if is_inside_ray() else _due.pop()

    with contextlib.suppress(ValueError):  # outside the main thread
        if signal.getsignal(_signal()) == signal.SIG_DFL:
            signal.signal(_signal(), interrupt)


def instead_of(interruption: KeyboardInterrupt) -> BaseException:
    return _due.pop() if _due else interruption


def heed(ray: Any, driver: str, *, waiting_since: float) -> None:
    """From another thread. A process that one error has not freed is ended."""
    store, key = ray.experimental.internal_kv, PREFIX + driver.encode()
    if not (text := store._internal_kv_get(key, namespace=NAMESPACE)):
        return
    store._internal_kv_del(key, namespace=NAMESPACE)
    error = RayrigError(*text.decode().split("\n", 1), status=_STATUS)
    if waiting_since < _last_at[0] or not callable(signal.getsignal(_signal())):
        print(f"rayrig: error: {error}", file=sys.stderr, flush=True)
        sys.stdout.flush()
        os._exit(_STATUS)
    _due[:], _last_at[0] = [error], time.monotonic()
    signal.pthread_kill(threading.main_thread().ident or 0, _signal())


def _signal() -> int:
    return signal.SIGRTMAX - 5
