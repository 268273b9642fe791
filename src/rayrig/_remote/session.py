"""The laptop's end of one request to the remote server."""

import contextlib
import itertools
import os
import select
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from rayrig._base.errors import RayrigError
from rayrig._base.host import files
from rayrig._base.host.output import CHUNK_BYTES, Outlet, write_all
from rayrig._base.log import passed_over
from rayrig._base.text import printable
from rayrig._remote import boot
from rayrig._remote.connection import Connection, LostError
from rayrig._remote.messages import Answer, Envelope, Exited, Failed, Hello, Last, Request, Sieve

Kind = TypeVar("Kind", bound=Answer)
_HELLO_SECONDS = 300  # for profiles and --setup
_ANSWER_SECONDS = 1800  # a snapshot of many files, on a busy file system
_QUICK_SECONDS = 60
_CLOSING_SECONDS = 5
_SSH_FAILED = 255
_STDOUT = Outlet(1)


class RefusedError(RayrigError):
    """The remote server has refused the request, so nothing is in doubt."""


class Session:
    """One request to the remote server. Its output is passed on while we wait for an answer."""

    def __init__(
        self,
        connection: Connection,
        request: Request,
        *,
        then: Iterable[bytes] = (),
        output: Callable[[bytes], object] = _STDOUT.write,
        needs_setup: bool = False,
    ) -> None:
        """`then` is its further input."""
        self._connection, self._host, mark = connection, connection.site.host, os.urandom(8).hex()
        self.pid: int | None = None  # the remote server's
        pipe, argv = subprocess.PIPE, connection.command(boot.FROM_STDIN)
        self._ssh = subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0, start_new_session=True)
        assert self._ssh.stdout and self._ssh.stderr
        self._outlets = {self._ssh.stdout.fileno(): output, self._ssh.stderr.fileno(): _to_stderr}
        self._sieves = {handle: Sieve(mark) for handle in self._outlets}
        self._greeted, self._noise = set[int](), b""
        self._answers = self._listen()
        self._deadline: float | None = None
        first = boot.script(connection.site, Envelope(request, mark), needs_setup=needs_setup)
        threading.Thread(target=self._feed, args=(itertools.chain([first], then),), daemon=True).start()

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *_: object) -> None:
        self._ssh.kill()
        self._ssh.wait()
        for stream in filter(None, (self._ssh.stdout, self._ssh.stderr)):
            stream.close()

    def answer(self, kind: type[Kind], seconds: float | None = None) -> Kind:
        """Without a limit, the job's own limits and ssh's keep-alives end the wait."""
        self._deadline = seconds and time.monotonic() + seconds
        answer = next(self._answers, None)
        if isinstance(answer, kind):
            return answer
        if isinstance(answer, Failed):
            raise RefusedError(f"on {self._host}: {answer.message}", answer.remedy, status=answer.status)
        raise self._failure()

    def wait(self, seconds: float | None = None) -> int:
        return self.answer(Exited, seconds).status

    def _feed(self, pieces: Iterable[bytes]) -> None:
        assert self._ssh.stdin
        with passed_over(OSError), self._ssh.stdin as stdin:
            for piece in pieces:
                write_all(stdin.fileno(), piece)

    def _listen(self) -> Iterator[Answer]:
        hello_by, last = time.monotonic() + _HELLO_SECONDS, list[Answer]()
        while self._sieves:
            ready = select.select(list(self._sieves), [], [], 1)[0]
            if not self._greeted and time.monotonic() > hello_by:
                raise RefusedError(f"rayrig has not started on {self._host} within {_HELLO_SECONDS} s", self._said())
            if not ready and self._deadline and time.monotonic() > self._deadline:
                raise LostError(f"rayrig on {self._host} does not answer")
            for handle in ready:
                data = os.read(handle, CHUNK_BYTES)
                for part in self._sieves[handle].sift(data) if data else [self._sieves.pop(handle).held]:
                    if isinstance(part, Hello):
                        self.pid = part.pid
                        self._greeted.add(handle)
                    elif isinstance(part, Last):
                        last = [part]
                        del self._sieves[handle]
                    elif not isinstance(part, bytes):
                        yield part
                    elif handle in self._greeted:
                        self._outlets[handle](part)
                    elif self._outlets[handle] is _to_stderr:
                        self._noise = (self._noise + part)[-CHUNK_BYTES:]
        with contextlib.suppress(subprocess.TimeoutExpired):  # the host may allow no new session before
            self._ssh.wait(_CLOSING_SECONDS)
        yield from last

    def _failure(self) -> RayrigError:
        status = self._ssh.returncode
        if status == _SSH_FAILED and not self._connection.is_open():
            return self._connection.lost()
        if self._greeted:
            return LostError(f"rayrig on {self._host} has ended before its time, with status {status}")
        if status == boot.SETUP_FAILED:
            return RefusedError(f"a line of --setup has failed in your home folder on {self._host}", self._said())
        if status == boot.NOT_FOUND:
            return RefusedError(boot.not_found(self._host), self._said() if self._connection.site.setup else "")
        if boot.FAR_COMMAND.encode() in self._noise:
            return RefusedError(f"rayrig on {self._host} is of a release that has no --via", "Upgrade it.")
        return RefusedError(f"rayrig does not start on {self._host} (status {status})", self._said())

    def _said(self) -> str:
        return "\n".join(map(printable, files.last_lines(self._noise, 4).splitlines()))


def ask(connection: Connection, request: Request, kind: type[Kind]) -> Kind:
    with Session(connection, request) as session:
        answer = session.answer(kind, _ANSWER_SECONDS)
        session.wait(_QUICK_SECONDS)
        return answer


def on_our_terminal(connection: Connection, request: Request) -> int:
    """ssh lends it to the remote server, with its size and every key."""
    path = f"/tmp/rayrig-{os.urandom(8).hex()}"
    run_plainly(connection, [*boot.INTO_A_FILE, path], boot.script(connection.site, Envelope(request, None)))
    with subprocess.Popen(connection.command([*boot.FROM_A_FILE, path], terminal=True)) as ssh:
        try:
            status = ssh.wait()
        finally:
            ssh.terminate()
    if status == _SSH_FAILED and not connection.is_open():
        raise connection.lost()
    return status


def run_plainly(connection: Connection, argv: list[str], stdin: bytes = b"") -> None:
    """A quick command, without rayrig."""
    try:
        done = subprocess.run(
            connection.command(argv), input=stdin, capture_output=True, timeout=_QUICK_SECONDS, start_new_session=True
        )
    except subprocess.TimeoutExpired:
        raise LostError(f"{connection.site.host} does not answer") from None
    if done.returncode:
        raise RayrigError(f"a command on {connection.site.host} has failed", files.last_lines(done.stderr, 2))


def _to_stderr(data: bytes) -> None:
    with passed_over(OSError):
        write_all(2, data)
