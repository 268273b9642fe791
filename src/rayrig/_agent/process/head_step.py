"""The first host's task in the step that starts the other nodes. That host's Ray runs under it.

Slingshot gives each step a network key, so GPUs can talk only within one. The first agent and the command stay outside,
with the input, open files and signals that the user gave them.
"""

import asyncio
import contextlib
import json
import os
import signal
import socket
import struct
import subprocess
import tempfile
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

from rayrig._agent.process.signals import heeded_signals
from rayrig._base.host import limits, processes
from rayrig._base.host.threads import in_thread, pauses
from rayrig._base.log import passed_over
from rayrig._providers import allocation

ARRIVAL_SECONDS = 30
_Place = tuple[str, int, int]


class HeadStep:
    """The head's connection to its host's task in the step, through which it starts the process that runs Ray."""

    def __init__(self, run: str, scratch: Path) -> None:
        self.network: dict[str, str] = {}  # the variables that the step has brought
        self._line: socket.socket | None = None
        self._pid = 0
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(_address(run))
        self._listener.listen()
        self.arrival = in_thread(self._accept, [_place(str(scratch)), _place("/dev/shm")])

    @property
    def is_there(self) -> bool:
        if self._line:
            with contextlib.suppress(BlockingIOError):
                return bool(self._line.recv(1, socket.MSG_DONTWAIT | socket.MSG_PEEK))
        return bool(self._line)

    def start(self, argv: Sequence[str], environ: Mapping[str, str], log: int, line: int) -> "StepProcess":
        """The number of `line` there is added to `argv` in the place of {line}."""
        assert self._line
        status, theirs = os.pipe()
        with tempfile.TemporaryFile("w+") as order, passed_over(OSError):  # its status then tells
            json.dump([argv, {**environ, **self.network}, os.getcwd()], order)
            order.seek(0)
            socket.send_fds(self._line, [b"."], [order.fileno(), log, line, theirs])
        os.close(theirs)
        return StepProcess(self._pid, status)

    def close(self) -> None:
        """So that the step can end."""
        for it in filter(None, (self._listener, self._line)):
            with passed_over(OSError):
                it.shutdown(socket.SHUT_RDWR)

    def _accept(self, places: list[_Place]) -> None:
        """A task in a container with process ids or a /tmp of its own is no use."""
        with self._listener, passed_over(OSError, ValueError):
            while (peer := _peer_of(line := self._listener.accept()[0]))[1] != os.getuid():
                line.close()
            if peer[0]:
                line.sendall(json.dumps(places).encode() + b"\n")
                self.network = json.loads(line.makefile("rb").readline())
                self._line, self._pid = line, peer[0]


class StepProcess:
    """What runs in a head step, handled like a child."""

    def __init__(self, head_step: int, status: int) -> None:
        self._head_step, self._status = head_step, in_thread(_status_from, status)

    async def wait(self, seconds: float) -> int | None:
        await asyncio.wait([self._status], timeout=seconds)
        return self._status.result() if self._status.done() else None

    def kill_tree(self) -> None:
        if not self._status.done():
            processes.kill_descendants(self._head_step)


def serve(run: str) -> int:
    """The task's end. It lasts as long as the agent does, which also judges the scheduler's signals."""
    for number in heeded_signals():
        signal.signal(number, lambda *_: None)
    limits.raise_soft_limits()
    processes.adopt_orphans()
    with socket.socket(socket.AF_UNIX) as line, passed_over(OSError, ValueError):
        if not any(line.connect_ex(_address(run)) == 0 for _ in pauses(ARRIVAL_SECONDS)):
            return 0
        places = json.loads(line.makefile("rb").readline())
        if _peer_of(line)[1] != os.getuid() or any(list(_place(it[0])) != it for it in places):
            return 0
        line.sendall(json.dumps(allocation.of_the_fabric(os.environ)).encode() + b"\n")
        while files := socket.recv_fds(line, 1, 4)[1]:
            _run_in_step(*files)
    processes.kill_descendants()
    return 0


def _run_in_step(order: int, log: int, line: int, status: int) -> None:
    def report() -> None:
        while (ended := os.wait())[0] != child.pid:  # the others are orphans
            pass
        child.returncode = os.waitstatus_to_exitcode(ended[1])
        processes.kill_descendants()
        with open(status, "w") as agent:
            agent.write(str(child.returncode))

    for earlier in (it for it in threading.enumerate() if it.name == "step_process"):
        processes.kill_descendants()
        earlier.join(ARRIVAL_SECONDS)
    with open(order) as file:
        argv, environ, folder = json.load(file)
    child = subprocess.Popen(
        [word.replace("{line}", str(line)) for word in argv],
        env=environ,
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
        pass_fds=[line],
        start_new_session=True,
    )
    os.close(log)
    os.close(line)
    threading.Thread(target=report, name="step_process", daemon=True).start()


def _status_from(pipe: int) -> int:
    """Slurm kills what a task has left."""
    with open(pipe) as file:
        return int(file.read() or -signal.SIGKILL)


def _address(run: str) -> str:
    return f"\0rayrig-step-{run}"


def _peer_of(line: socket.socket) -> tuple[int, int]:
    """Its process id, which is 0 if we cannot see it, and its user."""
    pid, user, _ = struct.unpack("iII", line.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return pid, user


def _place(path: str) -> _Place:
    found = os.stat(path) if os.path.exists(path) else None
    return (path, found.st_dev, found.st_ino) if found else (path, 0, 0)
