"""The head's channels to its nodes and clients. What comes over them is turned into events for the policy."""

import asyncio
import contextlib
import functools
import math
import time
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from rayrig._agent.node import logs
from rayrig._agent.node.dashboard import Dashboard
from rayrig._agent.node.member import Membership
from rayrig._agent.node.ray_node import Node
from rayrig._agent.policy import events
from rayrig._agent.policy.lifecycle import Policy
from rayrig._agent.policy.members import Member
from rayrig._agent.process.agent import Agent
from rayrig._agent.process.scheduler_client import SchedulerClient
from rayrig._base.host import peers, processes
from rayrig._base.host.threads import in_thread
from rayrig._base.log import passed_over
from rayrig._base.model.failure import Failure
from rayrig._base.model.status import ClusterStatus
from rayrig._ray.hooks.this_node import PROGRAM
from rayrig._run.outcome import Outcome
from rayrig._run.record import ClusterRecord
from rayrig._transport.stdio.messages import Unstarted
from rayrig._transport.tcp import messages
from rayrig._transport.tcp.channel import Channel
from rayrig._transport.tcp.messages import Access, Join, Message, SendLogs, SendStacks, Stacks, Stop, Trouble, Watch
from rayrig._transport.tcp.relay import relay

_GATHER_SECONDS = 20
_PARTING_SECONDS = 2
_MOST_STACKS = 5000  # which fit into one message


class HeadServer:
    """Serves the head's port: its nodes, and clients such as `status`, `down`, `exec` and attached programs."""

    def __init__(
        self,
        agent: Agent,
        policy: Policy,
        scheduler_client: SchedulerClient,
        decide: Callable[[events.Event], None],
        status: Callable[[], ClusterStatus],
        access: Callable[[str | None], Awaitable[Access]],
    ) -> None:
        self._agent, self._policy, self._scheduler_client = agent, policy, scheduler_client
        self._decide, self._status, self._access = decide, status, access
        self._channels: dict[Member | Watch, Channel] = {}
        self.copies: list[str] = []  # of the working folder that have results, each as HOST:FOLDER
        self._programs: dict[Watch, asyncio.Future[None]] = {}  # each is done when that no longer uses Ray
        self._program_left_at = -math.inf
        self._is_alone = asyncio.Event()
        self._stacks: dict[Member, Stacks] = {}
        self._files: dict[str, str] = {}  # their place, by host
        self._moving: dict[Member, asyncio.Future[None]] = {}
        self._one_look_at_stacks = asyncio.Lock()
        self.logs = logs.LogFolder(agent.spec.name, agent.settings.logs)
        self.dashboard: Dashboard | None = None
        self.on_report: Callable[[str, messages.Report], None] = lambda node, report: None
        self.who_failed: Callable[[float], Awaitable[Failure | None]] | None = None
        self._own: dict[Member | Watch, Membership] = {}

    def connect_own(self, member: Member, node: Node) -> Membership:
        """Join the head's own node, whose messages are plain calls."""
        send, send_log = functools.partial(self._hear, member), functools.partial(self.logs.write, member.name)
        return self._own.setdefault(member, Membership(self._agent, node, send, send_log))

    def channel_of(self, member: Member) -> Channel:
        return self._channels[member]

    def send(self, to: Member | Watch, message: Message) -> None:
        if channel := self._channels.get(to):  # a client may not have waited for its answer
            channel.send(message)
        elif own := self._own.get(to):
            own.obey(message)

    def warn_clients(self, trouble: Failure) -> None:
        """An `exec` or an attached program does not see the head's own output."""
        for client in (it for it in self._policy.clients if not it.bystander):
            self.send(client, Trouble(trouble, fatal=False))

    def addresses_reached(self) -> list[str]:
        """Ours, as each node has called it."""
        return [channel.own_address for caller, channel in self._channels.items() if isinstance(caller, Member)]

    async def gather_logs(self, seconds: float) -> None:
        await self._gather(SendLogs(logs.budget(len(self._policy.members.present))), seconds)

    async def gather_files(self, seconds: float) -> dict[str, str]:
        """Have each node keep the program's files. Returns their place, by host.

        Only a node that has said that it is moving some is waited for that long.
        """
        await self._gather(messages.KeepFiles(), min(seconds, _GATHER_SECONDS))
        if self._moving:
            await self._agent.patiently(asyncio.ensure_future(self.wait_for_files()), seconds)
        return self._files

    async def wait_for_files(self) -> None:
        if self._moving:
            await asyncio.wait(self._moving.values(), timeout=messages.MOVING_SECONDS)

    def _take_files(self, member: Member, kept: messages.FilesKept) -> None:
        if kept.trouble:
            self._agent.console.say(f"warning: {member.name}: {kept.trouble}")
        if kept.copy:
            self.copies.append(f"{member.join.host}:{kept.copy}")
        if kept.place:
            self._files[member.join.host] = kept.place
            self._moving[member] = asyncio.get_running_loop().create_future()
            for client in (it for it in self._policy.clients if it.bystander):
                self.send(client, kept)
        elif moved := self._moving.pop(member, None):
            moved.set_result(None)
        self._decide(events.Delivered(member, messages.KeepFiles))

    async def gather_stacks(self) -> Stacks:
        async with self._one_look_at_stacks:
            self._stacks, nodes = {}, self._policy.members.nodes
            await self._gather(SendStacks(), _GATHER_SECONDS)
            stacks = [replace(it, host=member.name) for member, found in self._stacks.items() for it in found.stacks]
            return Stacks(tuple(stacks[:_MOST_STACKS]), tuple(it.name for it in nodes if it not in self._stacks))

    async def send_clients_away(self, outcome: Outcome) -> None:
        """And let their programs hear of it: nothing interrupts a call to a GCS that has gone."""
        for client in filter(self._channels.__contains__, self._policy.clients):
            self.send(client, Trouble(outcome.failure, reason=outcome.reason) if outcome.failure else Stop())
        if self._programs:
            await asyncio.wait(self._programs.values(), timeout=_PARTING_SECONDS)

    async def close(self, status: int, record: ClusterRecord | None) -> None:
        for caller, channel in self._channels.items():
            channel.send(Stop(status, None if isinstance(caller, Member) else record))
        if self.addresses_reached():
            await asyncio.wait([asyncio.create_task(self._is_alone.wait())], timeout=2)
        await self._agent.close_links()

    async def serve(self, channel: Channel, first: Message) -> None:
        match first:
            case Join():
                await self._serve_member(channel, Member(first))
            case Trouble(failure):  # it could not even inspect its host
                self._decide(Unstarted((first.seat,), failure))
            case messages.OpenDashboard(is_owner) if self.dashboard:
                await self.dashboard.serve(channel.streams, is_owner=is_owner)
            case messages.OpenPort(port):
                await _pass_to_our_server(port, channel)
            case _:
                await self._serve_client(channel, first)

    async def _serve_member(self, channel: Channel, member: Member) -> None:
        self._channels[member] = channel
        self._is_alone.clear()
        self._decide(events.Joined(member))
        while message := await channel.receive():
            if isinstance(message, messages.LogFile):
                await self.logs.write(member.name, message)
            elif isinstance(message, messages.Terminated):
                self._agent.in_background(self._explain_signal(channel))
            else:
                self._hear(member, message)
        # The socket has closed, which is how the head learns of most lost nodes.
        failure = self._agent.failure("rayrig's agent there is gone", host=member.name)
        self._decide(events.Lost(member, failure, is_gone=True))
        self._take_files(member, messages.FilesKept())
        del self._channels[member]
        if not self.addresses_reached():
            self._is_alone.set()

    def _hear(self, member: Member, message: Message) -> None:
        match message:
            case messages.Up():
                self._decide(events.Started(member, message))
            case messages.Report(status):
                member.report(status)
                self.on_report(member.name, message)
            case messages.Checked() | messages.HealthCheck():
                self._decide(events.Answered(member, message))
            case messages.Resetting():
                self._decide(events.Resetting(member))
            case messages.Remark(text):
                self._decide(events.Remarked(member, text))
            case Trouble(failure, fatal=False):
                self._decide(events.Disturbed(member, failure))
            case Trouble(failure) | messages.RayIsDown(failure):
                self._decide(events.Lost(member, failure, stays=isinstance(message, messages.RayIsDown)))
            case Stacks():
                self._stacks[member] = message
                self._decide(events.Delivered(member, SendStacks))
            case messages.FilesKept():
                self._take_files(member, message)
            case messages.LogsSent():
                self._decide(events.Delivered(member, SendLogs))

    async def _serve_client(self, channel: Channel, message: Message | None) -> None:
        """`status`, `logs`, `down`, `exec` and attached programs."""
        client = Watch(bystander=True)
        if isinstance(message, Watch):
            client = message
            self._agent.in_background(self._let_in(channel, client))
        if isinstance(message, Watch | Stop | messages.GiveBack):
            self._channels[client] = channel
        if client.program:
            self._programs[client] = asyncio.get_running_loop().create_future()
        self._decide(events.Came(client))
        is_an_exec_session = client.working and client.program
        while message:
            match message:
                case messages.AskStatus():
                    programs = tuple(it.program for it in self._policy.clients if it.program)
                    channel.send(messages.Status(self._status(), programs))
                case SendLogs():
                    await self.gather_logs(_GATHER_SECONDS)
                    channel.send(messages.LogsSent(self.logs.summary(self._agent.host)))
                case SendStacks():
                    channel.send(await self.gather_stacks())
                case messages.AskWhoFailed(seconds):
                    channel.send(messages.WhoFailed(await self._who_failed_for(client, seconds)))
                case messages.GiveBack(host):
                    self._decide(events.AskedToGiveBack(client, host))
                case messages.StopProgram(client.program):  # its goodbye
                    is_an_exec_session = False
                case Stop() | messages.StopProgram():
                    self._see_off(client)
                    self._decide(message)
            message = await channel.receive()
        self._see_off(client)
        self._decide(events.Left(client))
        self._program_left_at = time.monotonic() if client.program else self._program_left_at
        self._channels.pop(client, None)
        if is_an_exec_session:  # it was killed, and has left its command's children
            await in_thread(processes.kill_marked, PROGRAM, client.program)

    async def _who_failed_for(self, client: Watch, seconds: float) -> Failure | None:
        """Beside another program, a failed rank may as well be that one's."""
        is_alone = not self._agent.spec.command and all(it is client or not it.program for it in self._policy.clients)
        seconds = min(seconds, time.monotonic() - self._program_left_at)
        return await self.who_failed(seconds) if self.who_failed and is_alone else None

    def _see_off(self, client: Watch) -> None:
        if gone := self._programs.pop(client, None):
            gone.set_result(None)

    async def _let_in(self, channel: Channel, client: Watch) -> None:
        channel.send(await self._access(client.node))

    async def _explain_signal(self, channel: Channel) -> None:
        is_notice = not self._agent.is_ending and await self._scheduler_client.is_in_grace_time()
        channel.send(messages.Terminated(is_notice))

    async def _gather(self, request: SendLogs | SendStacks | messages.KeepFiles, seconds: float) -> None:
        if self._policy.members.present:
            self._decide(events.Gather(gathered := asyncio.Event(), request, seconds))
            await gathered.wait()


async def _pass_to_our_server(port: int, channel: Channel) -> None:
    """On a shared node the port may be another user's, who must not get the calls of ours."""
    for address in await in_thread(peers.our_addresses_on, port):
        with passed_over(OSError):
            server = await asyncio.open_connection(address, port)
            with contextlib.closing(server[1]):
                await relay(channel.streams, server)
            break
    channel.close()
