"""The command's stdin, stdout and stderr, where they cannot simply be ours."""

import asyncio
import fcntl
import os
import select
import signal
import struct
import termios
import time
import tty
from collections.abc import Callable
from typing import Any

from rayrig._agent.process.news import News
from rayrig._base.host.output import CHUNK_BYTES
from rayrig._base.host.processes import die_with_parent
from rayrig._base.host.threads import in_thread
from rayrig._base.log import passed_over

Write = Callable[[bytes], None]
TAIL_BYTES = 1 << 20
_MOST_IN_A_PIPE = 1 << 20


class Streams:
    """The pipes or the terminal between the command and us, and the threads that copy through them."""

    def __init__(self, news: News | None = None) -> None:
        self.news = news
        self.tails: dict[int, bytearray] = {}  # the ends of what was relayed, by stream
        self._theirs: dict[int, int] = {}
        self._pumps: list[tuple[int, int, Write]] = []
        self._is_done, self._say_done = os.pipe()
        self._terminal: int | None = None
        self._writing = set[int]()

    def feed(self) -> int:
        """Returns where to write the command's input."""
        self._theirs[0], ours = os.pipe()
        return ours

    def relay(self, write: Write, *streams: int) -> None:
        """Several streams through one pipe keep their order."""
        ours, theirs = os.pipe()
        self._theirs |= dict.fromkeys(streams, theirs)
        self._pumps.append((streams[0], ours, write))

    def relay_as_a_terminal(self, write: Write, *streams: int) -> None:
        """For streams of ours that are one. The command still has a terminal there, and the real one for its input."""
        ours, theirs = os.openpty()
        tty.setraw(theirs)
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, fcntl.ioctl(streams[0], termios.TIOCGWINSZ, bytes(8)))
        self._theirs |= dict.fromkeys(streams, theirs)
        self._pumps.append((streams[0], ours, write))

    def open_terminal(self, size: tuple[int, int], write: Write) -> int:
        """Returns where to write what is typed."""
        self._terminal, theirs = os.openpty()
        self._theirs = dict.fromkeys((0, 1, 2), theirs)
        self._pumps.append((1, os.dup(self._terminal), write))
        self.resize(size)
        return os.dup(self._terminal)

    def resize(self, size: tuple[int, int]) -> None:
        if self._terminal is not None:
            fcntl.ioctl(self._terminal, termios.TIOCSWINSZ, struct.pack("4H", *size, 0, 0))

    def for_command(self) -> dict[str, Any]:
        """Unless it has a terminal of its own, it is in our process group, as if the shell had started it."""

        def prepare() -> None:
            die_with_parent()
            if self._terminal is not None:
                os.setsid()
                fcntl.ioctl(0, termios.TIOCSCTTY, 0)
                for key in (signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP):  # a daemon above us may ignore them
                    signal.signal(key, signal.SIG_DFL)

        given = {("stdin", "stdout", "stderr")[stream]: handle for stream, handle in self._theirs.items()}
        return {**given, "close_fds": False, "preexec_fn": prepare}

    def activity(self) -> object:
        """It differs whenever the command has written news, or waits for our reader."""
        return self.news and self.news.pieces, time.monotonic() if self._writing else None

    @property
    def may_show_progress(self) -> bool:
        """Whether this attempt has written anything that the last has not, for all that we can tell."""
        return not (self.news and {1, 2} <= {*self._theirs}) or self.news.is_unlike_earlier_attempts

    async def pump(self, *, for_several_commands: bool = False) -> None:
        """From the command's start until all that it wrote has been passed on."""
        for handle in () if for_several_commands else set(self._theirs.values()):
            os.close(handle)
        await asyncio.gather(*(in_thread(self._pump, *pump) for pump in self._pumps))

    def finish(self) -> None:
        """The command has ended. Its daemons may hold its streams open, so we wait for no end of file."""
        os.close(self._say_done)

    def _pump(self, stream: int, source: int, write: Write) -> None:
        tail, waiting, left = self.tails.setdefault(stream, bytearray()), select.poll(), _MOST_IN_A_PIPE
        for handle in (source, self._is_done):
            waiting.register(handle, select.POLLIN)
        # A terminal's end is an error, and a reader that has gone is passed on as SIGPIPE.
        with open(source, "rb", buffering=0) as reader, passed_over(OSError):
            while left > 0 and source in (ready := dict(waiting.poll())) and (data := reader.read(CHUNK_BYTES)):
                left -= len(data) if self._is_done in ready else 0
                tail += data
                del tail[:-TAIL_BYTES]
                if self.news:
                    self.news.read(data)
                self._writing.add(stream)
                try:
                    write(data)
                finally:
                    self._writing.discard(stream)
