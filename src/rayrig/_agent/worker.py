"""Every rank but the first: it finds the head, runs a Ray node, and does as it is told."""

import asyncio
import contextlib
import signal

from rayrig._agent import logs, summary
from rayrig._agent.agent import Agent, Ending
from rayrig._agent.clock import Clock
from rayrig._agent.helpers import Helpers
from rayrig._agent.node import Node
from rayrig._errors import RayrigError
from rayrig._host import records
from rayrig._host.network import is_loopback, own_addresses
from rayrig._model.failure import Failure
from rayrig._model.ticket import Ready
from rayrig._rendezvous import meeting
from rayrig._rendezvous.channel import Channel
from rayrig._rendezvous.messages import LogsSent, Report, SendLogs, Start, Stop, Trouble

_VERDICT_SECONDS = 60


class Worker:
    def __init__(self, agent: Agent) -> None:
        self._agent, self._ticket = agent, agent.ticket
        self._helpers = Helpers(agent)
        self._node: Node | None = None
        self._channel: Channel | None = None
        self._verdict: asyncio.Future[Stop | None] = asyncio.get_running_loop().create_future()
        agent.on_lost = lambda lost: None if agent.is_ending else agent.console.say(f"warning: {lost.failure}")

    async def run(self) -> None:
        agent, interface = self._agent, self._agent.settings.interface
        if self._ticket.added and agent.settings.time:
            agent.in_background(Clock(agent).enforce_limit())
        if self._ticket.contact:
            self._helpers.start(self._ticket.contact)
        try:
            self._address = own_addresses(interface)[0] if interface else None
            self._node = Node(agent)
        except RayrigError:
            # The user is reading the head's output, so that is where this belongs.
            with contextlib.suppress(RayrigError):
                await self._connect()
            raise
        agent.phase = "meet"
        (await self._connect()).send(self._node.introduce())

    async def wind_down(self, ending: Ending) -> int:
        agent, failure = self._agent, ending.failure
        if self._node:
            self._node.ray.kill()
        verdict = await self._report(ending)
        await self._helpers.finish(2)
        if verdict and not (failure and self._ticket.added):
            return verdict.status
        if failure:
            self._keep_logs()
            agent.console.failed(failure)
        return ending.status

    async def _connect(self) -> Channel:
        channel = self._channel = await meeting.find_head(self._ticket)
        self._agent.in_background(self._obey(channel))
        return channel

    async def _obey(self, channel: Channel) -> None:
        agent, starting = self._agent, None
        while (message := await channel.receive()) and not isinstance(message, Stop):
            if isinstance(message, Start):
                if starting:
                    starting.cancel()
                starting = agent.in_background(self._start(channel, message))
            elif isinstance(message, Trouble):
                agent.fail(message.failure)
            elif isinstance(message, SendLogs):
                for file in logs.collect(agent.scratch, message.most_bytes):
                    channel.send(file)
                    await channel.flush()
                channel.send(LogsSent())
        self._verdict.set_result(message if isinstance(message, Stop) else None)
        if isinstance(message, Stop):
            agent.end(message.status)
        else:
            agent.fail(agent.failure(f"lost the head at {channel.peer_address}", "Its own output says why."))

    async def _start(self, channel: Channel, start: Start) -> None:
        assert self._node
        if start.share is None:
            self._node.ray.kill()
        else:
            head_address = start.ray_address.rpartition(":")[0]
            reached_from = head_address if is_loopback(channel.own_address) else channel.own_address
            up, _ = await self._node.start(
                start.share,
                cluster=start.cluster,
                token=channel.mask(start.sealed_token).hex(),
                address=self._address or reached_from,
                head=start.ray_address,
            )
            channel.send(up)
            if self._ticket.added and not self._ticket.driver_only:
                self._agent.console.say(summary.joined_line(start.cluster, up.status))
        self._agent.phase = "run"
        self._agent.console.emit(Ready(environ=self._node.changes))
        if start.share:
            await self._node.sampler.run(lambda status: channel.send(Report(status)))

    async def _report(self, ending: Ending) -> Stop | None:
        """Tell the head why we are leaving, and stay for its answer: it may want our logs."""
        if self._channel and not self._verdict.done():
            self._channel.send(Trouble(ending.failure or self._told_to_go(ending)))
            await asyncio.wait([self._verdict], timeout=_VERDICT_SECONDS if ending.failure else 2)
        return self._verdict.result() if self._verdict.done() else None

    def _told_to_go(self, ending: Ending) -> Failure:
        return self._agent.failure(f"rayrig's agent there was ended by {signal.Signals(ending.status - 128).name}")

    def _keep_logs(self) -> None:
        if self._agent.phase in ("start", "run") and not self._ticket.driver_only:
            folder = logs.LogFolder(records.folder_of(self._ticket.name) / "logs")
            for file in logs.collect(self._agent.scratch, logs.budget(self._ticket.placement.size)):
                folder.write(self._agent.host, file)
            if where := folder.summary(self._agent.host):
                self._agent.console.say(where)
