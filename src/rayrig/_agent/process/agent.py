"""What every role has: its spec, its children, its record, and the one outcome that comes first."""

import abc
import asyncio
import signal
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from rayrig._agent.process.console import Console
from rayrig._agent.process.head_step import HeadStep
from rayrig._agent.process.news import News
from rayrig._agent.process.notifier import Notifier
from rayrig._agent.process.recorder import Recorder
from rayrig._agent.process.signals import Signals
from rayrig._agent.process.streams import Streams
from rayrig._base.errors import RayrigError
from rayrig._base.host.children import Child, Children
from rayrig._base.host.network import host_name
from rayrig._base.host.processes import shell_status
from rayrig._base.host.steady import steady_time
from rayrig._base.host.threads import in_thread
from rayrig._base.model.failure import Failure, failure_of
from rayrig._base.text import printable, storable
from rayrig._ray.hooks.this_node import PROGRAM
from rayrig._run.agent_spec import AgentSpec, Shell
from rayrig._run.outcome import ENDING_SIGNALS, SIGNAL_LAG, Outcome, Reason
from rayrig._run.phase import Phase
from rayrig._run.record import ClusterRecord, Contact
from rayrig._run.run_log import Entry
from rayrig._transport.stdio.link import Link
from rayrig._transport.stdio.messages import CallDone, Ended, Order, Signal, Unstarted

_GRACE = 5
_SCHEDULERS_GRACE = 30
_STORE_SECONDS = 20


class Role(abc.ABC):
    """What an agent is there for, such as being the head or a worker. The role alone knows how far things have got."""

    @property
    @abc.abstractmethod
    def phase(self) -> Phase: ...

    @property
    def is_under_way(self) -> bool:
        """Whether a failure now means that a working cluster was lost, and not that one has failed to start."""
        return self.phase is Phase.RUN

    @abc.abstractmethod
    async def run(self) -> None:
        """Play the role. This is cancelled when the first outcome comes, and returning ends nothing."""

    @abc.abstractmethod
    async def wind_down(self, outcome: Outcome) -> int:
        """Tidy up, call `Agent.conclude`, and return the exit status."""

    def hear(self, news: Unstarted | CallDone) -> None:
        """Take news of the other agents, or of a call that our launcher has made for us."""
        return

    def ask_if_notice(self) -> Awaitable[bool] | None:
        """Find out whether a SIGTERM only begins a grace time. None says at once that it does not."""
        return None


class Agent:
    """The process that rayrig has on each node. It plays one role until the first outcome comes."""

    def __init__(self, spec: AgentSpec, console: Console, scratch: Path) -> None:
        self.spec, self.settings, self.console, self.scratch = spec, spec.settings, console, scratch
        self.host = spec.label or host_name()
        self.started_at = steady_time()
        self.children, self.streams = (
            Children(),
            Streams(News() if spec.settings.stall or spec.settings.restarts else None),
        )
        self.signals = Signals(self._on_signal, self._pass_on, self._on_abandoned)
        self.notifier = Notifier(spec, self.children.start, console.say, self.streams.tails)
        self.recorder = Recorder(spec.record, host_name()) if spec.record else None
        self.command: Child | None = None
        self.links: list[Link] = []
        self.head_step = HeadStep(spec.id, scratch) if spec.has_head_step else None
        self._pumping: asyncio.Task[Outcome | None] | None = None
        self._outcome: asyncio.Future[tuple[Outcome, float]] = asyncio.get_running_loop().create_future()
        self._is_hurried = asyncio.Event()
        self._tasks: set[asyncio.Task[object]] = set()
        self._signalled_at: dict[int, float] = {}
        self._grace = _GRACE

    @property
    def phase(self) -> Phase:
        return self._role.phase

    @property
    def is_ending(self) -> bool:
        return self._outcome.done()

    @property
    def was_terminated(self) -> bool:
        return signal.SIGTERM in self._signalled_at

    @property
    def was_signalled(self) -> bool:
        """To end. A command that saves first may take any time over that."""
        return bool(self._signalled_at)

    async def play(self, role: Role) -> int:
        """Play the role until the first outcome, stop the command, wind the role down, and return the status."""
        self._role, loop = role, asyncio.get_running_loop()

        def obey(order: Order) -> None:
            loop.call_soon_threadsafe(self._obey, order)

        def abandoned() -> None:
            loop.call_soon_threadsafe(self._on_abandoned)

        running = self.in_background(role.run())
        if self.recorder:
            self.in_background(self.recorder.run())
        self.console.connect(self.spec, self.streams, obey, abandoned)
        outcome, ended_at = await self._outcome
        running.cancel()
        job = self.spec.record.route.job_id if self.spec.record else None
        if is_scheduled := bool(job and self._pumping):
            await asyncio.sleep(SIGNAL_LAG if outcome.reason == "node-lost" else SIGNAL_LAG / 10)
        since = {number: ended_at - heard_at for number, heard_at in self._signalled_at.items()}
        outcome = outcome.in_light_of(since, is_scheduled=is_scheduled)
        return await role.wind_down(
            await self._finish_command(outcome, has_signal=is_scheduled and self.was_terminated)
        )

    def in_background(self, work: Coroutine[Any, Any, object]) -> "asyncio.Task[Any]":
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._on_task_done)
        return task

    def end(self, outcome: Outcome) -> None:
        if not self._outcome.done():
            self._outcome.set_result((outcome, time.monotonic()))

    def fail(self, failure: Failure, reason: Reason | None = None) -> None:
        self.end(Outcome.of_failure(failure, reason or ("node-lost" if self._role.is_under_way else "not-started")))

    def failure(self, cause: str, remedy: str = "", **fields: Any) -> Failure:
        return Failure(**{"phase": self.phase, "host": self.host, "cause": cause, "remedy": remedy, **fields})

    def start_others(self, contact: Contact) -> None:
        for shell in self.spec.others:
            self.in_background(self._start_other(shell, contact))

    def recall(self, host: str, contact: Contact) -> None:
        """Start an agent there again, if we or our launcher started the first."""
        if self.head_step and self.head_step.network:
            self._role.hear(Unstarted((host,), self.failure("a new step would lack the network's key", host=host)))
        elif shell := next((it for it in self.spec.others if host in it.hosts), None):
            self.in_background(self._start_other(shell.only_on(host), contact))
        elif not self.console.recall(host):
            self._role.hear(Unstarted((host,), self.failure("rayrig cannot start there again", host=host)))

    async def close_links(self) -> None:
        if self.head_step:
            self.head_step.close()
        await asyncio.gather(*(link.close(2) for link in self.links))

    async def be_on_record(self) -> None:
        """Before the command starts, which may look for that at once."""
        if self.recorder:
            await self.recorder.stored(2)

    async def run_command(self, environ: Mapping[str, str], argv: Sequence[str]) -> Outcome:
        if self.is_ending:
            return self._outcome.result()[0]
        try:
            self.command = command = self.children.start(
                argv, env={**environ, PROGRAM: self.spec.id}, **self.streams.for_command()
            )
        except OSError as error:
            status = 127 if isinstance(error, FileNotFoundError) else 126
            remedy = f"Did you mean `python {argv[0]}`?" if argv[0].endswith(".py") else ""
            cause = f"cannot run {printable(argv[0])}: {error.strerror}"
            return Outcome.of_failure(self.failure(cause, remedy, status=status), "not-started")
        self._pumping = self._pumping or asyncio.create_task(self._pump())
        await command.exited.wait()
        return Outcome.of_command(shell_status(command.process.returncode))

    async def stop_command(self, seconds: float = _GRACE, *, has_signal: bool = False) -> None:
        if command := self.command:
            if not has_signal:
                command.send_signal(signal.SIGTERM)
            await command.wait(seconds)
            command.kill_tree()
            self.command = None

    async def conclude(self, outcome: Outcome, *, is_final: bool = True, **fields: Any) -> ClusterRecord | None:
        """The last word, to the user and in the record."""
        if outcome.failure and is_final:
            self.console.failed(outcome.failure)
        elif outcome.failure:
            self.console.say(f"warning: {replace(outcome.failure, remedy='')}")
        if not self.recorder:
            return None
        self.recorder.log(Entry(kind="Ended", text=storable(f"the attempt has ended: {outcome.summary}")))
        self.recorder.set(self.recorder.record.ended(outcome, **fields))
        await self.recorder.stored(_STORE_SECONDS)
        await self.patiently(in_thread(self.console.emit, Ended(self.recorder.record)), None)
        return self.recorder.record

    async def patiently(self, work: "asyncio.Future[Any]", seconds: float | None) -> None:
        """Output waits for its reader as any program's does, until we are told to stop."""
        hurried = asyncio.create_task(self._is_hurried.wait())
        await asyncio.wait([work, hurried], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        hurried.cancel()
        await asyncio.wait([work], timeout=self._grace)

    async def _start_other(self, shell: Shell, contact: Contact) -> None:
        link = await Link(shell, start=self.children.start).open()
        self.links.append(link)
        link.send(replace(self.spec.for_workers(shell, contact), output="shown"))
        self.in_background(link.watch_hosts(self._role.hear))
        async for _ in link.events():
            pass
        if shell.head_step_on and self.head_step:
            self.head_step.close()
        if not link.is_ready.is_set():
            self._role.hear(Unstarted(shell.hosts, link.failure()))

    async def _pump(self) -> Outcome | None:
        try:
            await self.streams.pump(for_several_commands=self.spec.role == "head")
        except RayrigError as error:
            self.end(outcome := Outcome.of_failure(failure_of(error, self.phase, self.host), "failed"))
            return outcome
        return None

    async def _finish_command(self, outcome: Outcome, *, has_signal: bool) -> Outcome:
        if not self._pumping:
            return outcome
        await self.stop_command(_SCHEDULERS_GRACE if has_signal else self._grace, has_signal=has_signal)
        self.streams.finish()
        await self.patiently(self._pumping, None if outcome.reason in ("finished", "failed") else 0)
        unwritten = self._pumping.result() if self._pumping.done() else None
        return unwritten if unwritten and not outcome.failure else outcome

    def _obey(self, order: Order) -> None:
        if isinstance(order, Signal):
            self.signals.ordered(signal.Signals[order.name])
        elif isinstance(order, Unstarted | CallDone):
            self._role.hear(order)

    def _on_signal(self, number: int) -> None:
        # srun and mpirun give Ctrl-C to every rank, and the command may yet catch it and go on.
        is_for_the_command = number == signal.SIGINT and self.spec.placement.rank and self.phase == Phase.RUN
        if number in ENDING_SIGNALS and not is_for_the_command:
            self._signalled_at[number] = time.monotonic()
            if self.recorder:
                self.recorder.log(Entry(kind="Signal", text=f"rayrig has got {signal.Signals(number).name}"))
            if self.is_ending or number == signal.SIGTERM:
                self._is_hurried.set()
            if not self.command or self.command.exited.is_set():
                self._unless_notice(number, lambda: self.end(Outcome(128 + number, "cancelled")))

    def _pass_on(self, number: int) -> None:
        self._unless_notice(number, lambda: self.command.send_signal(number) if self.command else None)

    def _unless_notice(self, number: int, act: Callable[[], None]) -> None:
        async def ask_first(is_notice: Awaitable[bool]) -> None:
            if await is_notice and not self.is_ending:
                self._signalled_at.pop(number, None)
                self._is_hurried.clear()
            else:
                act()

        asking = self._role.ask_if_notice() if number == signal.SIGTERM else None
        self.in_background(ask_first(asking)) if asking else act()

    def _on_abandoned(self) -> None:
        self._grace, self._signalled_at[signal.SIGHUP] = 1, time.monotonic()
        self._is_hurried.set()
        self.end(Outcome(128 + signal.SIGHUP, "cancelled"))

    def _on_task_done(self, task: "asyncio.Task[object]") -> None:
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
