"""Signals reach the command exactly once, whether they were sent to the supervisor, the agent or their whole group.

The agent and the supervisor are both in the command's process group. A signal that both have heard went to that group,
and the command has it already.
"""

import asyncio
import contextlib
import os
import signal
from collections.abc import Callable, Iterable, Iterator

from rayrig._run.outcome import ENDING_SIGNALS, SIGNAL_LAG

PASSED_ON = (*ENDING_SIGNALS, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGXCPU)
# The supervisor passes this one on after all that came before it, however long it was paused.
BARRIER = signal.SIGIO
_ECHO_SECONDS = 0.1


def heeded_signals() -> list[signal.Signals]:
    """Those that we inherited as ignored stay so, as under nohup."""
    return [number for number in PASSED_ON if signal.getsignal(number) != signal.SIG_IGN]


@contextlib.contextmanager
def handled_by(handler: Callable[[int], object], *further: signal.Signals) -> Iterator[None]:
    """For a launcher."""
    before = {it: signal.signal(it, lambda number, _: handler(number)) for it in [*heeded_signals(), *further]}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)


class Signals:
    """Decides which of the signals that we hear of the command has had already, and passes on the others."""

    def __init__(
        self, heard: Callable[[int], None], pass_on: Callable[[int], None], supervisor_gone: Callable[[], None]
    ) -> None:
        """`heard` is called at once, and `pass_on` later, if the command has not had the signal."""
        self._heard, self._pass_on, self._supervisor_gone = heard, pass_on, supervisor_gone
        self._alone: dict[int, str] = {}  # by number: the one of the two that has heard it
        self._heard_at: dict[int, float] = {}
        self._asked: set[int] = set()
        self._loop, self._supervisor = asyncio.get_running_loop(), os.getppid()

    def listen(self, from_supervisor: int, numbers: Iterable[signal.Signals]) -> None:
        self._loop.add_reader(from_supervisor, self._read_supervisor, from_supervisor)
        for number in numbers:
            self._loop.add_signal_handler(number, self._hear, number, "agent")
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])

    def ordered(self, number: int) -> None:
        """By a launcher, which a scheduler may have signalled together with us and the command."""

        def unless_heard() -> None:
            if self._loop.time() - self._heard_at.get(number, -SIGNAL_LAG) > SIGNAL_LAG:
                self._pass_on(number)

        self._heard(number)
        self._loop.call_later(_ECHO_SECONDS, unless_heard)

    def _read_supervisor(self, from_supervisor: int) -> None:
        numbers = os.read(from_supervisor, 64)
        for number in numbers:
            if number != BARRIER:
                self._hear(number, "supervisor")
        if BARRIER in numbers:
            while self._asked:
                self._settle(self._asked.pop(), "agent")
        if not numbers:
            self._loop.remove_reader(from_supervisor)
            self._supervisor_gone()

    def _hear(self, number: int, by: str) -> None:
        self._heard(number)
        self._heard_at[number] = self._loop.time()
        if self._alone.setdefault(number, by) != by:
            del self._alone[number]
        elif by == "supervisor":
            self._loop.call_later(_ECHO_SECONDS, self._settle, number, by)
        else:
            self._loop.call_later(_ECHO_SECONDS, self._ask_supervisor, number)

    def _ask_supervisor(self, number: int) -> None:
        if self._alone.get(number) == "agent" and os.getppid() == self._supervisor:
            self._asked.add(number)
            os.kill(self._supervisor, BARRIER)

    def _settle(self, number: int, by: str) -> None:
        if self._alone.get(number) == by:
            del self._alone[number]
            self._pass_on(number)
