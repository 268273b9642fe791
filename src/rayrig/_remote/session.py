"""The laptop's end of one request to the remote server."""

import contextlib
import os
import select
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import rayrig
from rayrig._base.errors import RayrigError
from rayrig._base.host import files
from rayrig._base.host.output import CHUNK_BYTES, Outlet, write_all
from rayrig._base.log import passed_over
from rayrig._base.say import say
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
        self._connection, self._host, self._mark = connection, connection.site.host, os.urandom(8).hex()
        self._first = boot.script(connection.site, Envelope(request, self._mark), needs_setup=needs_setup)
        self._then, self._output, self._has_installed = then, output, False
        self.pid: int | None = None  # the remote server's
        self._deadline: float | None = None
        self._open()

    def _open(self) -> None:
        pipe, argv = subprocess.PIPE, self._connection.command(boot.FROM_STDIN)
        self._ssh = subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0, start_new_session=True)
        assert self._ssh.stdout and self._ssh.stderr
        self._outlets = {self._ssh.stdout.fileno(): self._output, self._ssh.stderr.fileno(): _to_stderr}
        self._sieves = {handle: Sieve(self._mark) for handle in self._outlets}
        self._greeted, self._noise, self._is_heard = set[int](), b"", threading.Event()
        self._answers = self._listen()
        threading.Thread(target=self._feed, args=(self._ssh, self._is_heard), daemon=True).start()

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
        if self._ssh.returncode == boot.NOT_FOUND and not (self._greeted or self._has_installed):
            self.__exit__()
            _install(self._connection)
            self._has_installed = True
            self._open()
            return self.answer(kind, seconds)
        raise self._failure()

    def wait(self, seconds: float | None = None) -> int:
        return self.answer(Exited, seconds).status

    def _feed(self, ssh: "subprocess.Popen[bytes]", is_heard: threading.Event) -> None:
        """The further input is only for a server that has started."""
        assert ssh.stdin
        with passed_over(OSError), ssh.stdin as stdin:
            write_all(stdin.fileno(), self._first)
            for piece in self._then if is_heard.wait(2 * _HELLO_SECONDS) else ():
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
                        self._is_heard.set()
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
        return RefusedError(f"rayrig does not start on {self._host} (status {status})", self._said())

    def _said(self) -> str:
        return "\n".join(map(printable, files.last_lines(self._noise, 4).splitlines()))


def _install(connection: Connection) -> None:
    host = connection.site.host
    say(f"bringing rayrig {rayrig.__version__} to {host}")
    try:
        done = subprocess.run(
            connection.command(boot.FROM_STDIN),
            input=boot.installer(connection.site),
            capture_output=True,
            timeout=_ANSWER_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise RefusedError(f"rayrig is not installed on {host} after {_ANSWER_SECONDS // 60} minutes") from None
    if done.returncode:
        said = map(printable, files.last_lines(done.stderr, 6).splitlines())
        remedy = "That takes a python3, room in RAYRIG_HOME, and a package index that pip and uv reach from there."
        raise RefusedError(f"cannot install rayrig on {host}", "\n".join([*said, remedy]))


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
