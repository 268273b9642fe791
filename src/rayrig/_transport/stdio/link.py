"""Our end of a shell that starts agents. They end when it hangs up, unless they were told to detach."""

import asyncio
import contextlib
import os
import random
import re
import signal
import subprocess
import tempfile
from collections.abc import AsyncIterator, Callable, Iterable

from msgspec.structs import replace

from rayrig._base import codec
from rayrig._base.environ import changed
from rayrig._base.errors import RayrigError
from rayrig._base.host import files, processes
from rayrig._base.host.children import Child
from rayrig._base.host.output import write_all
from rayrig._base.hostlist import expand_hosts
from rayrig._base.log import passed_over
from rayrig._base.model.failure import ClusterError, Failure
from rayrig._run.agent_spec import AgentSpec, Shell
from rayrig._transport import ssh
from rayrig._transport.stdio import messages
from rayrig._transport.stdio.messages import Detach, Event, Failed, Input, Order, Ready, Taken, Unstarted
from rayrig._transport.stdio.stderr_relay import Relay

# The agent reads all orders at once, and holds this many of input. So a signal never waits behind them.
_UNANSWERED = 16
_LONGEST_LINE = 4 << 20
_PAUSES_AFTER_A_DROP = (0.5, 1, 2, 4, 8, 8, 8, 8, 8, 8)


class Link:
    """A running command that starts agents, such as ssh or srun, with orders going in and events coming out."""

    def __init__(self, shell: Shell, *, shows_errors: bool = False, start: Callable[..., Child] = Child.start) -> None:
        self.shell, self._unready = shell, len(shell.hosts)
        self.is_ready = asyncio.Event()  # all of its agents are
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 - no pipe, since the agents may outlive us
        self._noise = 2 if shows_errors else self._errors.fileno()
        self._failures: dict[str, Failure] = {}  # by host
        self._room, self._unanswered = asyncio.Event(), 0
        self._start = start
        self._unheard: list[bytes] | None = []  # what we have sent, until it is plain that the shell has got through
        self._launch()

    def _launch(self) -> None:
        shell = self.shell
        self._relay = Relay() if shell.is_ssh and self._noise == 2 else None
        try:
            self._child = self._start(
                shell.argv,
                env=changed(os.environ, shell.environ),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._relay.inlet if self._relay else self._noise,
                start_new_session=True,  # Ctrl-C goes to the command, as an order
            )
        except OSError as error:
            raise RayrigError(f"cannot run {shell.argv[0]}: {error.strerror}") from None
        finally:
            if self._relay:
                os.close(self._relay.inlet)
        assert self._child.process.stdin
        processes.keep_from_forks(self._child.process.stdin)

    async def open(self) -> "Link":
        loop, process = asyncio.get_running_loop(), self._child.process
        self._lines = asyncio.StreamReader(_LONGEST_LINE)
        self._orders, _ = await loop.connect_write_pipe(asyncio.Protocol, process.stdin)
        self._reading, _ = await loop.connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(self._lines), process.stdout
        )
        self._orders.write(self.shell.first_input)
        return self

    @property
    def status(self) -> int | None:
        return processes.shell_status(self._child.process.returncode) if self._child.exited.is_set() else None

    def send(self, message: AgentSpec | Order) -> None:
        line = f"{message.encode()}\n".encode() if isinstance(message, AgentSpec) else codec.line(message)
        if self._unheard is not None:
            self._unheard.append(line)
        if not self._orders.is_closing():
            self._orders.write(line)

    async def feed(self, data: bytes) -> None:
        """One piece of input, or an empty one for its end. It waits while the agent has no room."""
        while self._unanswered >= _UNANSWERED:
            await self._wait_for_room()
        self._unanswered += 1
        self.send(Input(data))

    async def events(self) -> AsyncIterator[Event]:
        """Until the shell has ended. Raises ClusterError for a line that is garbled."""
        for pause in (*_PAUSES_AFTER_A_DROP, None):
            try:
                while line := await self._lines.readline():
                    self._unheard = None
                    if event := self._noted(line):
                        yield event
            except ValueError as error:
                raise ClusterError(self._failed(f"{self._program} has garbled a message of ours ({error})")) from None
            await self._child.exited.wait()
            if self._relay:
                await self._relay.finish()
            if not (pause and await self._has_called_again(pause)):
                return

    async def watch_hosts(self, report: Callable[[Unstarted], None]) -> None:
        """For those whose task ends before it is ready, while the shell goes on with the others."""
        known = set[str]()
        while (pattern := self.shell.names_ended_hosts) and self.status is None and not self.is_ready.is_set():
            named = (host for hosts in re.findall(pattern, self._errors_so_far()) for host in expand_hosts(hosts))
            for host in sorted(({*named} & {*self.shell.hosts}) - known):
                known.add(host)
                silent = replace(self._failed("rayrig has ended there before it joined"), host=host)
                report(Unstarted((host,), self._failures.get(host, silent)))
            await asyncio.sleep(0.2)

    async def detach(self, seconds: float) -> None:
        """ssh would stay for as long as its agents do, and srun has to."""
        self._unanswered = len(self.shell.hosts)
        self.send(Detach())
        with contextlib.suppress(asyncio.TimeoutError):
            while self._unanswered and self.status is None:
                await asyncio.wait_for(self._wait_for_room(), seconds)
        await self.close(0 if self.shell.is_ssh else None)

    async def close(self, seconds: float | None) -> None:
        """Hang up, and end the shell after that long. srun needs a moment to close its step."""
        self._unheard = None
        if not self._orders.is_closing():
            self._orders.abort()
        if seconds is not None and await self._child.wait(seconds) is None:
            self._child.send_signal(signal.SIGTERM)
        if seconds is None or self.status is None:
            self._reading.close()

    def failure(self) -> Failure:
        """Of a shell that has ended before its time."""
        how = processes.describe_exit(self._child.process.returncode)
        return next(iter(self._failures.values()), None) or self._failed(f"{self._program} {how}")

    def complaints(self) -> str:
        return files.last_lines(self._errors_so_far(8192).encode())

    def parting_words(self) -> Iterable[str]:
        """What its agents said after they were ready, such as where they kept files. Errors go to the head."""
        ours = (line.removeprefix("rayrig: ") for line in self.complaints().splitlines() if line.startswith("rayrig: "))
        return [text for text in ours if not text.startswith("error")]

    async def _has_called_again(self, pause: float) -> bool:
        """A jump host drops connections when too many begin at once."""
        said = self._relay.last_words.decode(errors="replace") if self._relay else self.complaints()
        if self._unheard is None or not (self.shell.is_ssh and ssh.was_dropped(self.status, said)):
            return False
        await asyncio.sleep(pause * random.uniform(0.5, 1.5))
        if self._unheard is None:
            return False
        self._errors.seek(0)
        self._errors.truncate()
        self._launch()
        await self.open()
        self._orders.writelines(self._unheard or [])
        return True

    def _errors_so_far(self, most: int = 1 << 20) -> str:
        size = os.fstat(self._errors.fileno()).st_size
        return os.pread(self._errors.fileno(), most, max(0, size - most)).decode(errors="replace")

    async def _wait_for_room(self) -> None:
        self._room.clear()
        await self._room.wait()

    @property
    def _program(self) -> str:
        return os.path.basename(self.shell.argv[0])

    def _failed(self, cause: str) -> Failure:
        return Failure(phase="meet", host=",".join(self.shell.hosts[:8]), cause=cause, log_tail=self.complaints())

    def _noted(self, line: bytes) -> Event | None:
        event = messages.parse_event(line)
        if event is None:
            with passed_over(OSError):
                write_all(self._noise, line)
        elif isinstance(event, Taken):
            self._unanswered -= 1
            self._room.set()
        elif isinstance(event, Failed):
            self._failures[event.failure.host] = event.failure
        elif isinstance(event, Ready):
            self._unready -= 1
            if not self._unready:
                self.is_ready.set()
        return event
