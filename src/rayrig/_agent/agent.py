"""What every role has: its ticket, its children, and the one ending that comes first."""

import asyncio
import math
import os
import signal
import time
from collections.abc import Callable, Coroutine, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from rayrig._agent.children import Child, Children
from rayrig._agent.console import Console
from rayrig._agent.signals import ENDING, Signals
from rayrig._errors import RayrigError
from rayrig._host.network import host_name
from rayrig._host.processes import die_with_parent, shell_status
from rayrig._model.failure import Failure, failure_of
from rayrig._model.ticket import Lost, Order, Signal, Ticket

_GRACE = 5
_SIGNAL_LAG = 1
_SCHEDULERS_GRACE = 30


class Ending(NamedTuple):
    status: int
    failure: Failure | None = None

    @property
    def went_wrong(self) -> bool:
        """As opposed to going well, or being told to stop."""
        return self.status not in (0, 128 + signal.SIGPIPE, *(128 + number for number in ENDING))


class Role(Protocol):
    async def run(self) -> None:
        """Cancelled when the ending comes; returning is no ending."""

    async def wind_down(self, ending: Ending) -> int: ...


class Agent:
    def __init__(self, ticket: Ticket, console: Console, scratch: Path) -> None:
        self.ticket, self.settings, self.console, self.scratch = ticket, ticket.settings, console, scratch
        self.host = ticket.label or host_name()
        self.phase = "inspect"
        self.started_at = time.time()
        self.children = Children()
        self.signals = Signals(self._on_signal, self._on_abandoned)
        self.command: Child | None = None
        self.on_lost: Callable[[Lost], None] = lambda lost: self.fail(lost.failure)
        self._ending: asyncio.Future[Ending] = asyncio.get_running_loop().create_future()
        self._tasks: set[asyncio.Task[None]] = set()
        self._terminated_at = -math.inf
        self._grace = _GRACE

    @property
    def is_ending(self) -> bool:
        return self._ending.done()

    async def play(self, role: Role) -> int:
        loop = asyncio.get_running_loop()

        def obey(order: Order) -> None:
            loop.call_soon_threadsafe(self._obey, order)

        def abandoned() -> None:
            loop.call_soon_threadsafe(self._on_abandoned)

        self.console.follow(self.ticket, obey, abandoned)
        running = self.in_background(role.run())
        ending = await self._ending
        running.cancel()
        ending = await self._explained(ending)
        await self._stop_command()
        return await role.wind_down(ending)

    def in_background(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._on_task_done)
        return task

    def end(self, status: int, failure: Failure | None = None) -> None:
        if not self._ending.done():
            self._ending.set_result(Ending(status, failure))

    def fail(self, failure: Failure) -> None:
        self.end(failure.status, failure)

    def failure(self, cause: str, remedy: str = "", **fields: Any) -> Failure:
        return Failure(**{"phase": self.phase, "host": self.host, "cause": cause, "remedy": remedy, **fields})

    async def run_command(self, argv: Sequence[str], environ: Mapping[str, str]) -> None:
        """In our own process group and with our open files, as if the shell had started it."""
        try:
            self.command = self.children.start(
                argv, env=environ, stdin=self.console.command_input, close_fds=False, preexec_fn=die_with_parent
            )
        except OSError as error:
            status = 127 if isinstance(error, FileNotFoundError) else 126
            remedy = f"Did you mean `python {argv[0]}`?" if argv[0].endswith(".py") else ""
            return self.fail(self.failure(f"cannot run {argv[0]}: {error.strerror}", remedy, status=status))
        if self.console.command_input is not None:
            os.close(self.console.command_input)
        await self.command.exited.wait()
        return self.end(shell_status(self.command.process.returncode))

    async def _explained(self, ending: Ending) -> Ending:
        """A scheduler that ends a job signals all of its processes, ours maybe last. That is then the cause."""
        if not (ending.failure and self.command and self.ticket.placement.job_id):
            return ending
        await asyncio.sleep(_SIGNAL_LAG)
        if time.monotonic() - self._terminated_at < _SCHEDULERS_GRACE:
            self._grace = _SCHEDULERS_GRACE
            return Ending(128 + signal.SIGTERM)
        return ending

    async def _stop_command(self) -> None:
        if self.command:
            if self._grace != _SCHEDULERS_GRACE:  # else it has had its signal
                self.command.send_signal(signal.SIGTERM)
            await self.command.wait(self._grace)
            self.command.kill_tree()

    def _obey(self, order: Order) -> None:
        if isinstance(order, Signal):
            self._on_signal(signal.Signals[order.name], to_whole_group=False)
        elif isinstance(order, Lost):
            self.on_lost(order)

    def _on_signal(self, number: int, to_whole_group: bool) -> None:
        if self.command:
            if number == signal.SIGTERM:
                self._terminated_at = time.monotonic()
            if not to_whole_group:
                self.command.send_signal(number)
        # srun and mpirun give Ctrl-C to every rank, and the command may yet catch it and go on.
        elif number in ENDING and not (number == signal.SIGINT and self.ticket.placement.rank and self.phase == "run"):
            self.end(128 + number)

    def _on_abandoned(self) -> None:
        self._grace = 1
        self.end(128 + signal.SIGHUP)

    def _on_task_done(self, task: "asyncio.Task[None]") -> None:
        self._tasks.discard(task)
        error = None if task.cancelled() else task.exception()
        if isinstance(error, RayrigError):
            self.fail(failure_of(error, self.phase, self.host))
        elif isinstance(error, OSError):
            self.fail(self.failure(str(error)))
        elif error:
            import traceback

            trace = "".join(traceback.format_exception(error))
            self.fail(self.failure("rayrig's agent has a bug", "Please report it.", log_tail=trace))
