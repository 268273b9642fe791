"""The agents of one launch, on their links: bringing them up, serving the command, and letting go."""

import asyncio
import signal
from collections.abc import Coroutine, Sequence
from typing import Any

from msgspec.structs import replace

from rayrig._base.errors import RayrigError
from rayrig._base.host.children import Child
from rayrig._base.host.output import Outlet, our_input
from rayrig._base.host.threads import in_thread
from rayrig._base.model.failure import CLUSTER_FAILED, ClusterError, Failure, failure_of
from rayrig._base.say import progress, say
from rayrig._launchers import terminal
from rayrig._run import calls, records, recovery, transitions
from rayrig._run.agent_spec import AgentSpec, Shell
from rayrig._run.outcome import ENDING_SIGNALS, Outcome
from rayrig._run.record import ClusterRecord, Contact
from rayrig._transport.folder.shipping import Shipper
from rayrig._transport.stdio import messages
from rayrig._transport.stdio.link import Link

_CONNECT_SECONDS = 60  # beyond the agents' own time-outs, for the shells that start them
_PARTING_SECONDS = 5
_NO_INPUT = "The prefix of --wrap has to pass on stdin, as Docker does with -i, and to run the words that follow it."
_LINK_LOST = "The link is lost. What runs there ends as soon as it notices."


class HeadLostError(ClusterError):
    """The head has gone, or the link to it has, though nobody has told it to end."""


class AgentGroup:
    """The agents that a launcher has started through shells such as ssh, srun or a container."""

    def __init__(self, spec: AgentSpec, shells: Sequence[Shell], *, in_foreground: bool, ships_folder: bool) -> None:
        self.shipper = Shipper(spec.name, spec.settings.ignore) if ships_folder else None
        self._spec = replace(spec, folder=self.shipper.folder) if self.shipper else spec
        self._shells, self._in_foreground = shells, in_foreground
        self._links: list[Link] = []
        self._tasks: list[asyncio.Task[None]] = []
        self._outlet = Outlet(1, is_kept=spec.output == "kept")
        self._writing: asyncio.Future[None] | None = None
        self._is_over = asyncio.Event()
        self._result: int | BaseException = 0
        self._first_ready: messages.Ready | None = None
        self._contact: Contact | None = None
        self._is_cancelled = False
        self.record = spec.record  # as the first agent last told it
        self.ready: messages.Ready | None = None  # the first agent's word, once the others have given theirs or gone

    async def run(self) -> int:
        """Returns the exit status, or 0 once the agents have detached."""
        outcome = Outcome(128 + signal.SIGHUP, "cancelled")
        try:
            self._in_background(self._bring_up())
            await self._is_over.wait()
            if isinstance(self._result, BaseException):
                raise self._result
            outcome = Outcome.of_command(self._result)
        except RayrigError as error:
            phase = "run" if self._first_ready else "meet"
            outcome = Outcome.of_failure(
                failure_of(error, phase, self._shells[0].hosts[0]), "failed" if self.ready else None
            )
            if isinstance(error, HeadLostError):
                await self._requeue()
            raise
        finally:
            await self._release(outcome)
        return outcome.status

    def on_signal(self, number: int) -> None:
        if number == signal.SIGWINCH:
            if self._spec.terminal and self.ready and (size := terminal.size()):
                self._links[0].send(messages.Resize(size))
        elif self._first_ready:
            self._links[0].send(messages.Signal(signal.Signals(number).name))
            if number in ENDING_SIGNALS:
                self._is_cancelled = True
                self._unblock(number)
        elif number in ENDING_SIGNALS:
            self._end(128 + number)

    async def _bring_up(self) -> None:
        spec = self._spec
        for shell in self._shells:
            self._links.append(await Link(shell, shows_errors=self._in_foreground and not self._links).open())
        for link in self._links:
            self._in_background(self._follow(link))
            self._in_background(link.watch_hosts(self._on_unstarted))
        in_thread(records.forget_old)
        seconds = 2 * spec.settings.start_timeout + _CONNECT_SECONDS
        if spec.contact:
            self._call_workers(spec.contact)
        if spec.role == "exec_session" and self._links[1:]:  # its tasks must find their folder
            await self._are_ready(self._links[1:], seconds)
        self._links[0].send(replace(spec, environ={**self._shells[0].carried, **spec.environ}))
        awaited = self._links if spec.joins else self._links[:1]
        if not await self._are_ready(awaited, seconds):
            hosts = ",".join(host for link in awaited if not link.is_ready.is_set() for host in link.shell.hosts)
            raise ClusterError(Failure(phase="meet", host=hosts[:200], cause="rayrig did not start in time"))
        if self.shipper and not spec.settings.restarts:  # a host that is started again needs it again
            self.shipper.close()
        self.ready = self._first_ready
        if spec.output == "detached":
            await self._detach()
        elif self.ready and self.ready.record:
            await self._mirror(self.ready.record)

    async def _detach(self) -> None:
        """Only once the record is safe. Until then, the agents end with us."""
        if self.ready and self.ready.record:
            await in_thread(records.save, self.ready.record)
        await self._are_ready(self._links, _PARTING_SECONDS)
        links, self._links, self._spec = self._links, [], replace(self._spec, record=None)  # no longer ours to end
        await asyncio.gather(*(link.detach(_PARTING_SECONDS) for link in links))
        self._end(0)

    async def _are_ready(self, links: list[Link], seconds: float) -> bool:
        await asyncio.wait([asyncio.create_task(link.is_ready.wait()) for link in links], timeout=seconds)
        return all(link.is_ready.is_set() for link in links)

    def _call_workers(self, contact: Contact) -> None:
        self._contact = contact
        for link in self._links[1:]:
            link.send(self._spec.for_workers(link.shell, contact))

    async def _recall(self, host: str) -> None:
        shell = next((it.only_on(host) for it in self._shells[1:] if host in it.hosts), None)
        if not (shell and self._contact):
            failure = Failure(phase="meet", host=host, cause="rayrig cannot start there again")
            return self._links[0].send(messages.Unstarted((host,), failure))
        self._links.append(link := await Link(shell).open())
        link.send(self._spec.for_workers(shell, self._contact))
        return await self._follow(link)

    async def _make_call(self, asked: messages.MakeCall) -> None:
        reply = await calls.make(asked.call, self._spec.placement, asked.seconds, Child.start)
        self._links[0].send(messages.CallDone(asked.number, reply))

    async def _requeue(self) -> None:
        """Requeue the job of a lost head. Its standbys are inside containers, which may have no scheduler."""
        placement = self._spec.placement
        if not (placement.scheduler_client and self.record and self._first_ready):
            return
        record, seen = records.latest(self.record), recovery.Observation.of_a_gone_head(placement.requeues)
        if isinstance(recovery.decide(record, seen), recovery.Requeue):
            self.record = await in_thread(
                lambda: transitions.end(record, Outcome.of_a_lost_head(), is_provisional=True)
            )
            await calls.requeue_without(self._shells[0].hosts[0], record, placement)

    async def _follow(self, link: Link) -> None:
        first, has_ended = self._links[0], not self._spec.record
        async for event in link.events():
            match event:
                case messages.Listening(contact):
                    self._call_workers(contact)
                case messages.FolderWanted(has) if self.shipper:
                    self._in_background(self.shipper.send(link, has))
                case messages.Said(text, is_passing):
                    (progress if is_passing else say)(text)
                case messages.Ready() if link is first:
                    self._on_ready(link, event)
                case messages.Output(data):
                    await self._show(data)
                case messages.Recall(host) if link is first:
                    self._in_background(self._recall(host))
                case messages.MakeCall() if link is first:
                    self._in_background(self._make_call(event))
                case messages.Ended(record):
                    has_ended = record.state == "ended"
                    await self._mirror(record)
        if link.is_ready.is_set():
            if link is first and self._spec.output != "detached":
                if not has_ended:
                    failure = replace(link.failure(), remedy=_LINK_LOST, status=link.status or CLUSTER_FAILED)
                    raise ClusterError(failure) if self._is_cancelled else HeadLostError(failure)
                self._end(link.status or 0)
        elif link is first:
            is_unfed = self._spec.settings.wrap and link.status == 0  # an agent without input has nothing to do
            raise HeadLostError(replace(link.failure(), remedy=_NO_INPUT) if is_unfed else link.failure())
        else:
            self._on_unstarted(messages.Unstarted(link.shell.hosts, link.failure()))
            link.is_ready.set()

    def _on_unstarted(self, unstarted: messages.Unstarted) -> None:
        if self._spec.joins:
            raise ClusterError(unstarted.failure)
        if self._spec.role == "exec_session":
            remedy = "Without the working folder its tasks would run old code. `rayrig down --node` removes a node."
            raise ClusterError(replace(unstarted.failure, remedy=remedy))
        self._links[0].send(unstarted)

    def _on_ready(self, link: Link, ready: messages.Ready) -> None:
        self._first_ready = ready
        if self._spec.terminal:
            terminal.lend()
        if self._in_foreground and self._spec.command:
            self._in_background(self._feed(link))

    async def _mirror(self, record: ClusterRecord) -> None:
        """The agent may keep its own in another state folder."""
        self.record = record
        with records.forgiven():
            await in_thread(records.save, record)

    async def _feed(self, link: Link) -> None:
        while data := await in_thread(our_input):
            await link.feed(data)
        await link.feed(b"")

    async def _show(self, data: bytes) -> None:
        if not self._is_over.is_set():
            self._writing = in_thread(self._outlet.write, data)
            try:
                await self._writing
            except BrokenPipeError:
                self._end(128 + signal.SIGPIPE)
            except RayrigError as error:
                self._end(error)

    def _unblock(self, number: int, earlier: object = None, looks: int = 6) -> None:
        """A reader of our output that never reads must not keep a signal from ending us."""
        if self._writing and self._writing is earlier and not self._writing.done():
            self._end(128 + number)
        elif looks:
            asyncio.get_running_loop().call_later(_PARTING_SECONDS, self._unblock, number, self._writing, looks - 1)

    async def _release(self, outcome: Outcome) -> None:
        self._end(outcome.status)
        self._tasks[0].cancel()  # the start, if that is still going on
        if self.shipper:
            self.shipper.close()
        await asyncio.gather(*(link.close(_PARTING_SECONDS) for link in self._links))
        for text in (text for link in self._links for text in link.parting_words()):
            say(text)
        # An agent that was ready has the last word, even if we never hear it.
        if (record := self._spec.record) and not self._first_ready:
            transitions.end(record, outcome)

    def _end(self, result: int | BaseException) -> None:
        if not self._is_over.is_set():
            self._result = result
            self._is_over.set()

    def _in_background(self, work: Coroutine[Any, Any, None]) -> None:
        def on_done(task: "asyncio.Task[None]") -> None:
            if not task.cancelled() and (error := task.exception()):
                self._end(error)

        self._tasks.append(asyncio.create_task(work))
        self._tasks[-1].add_done_callback(on_done)
