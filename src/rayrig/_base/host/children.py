"""Child processes, awaited on an event loop."""

import asyncio
import contextlib
import os
import signal
import subprocess
from collections.abc import Callable, Sequence
from typing import IO, Any

import psutil

from rayrig._base.host import processes
from rayrig._base.host.threads import in_thread

_PARTING_SECONDS = 2  # for a helper that ends with its stdin


class Child:
    """A process that we have started, whose exit can be awaited."""

    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        self.process = process
        self.exited = asyncio.Event()

    @classmethod
    def start(cls, argv: Sequence[str], **options: Any) -> "Child":
        """For a launcher, whose other children are not ours to reap."""
        child = cls(subprocess.Popen(argv, **options))
        in_thread(child.process.wait).add_done_callback(lambda _: child.exited.set())
        return child

    async def wait(self, seconds: float | None = None) -> int | None:
        """Its return code, or None if it is still running after that long."""
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(self.exited.wait(), seconds)
        return self.process.returncode

    def send_signal(self, number: int) -> None:
        if not self.exited.is_set():
            with contextlib.suppress(OSError):
                os.kill(self.process.pid, number)

    def warn(self, number: int) -> None:
        """Whoever can take it, such as the Python under a shell script. If nobody can, the child itself gets it."""
        with contextlib.suppress(psutil.Error):
            root = psutil.Process(self.process.pid)
            processes.send_signal(processes.handlers_below(root, number) or [root], number)

    def kill_tree(self) -> None:
        if not self.exited.is_set():
            self.send_signal(signal.SIGSTOP)  # so that it starts no more, and still adopts its orphans
            processes.kill_descendants(self.process.pid)
            self.send_signal(signal.SIGKILL)


class Children:
    """The children of a process that adopts orphans, so that one place reaps them all."""

    def __init__(self) -> None:
        self._running: dict[int, Child] = {}
        asyncio.get_running_loop().add_signal_handler(signal.SIGCHLD, self._reap)

    def start(self, argv: Sequence[str], **options: Any) -> Child:
        child = Child(subprocess.Popen(argv, **options))
        self._running[child.process.pid] = child
        return child

    def kill_strays(self) -> None:
        """What earlier children have left behind."""
        processes.kill_descendants(spare=self._running)

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if child := self._running.pop(ended[0], None):
                    child.process.returncode = os.waitstatus_to_exitcode(ended[1])
                    child.exited.set()


async def output_of(
    start: Callable[..., Child], argv: Sequence[str], seconds: float | None = 30, given: str = ""
) -> str:
    """What one of our own helpers prints, on either stream. Its stdin stays open for as long as we wait."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    try:
        child = start(argv, cwd="/", start_new_session=True, **pipes)
    except OSError as error:
        return f"{argv[0]}: {error.strerror}"
    assert child.process.stdin and child.process.stdout
    try:
        with child.process.stdin:
            reading = in_thread(_answer, child.process.stdin, given, child.process.stdout)
            await asyncio.wait([reading], timeout=seconds)
    except asyncio.CancelledError:
        await child.wait(_PARTING_SECONDS)
        raise
    if not reading.done():
        child.kill_tree()
        return f"there was no answer within {seconds:g} s"
    return reading.result().decode(errors="replace").strip()


def _answer(stdin: IO[bytes], given: str, output: IO[bytes]) -> bytes:
    if given:
        with contextlib.suppress(OSError), open(stdin.fileno(), "w", closefd=False) as line:
            print(given, file=line)
    with output:
        return output.read()
