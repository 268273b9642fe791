"""Signals reach the command exactly once, whether they were sent to the keeper or to its whole group."""

import asyncio
import contextlib
import os
import signal
from collections.abc import Callable, Iterable, Iterator

ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
PASSED_ON = (*ENDING, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGXCPU)
_ECHO_SECONDS = 0.1


def heeded_signals() -> list[signal.Signals]:
    """Those that we inherited as ignored stay so, as under nohup."""
    return [number for number in PASSED_ON if signal.getsignal(number) != signal.SIG_IGN]


@contextlib.contextmanager
def handled_by(handler: Callable[[int], None]) -> Iterator[None]:
    """For a launcher."""
    before = {number: signal.signal(number, lambda number, _: handler(number)) for number in heeded_signals()}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)


class Signals:
    def __init__(self, handle: Callable[[int, bool], None], keeper_gone: Callable[[], None]) -> None:
        """`handle` gets the number, and whether the whole process group had it."""
        self._handle, self._keeper_gone = handle, keeper_gone
        self._heard_by: dict[int, set[str]] = {}

    def listen(self, keeper: int, numbers: Iterable[signal.Signals]) -> None:
        loop = asyncio.get_running_loop()
        loop.add_reader(keeper, self._read_keeper, keeper)
        for number in numbers:
            loop.add_signal_handler(number, self._heard, number, "agent")
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])

    def _read_keeper(self, keeper: int) -> None:
        numbers = os.read(keeper, 64)
        for number in numbers:
            self._heard(number, "keeper")
        if not numbers:
            asyncio.get_running_loop().remove_reader(keeper)
            self._keeper_gone()

    def _heard(self, number: int, by: str) -> None:
        if number not in self._heard_by:
            asyncio.get_running_loop().call_later(_ECHO_SECONDS, self._settle, number)
        self._heard_by.setdefault(number, set()).add(by)

    def _settle(self, number: int) -> None:
        self._handle(number, len(self._heard_by.pop(number)) == 2)
