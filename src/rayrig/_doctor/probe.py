"""Importing a package in a child process, where it can crash or hang without taking the doctor along."""

import contextlib
import os
import select
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import msgspec
import psutil

from rayrig._base.host.processes import describe_exit

_CHILD = Path(__file__).with_name("probe_child.py")
_STILL_FOR = 0.7
_LONGEST_IMPORT = 55


class Outcome(msgspec.Struct, kw_only=True):
    module: str
    imported: bool = False
    finished: bool = False
    error: str | None = None  # an exception, or the child's death
    files: list[str] = []  # of its traceback
    hangs: bool = False
    at: str = ""  # the last module that it began to import
    targets: list[str] = []
    starts_a_runtime: bool | None = None  # of a GPU, by its import alone
    starts_threads: bool | None = None
    gpus: int | None = None
    cpus: int | None = None
    memory: int | None = None

    @property
    def failure(self) -> str | None:
        """Of the import itself."""
        if self.imported or not (self.error or self.hangs):
            return None
        return f"`import {self.module}` " + (f"fails: {self.error}" if self.error else f"hangs in {self.at}")


class Probe:
    """It starts at once, and runs while the doctor looks at other things."""

    def __init__(self, module: str, seconds: float) -> None:
        self._facts: dict[str, Any] = {"module": module, "at": module}
        self._child = subprocess.Popen(
            [sys.executable, _CHILD, module, str(int(seconds) + 5)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._started_at = self._moved_at = time.monotonic()
        self._cpu, self._unread = 0.0, b""

    def outcome(self, deadline: float) -> Outcome:
        """A child that is still working at the deadline is only slow; one that sleeps and does nothing hangs."""
        while (is_alive := self._listen()) and (now := time.monotonic()) < deadline:
            if self._is_working():
                self._moved_at = now
        outcome = msgspec.convert(self._facts, Outcome)
        if not (outcome.finished or is_alive) and (status := self._child.poll()) is not None:
            outcome.finished, outcome.error = True, f"Python {describe_exit(status)} in {outcome.at}"
        elif not outcome.finished:
            now = time.monotonic()
            outcome.hangs = now - self._moved_at > _STILL_FOR or now - self._started_at > _LONGEST_IMPORT
        return outcome

    def end(self) -> None:
        """It is not waited for: one that hangs in a driver cannot even die."""
        with contextlib.suppress(OSError):
            os.killpg(self._child.pid, signal.SIGKILL)

    def _listen(self) -> bool:
        """Whether there may be more to hear."""
        assert self._child.stdout
        had_exited = self._child.poll() is not None  # asked first, so that none of its last words is missed
        if not select.select([self._child.stdout], [], [], 0.05)[0]:
            return not had_exited
        if not (data := os.read(self._child.stdout.fileno(), 1 << 20)):
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._child.wait(0.1)
            return False
        *lines, self._unread = (self._unread + data).split(b"\n")
        for line in lines:
            with contextlib.suppress(msgspec.DecodeError):
                self._facts |= msgspec.json.decode(line, type=dict)
        self._moved_at = time.monotonic()
        time.sleep(0.01)  # an import tells of a thousand modules, which need not each wake us
        return not self._facts.get("finished")

    def _is_working(self) -> bool:
        try:
            process = psutil.Process(self._child.pid)
            before, self._cpu = self._cpu, sum(process.cpu_times()[:2])
            return self._cpu > before or process.status() != psutil.STATUS_SLEEPING
        except psutil.Error:
            return False
