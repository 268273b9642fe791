"""Every rank but the first: it finds the head, runs a Ray node, and does as it is told."""

import asyncio
import signal
from collections.abc import Awaitable

from msgspec.structs import replace

from rayrig._agent import command_environ, standby, summary
from rayrig._agent.node import checkup, logs
from rayrig._agent.node.dashboard import Gateway
from rayrig._agent.node.member import Membership
from rayrig._agent.node.ray_node import Node
from rayrig._agent.policy.clock import out_of_time
from rayrig._agent.policy.members import rank_seat
from rayrig._agent.process.agent import Agent, Role
from rayrig._base.errors import RayrigError
from rayrig._base.host.network import host_of, is_loopback, own_addresses
from rayrig._base.log import passed_over
from rayrig._base.model.failure import Failure
from rayrig._base.units import format_duration
from rayrig._run.outcome import Outcome
from rayrig._run.phase import Phase
from rayrig._run.record import ClusterRecord, Contact
from rayrig._transport.stdio.messages import CallDone, Ready, Unstarted
from rayrig._transport.tcp import meeting, messages
from rayrig._transport.tcp.channel import Channel
from rayrig._transport.tcp.messages import Start, Stop, Trouble

_VERDICT_SECONDS = 60
_NOTICE_SECONDS = 10
_REPORT_SECONDS = 3


class Worker(Role):
    """The role of every node but the head."""

    def __init__(self, agent: Agent) -> None:
        self._agent, self._spec = agent, agent.spec
        self._node: Node | None = None
        self._channel: Channel | None = None
        self._gateway: Gateway | None = None
        self._is_ready = self._was_orphaned = False
        self._token = ""
        self._watched: ClusterRecord | None = None
        self._phase = Phase.INSPECT
        self._is_notice: asyncio.Future[bool] | None = None
        self._verdict: asyncio.Future[Stop | None] = asyncio.get_running_loop().create_future()

    @property
    def phase(self) -> Phase:
        return self._phase

    def hear(self, news: Unstarted | CallDone) -> None:
        if isinstance(news, Unstarted) and not self._agent.is_ending:
            self._agent.console.say(f"warning: {news.failure}")

    def ask_if_notice(self) -> Awaitable[bool] | None:
        """Only the head asks the scheduler, or a thousand nodes would at once."""
        may_be = self._token and self._spec.placement.scheduler_client and not self._spec.joins
        return self._ask_if_notice(self._channel) if self._channel and may_be else None

    async def run(self) -> None:
        agent, interface = self._agent, self._agent.settings.interface
        if self._spec.joins and (limit := agent.settings.time):
            cause = f"the time limit of {format_duration(limit)} is reached"
            asyncio.get_running_loop().call_later(limit, agent.end, out_of_time(cause, agent.host))
        if self._spec.contact:
            agent.start_others(self._spec.contact)
        await checkup.wait_for_the_driver(agent)
        try:
            self._address = own_addresses(interface)[0] if interface else None
            self._node = Node(agent)
        except RayrigError as error:
            if self._spec.placement.rank is not None:  # otherwise whoever has started us hears of it
                await self._connect_to_report(error)
            raise
        self._phase = Phase.MEET
        (await self._connect()).send(self._node.introduce())

    async def wind_down(self, outcome: Outcome) -> int:
        agent = self._agent
        if self._node:
            self._node.ray.kill()
        verdict = await self._report(outcome)
        if self._watched and self._channel and (self._was_orphaned or (outcome.failure and not self._verdict.done())):
            await standby.stand_in(agent, self._watched, self._head(self._channel, self._token), self._has_been_stopped)
        if self._node:  # if the head has not asked, or has not waited
            await self._node.keep_files(lambda kept: None)
        await agent.close_links()
        if verdict and not (self._spec.joins and outcome.status != verdict.status):
            outcome = Outcome.of_command(verdict.status)
        elif outcome.failure and self._phase in (Phase.START, Phase.RUN) and self._spec.role != "driver":
            folder = logs.LogFolder(self._spec.record.name if self._spec.record else self._spec.name)
            await folder.write_own(agent.host, agent.scratch, logs.budget(self._spec.placement.size))
            agent.console.say(folder.summary(agent.host) or "there are no logs")
        await agent.conclude(outcome, is_provisional=agent.was_terminated)
        return outcome.status

    async def _connect(self) -> Channel:
        channel = self._channel = await meeting.find_head(self._spec)
        self._agent.in_background(self._obey(channel))
        return channel

    async def _connect_to_report(self, error: RayrigError) -> None:
        """The user is reading the head's output. But this very trouble may keep us from the head."""
        say, text = self._agent.console.say, f"error: {self._agent.host}: {error}"
        saying = asyncio.get_running_loop().call_later(_REPORT_SECONDS, say, text)
        with passed_over(RayrigError):
            await self._connect()
        saying.cancel()

    async def _obey(self, channel: Channel) -> None:
        async def send_log(file: messages.LogFile) -> None:
            channel.send(file)
            await channel.flush()

        agent = self._agent
        member = self._node and Membership(agent, self._node, channel.send, send_log)
        while (message := await channel.receive()) and not isinstance(message, Stop):
            match message:
                case Trouble(failure):
                    agent.fail(failure)
                case messages.Terminated(is_notice) if self._is_notice and not self._is_notice.done():
                    self._is_notice.set_result(is_notice)
                case Start() if member and not agent.is_ending:
                    member.run(self._start(channel, member, message))
                case _ if member:
                    member.obey(message)
        self._verdict.set_result(message if isinstance(message, Stop) else None)
        if isinstance(message, Stop):
            agent.end(Outcome.of_command(message.status))
        else:
            self._was_orphaned = not agent.was_terminated
            agent.fail(agent.failure(f"lost the head at {channel.peer_address}", "Its own output says why."))

    async def _ask_if_notice(self, channel: Channel) -> bool:
        if not self._is_notice or self._is_notice.done():
            self._is_notice = asyncio.get_running_loop().create_future()
            channel.send(messages.Terminated())
        await asyncio.wait([answer := self._is_notice], timeout=_NOTICE_SECONDS)
        return answer.done() and answer.result()

    def _has_been_stopped(self) -> bool:
        return self._verdict.done() and self._verdict.result() is not None

    def _head(self, channel: Channel, token: str) -> Contact:
        key = meeting.key_of(self._spec)
        return Contact(addresses=(channel.peer_address,), ports=(channel.peer_port,), key=key, secret=token)

    async def _start(self, channel: Channel, member: Membership, start: Start) -> None:
        agent, node = self._agent, self._node
        assert node
        self._watched = start.watches
        token = self._token = channel.mask(start.sealed_token).hex()
        may_stay = start.attempt <= agent.settings.restarts
        node.on_ray_down = member.tell_that_ray_is_down if may_stay else agent.fail
        if start.share is None:
            node.stand_by()
        else:
            self._phase, head_address = Phase.START, host_of(start.ray_address)
            reached_from = head_address if is_loopback(channel.own_address) else channel.own_address
            up, _ = await node.start(
                start.share,
                cluster=start.cluster,
                run=start.run,
                token=token,
                address=self._address or reached_from,
                head=start.ray_address,
                dashboard_ports=await self._open_gateway(channel, token, start.dashboard_port),
                attempt=start.attempt,
            )
            channel.send(replace(up, note=command_environ.note_of_a_node(node.changes, self._agent.scratch)))
            if self._spec.joins and self._spec.role != "driver" and not self._is_ready:
                agent.console.say(summary.joined_line(start.cluster, up.status))
        self._phase = Phase.RUN
        if not self._is_ready:
            self._is_ready, placement = True, self._spec.placement
            if agent.recorder:
                agent.recorder.note(state="running", nodes=placement.size, hosts=placement.hosts)
            agent.console.emit(Ready(environ=node.changes if self._spec.role == "driver" else {}))
        if start.share:
            await node.keep_reporting(member.send)

    async def _open_gateway(self, channel: Channel, token: str, port_on_head: int) -> tuple[int, int]:
        if not self._gateway:
            self._gateway = Gateway(self._agent.settings, self._head(channel, token), port_on_head)
            await self._gateway.open()
        return self._gateway.ports

    async def _report(self, outcome: Outcome) -> Stop | None:
        """Tell the head why we are leaving, and stay for its answer: it may want our logs."""
        if self._channel and not self._verdict.done():
            failure = outcome.failure or self._told_to_go(signal.Signals(outcome.status - 128))
            rank = self._spec.placement.rank
            seat = "" if self._spec.joins else self._agent.host if rank is None else rank_seat(rank)
            self._channel.send(Trouble(failure, seat=seat))
            await asyncio.wait([self._verdict], timeout=_VERDICT_SECONDS if outcome.failure else 2)
        return self._verdict.result() if self._verdict.done() else None

    def _told_to_go(self, by: signal.Signals) -> Failure:
        return self._agent.failure(f"rayrig's agent there was ended by {by.name}")
