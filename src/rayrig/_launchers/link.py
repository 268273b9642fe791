"""Our end of a command that starts agents: orders go to its stdin, and events come from its stdout."""

import contextlib
import os
import queue
import subprocess
import tempfile
import threading
from collections.abc import Iterable

from rayrig._errors import RayrigError
from rayrig._host import files
from rayrig._host.environ import changed
from rayrig._host.processes import describe_exit, shell_status
from rayrig._model.failure import Failure
from rayrig._model.ticket import Event, Helper, Order, Ready, Ticket, line_of, parse_event

News = queue.SimpleQueue[tuple["Link", Event | None]]  # None: the command has ended


class Link:
    def __init__(self, helper: Helper, news: News, *, in_foreground: bool = False) -> None:
        """In the foreground, its stderr is ours, and so is its stdout once it is ready."""
        self.helper, self._news, self._in_foreground = helper, news, in_foreground
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 - open as long as the link
        self._writing = threading.Lock()
        self._ended = threading.Event()
        try:
            self._process = subprocess.Popen(
                helper.argv,
                env=changed(os.environ, helper.environ),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=None if in_foreground else self._errors,
                start_new_session=True,  # Ctrl-C goes to the command, as an order
            )
        except OSError as error:
            raise RayrigError(f"cannot run {helper.argv[0]}: {error.strerror}") from None
        threading.Thread(target=self._listen, daemon=True).start()

    def send(self, message: Ticket | Order, patience: float = -1) -> bool:
        """False if the agent is gone, or has not read earlier orders for that long."""
        assert self._process.stdin
        if not self._writing.acquire(timeout=patience):
            return False
        try:
            _write_all(self._process.stdin.fileno(), line_of(message))
        except (OSError, ValueError):
            return False
        finally:
            self._writing.release()
        return True

    def send_in_background(self, messages: Iterable[Ticket | Order]) -> None:
        threading.Thread(target=lambda: all(map(self.send, messages)), daemon=True).start()

    def wait(self, seconds: float | None) -> int | None:
        return shell_status(self._process.returncode) if self._ended.wait(seconds) else None

    def hang_up(self) -> None:
        """Which ends an agent, unless it has detached."""
        assert self._process.stdin
        with contextlib.suppress(OSError):
            self._process.stdin.close()

    def terminate(self) -> None:
        self._process.terminate()

    def failure(self) -> Failure:
        program = os.path.basename(self.helper.argv[0])
        cause = f"{program} {describe_exit(self._process.returncode)}"
        return Failure(phase="meet", host=",".join(self.helper.hosts[:8]), cause=cause, log_tail=self._last_errors())

    def parting_words(self) -> list[str]:
        """What its agents said after they were ready, such as where they kept files. Errors go to the head."""
        said = (
            line.removeprefix("rayrig: ") for line in self._last_errors().splitlines() if line.startswith("rayrig: ")
        )
        return [text for text in said if not text.startswith("error")]

    def _last_errors(self) -> str:
        size = os.fstat(self._errors.fileno()).st_size
        return files.last_lines(os.pread(self._errors.fileno(), 8192, max(0, size - 8192)))

    def _listen(self) -> None:
        assert self._process.stdout
        with self._process.stdout as output, contextlib.suppress(OSError):
            for line in output:
                if (event := parse_event(line)) is None:
                    os.write(2 if self._in_foreground else self._errors.fileno(), line)
                    continue
                self._news.put((self, event))
                if isinstance(event, Ready) and self._in_foreground:
                    while data := output.read1():  # type: ignore[attr-defined]
                        _write_all(1, data)
        self._process.wait()
        self._ended.set()
        self._news.put((self, None))


def _write_all(handle: int, data: bytes) -> None:
    unsent = memoryview(data)
    while unsent:
        unsent = unsent[os.write(handle, unsent) :]
