"""Agents that call on the head of a cluster that is up: for `rayrig exec`, and for `rayrig down`."""

import asyncio
import time

from rayrig._agent import command_environ
from rayrig._agent.policy.watchdogs import Refusal
from rayrig._agent.process.agent import Agent, Role
from rayrig._base.environ import changed
from rayrig._base.errors import RayrigError
from rayrig._base.host import origin
from rayrig._base.host.threads import in_thread
from rayrig._base.log import passed_over
from rayrig._base.model.failure import Failure
from rayrig._run import records
from rayrig._run.outcome import TERMINATED, Outcome
from rayrig._run.phase import Phase
from rayrig._transport.stdio.messages import Ready
from rayrig._transport.tcp import control
from rayrig._transport.tcp.channel import Channel
from rayrig._transport.tcp.dial import UnreachableError, dial
from rayrig._transport.tcp.messages import Access, AskWhoFailed, Stop, StopProgram, Trouble, Watch, WhoFailed

_ANSWER_SECONDS = 5


class _Client(Role):
    """A role that runs no Ray, and only calls on the head."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._channel: Channel | None = None

    @property
    def phase(self) -> Phase:
        return Phase.RUN if self._channel else Phase.INSPECT


class ExecSession(_Client):
    """Runs the command of `rayrig exec` on one of the cluster's hosts, for as long as the cluster lasts."""

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self._refusal: Refusal | None = None
        self._failed_rank = asyncio.Queue[Failure | None]()

    async def run(self) -> None:
        agent, spec = self._agent, self._agent.spec
        assert spec.contact and agent.recorder
        origin.check(changed({}, spec.environ))
        try:  # the channel is open until we exit, so the head counts us until our record is whole
            channel = self._channel = await dial(spec.contact, 30)
        except UnreachableError as error:
            raise RayrigError(f"cannot reach the cluster {spec.name} ({error})") from None
        channel.send(Watch(working=True, program=spec.id, node=spec.node))
        while (message := await channel.receive()) and not isinstance(message, Stop):
            if isinstance(message, Access):
                agent.recorder.note(state="running", contact=spec.contact, hosts=(agent.host,))
                agent.console.emit(Ready(agent.recorder.record))
                agent.in_background(self._run_command(message))
            elif isinstance(message, WhoFailed):
                self._failed_rank.put_nowait(message.failure)
            elif isinstance(message, StopProgram):
                agent.end(Outcome(TERMINATED, "cancelled"))
            elif isinstance(message, Trouble) and message.fatal and message.reason == "stalled":
                self._refusal = Refusal(message.failure, time.monotonic())
            elif isinstance(message, Trouble) and message.fatal:
                agent.fail(message.failure, message.reason)
            elif isinstance(message, Trouble):
                agent.console.say(f"warning: {message.failure}")
        agent.fail(agent.failure(f"the cluster {spec.name} has ended"), "cancelled" if message else "node-lost")

    async def wind_down(self, outcome: Outcome) -> int:
        if self._agent.spec.output == "shown":
            await self._agent.patiently(in_thread(self._keep_output), 10)
        await self._agent.conclude(outcome)
        if self._channel:
            self._channel.send(StopProgram(self._agent.spec.id))
        return outcome.status

    async def _run_command(self, access: Access) -> None:
        agent = self._agent
        await agent.be_on_record()
        if agent.spec.node:
            environ = command_environ.on_another_node(agent.spec, access)
        else:
            environ = command_environ.of_an_exec_session(agent.spec, access, agent.scratch)
        began = time.monotonic()
        outcome = await agent.run_command(environ, agent.spec.command)
        agent.end(await self._explained(outcome, time.monotonic() - began))

    async def _explained(self, outcome: Outcome, seconds: float) -> Outcome:
        """A failure, with the request that could not be met or the rank that has failed first."""
        assert self._channel
        if self._refusal:
            outcome = self._refusal.explain(outcome, time.monotonic())
        if outcome.reason == "failed" and not self._agent.was_signalled:
            self._channel.send(AskWhoFailed(seconds))
            with passed_over(asyncio.TimeoutError):
                if failure := await asyncio.wait_for(self._failed_rank.get(), _ANSWER_SECONDS):
                    return outcome.caused_by(failure)
        return outcome

    def _keep_output(self) -> None:
        assert self._agent.recorder
        paths = records.outputs_of(self._agent.recorder.record.name)
        for stream, tail in self._agent.streams.tails.items():
            with passed_over(OSError):  # it has been shown, and the recorder warns of such a folder
                paths[stream - 1].write_bytes(tail)


class Holder(_Client):
    """Keeps a host's copy of the working folder until its `exec` ends or, if that is detached, the cluster."""

    async def run(self) -> None:
        assert self._agent.spec.contact
        with passed_over(UnreachableError):
            (channel := await dial(self._agent.spec.contact, 30)).send(Watch(bystander=True))
            self._agent.console.emit(Ready())
            while (message := await channel.receive()) and not isinstance(message, Stop):
                pass
        self._agent.end(Outcome(0, "finished"))

    async def wind_down(self, outcome: Outcome) -> int:
        return 0


class Stopper(_Client):
    """Tells the head to end, from its own host, for a `rayrig down` that cannot reach its port."""

    async def run(self) -> None:
        assert self._agent.spec.stops
        try:
            await control.stop(self._agent.spec.stops)
        except UnreachableError as error:
            raise RayrigError(f"cannot reach the head from here either ({error})") from None
        self._agent.console.emit(Ready())
        self._agent.end(Outcome(0, "finished"))

    async def wind_down(self, outcome: Outcome) -> int:
        await self._agent.conclude(outcome)
        return outcome.status
