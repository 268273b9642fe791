"""Between blocking code and event loops. The threads are daemons, so one that hangs never holds up our exit."""

import asyncio
import concurrent.futures
import contextlib
import threading
import time
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, Generic, TypeVar

Result = TypeVar("Result")


def in_thread(function: Callable[..., Result], *arguments: Any) -> "asyncio.Future[Result]":
    return asyncio.wrap_future(_started(lambda: function(*arguments)))


class Apart(Generic[Result]):
    """A coroutine on a loop and thread of its own, since a notebook's thread has a loop already."""

    def __init__(self, work: Coroutine[Any, Any, Result]) -> None:
        self._loop = asyncio.new_event_loop()
        self._task = self._loop.create_task(work)
        self.outcome = _started(self._run)

    def call(self, function: Callable[..., object], *arguments: object) -> None:
        """From any thread or signal handler. Once the work has ended, it does nothing."""
        with contextlib.suppress(RuntimeError):
            self._loop.call_soon_threadsafe(function, *arguments)

    def wait(self, seconds: float | None) -> bool:
        return bool(concurrent.futures.wait([self.outcome], seconds).done)

    def cancel(self) -> None:
        """And give it the time to clean up."""
        self.call(self._task.cancel)
        self.wait(30)

    def _run(self) -> Result:
        with contextlib.closing(self._loop) as loop:
            try:
                return loop.run_until_complete(self._task)
            finally:
                loop.run_until_complete(_cancel_other_tasks())


def wait_for(work: Coroutine[Any, Any, Result]) -> Result:
    return Apart(work).outcome.result()


def pauses(seconds: float) -> Iterator[None]:
    """For asking a shared service: at once, and then ever more rarely until that time is over."""
    deadline, pause = time.monotonic() + seconds, 0.2
    yield
    while time.monotonic() < deadline:
        time.sleep(pause)
        pause = min(pause * 1.25, 3)
        yield


async def _cancel_other_tasks() -> None:
    others = asyncio.all_tasks() - {asyncio.current_task()}
    for task in others:
        task.cancel()
    await asyncio.gather(*others, return_exceptions=True)


def _started(function: Callable[[], Result]) -> "concurrent.futures.Future[Result]":
    future: concurrent.futures.Future[Result] = concurrent.futures.Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="rayrig", daemon=True).start()
    return future
