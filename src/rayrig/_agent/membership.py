"""The head's dealings with the other agents: meeting them, starting their nodes, and losing them."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import TypeVar

from rayrig._agent import shares
from rayrig._agent.agent import Agent
from rayrig._agent.logs import LogFolder
from rayrig._agent.roster import Member, Roster
from rayrig._host.network import same_host
from rayrig._model.failure import ClusterError, Failure
from rayrig._model.ticket import Lost
from rayrig._rendezvous.channel import Channel
from rayrig._rendezvous.messages import Join, LogFile, LogsSent, Message, Report, Share, Start, Stop, Trouble, Up
from rayrig._units import count

Result = TypeVar("Result")
_NAMES_SHOWN = 8


class Membership:
    def __init__(self, agent: Agent, token: str, logs: LogFolder) -> None:
        self._agent, self._token, self._logs = agent, token, logs
        self.roster = Roster()
        self.on_change: Callable[[], None] = lambda: None
        self._expected = agent.ticket.placement.size
        self._deadline = time.monotonic() + agent.settings.start_timeout
        self._has_met = False
        self._ray_address: str | None = None

    async def meet(self, own: Member, complaints: Callable[[], str]) -> Share:
        """Wait for all who are expected and divide the hosts among them. Returns the head's share."""
        agent, roster = self._agent, self.roster
        agent.phase = "meet"
        if self._expected > 1:
            agent.console.progress(f"waiting for {self._expected} nodes")
        if not await roster.until(lambda: len(roster.members) >= self._expected, self._time_left()):
            failure = agent.failure(
                f"did not join within {agent.settings.start_timeout:g} s",
                "Check that rayrig starts there and can reach the head. --start-timeout waits longer.",
                host=_listed(self._missing()),
                log_tail=complaints(),
            )
            self._carry_on_or_fail(failure, len(roster.members))
            self._deadline = time.monotonic() + agent.settings.start_timeout
        self._has_met = True
        members = sorted(roster.members.values(), key=lambda member: (member is not own, member.join.rank or 0))
        joins = [member.join for member in members]
        assigned = shares.assign(joins, divide=agent.ticket.divide_host, gpus_each=agent.settings.gpus)
        for member, share in zip(members, assigned, strict=True):
            member.share = share
        assert own.share
        return own.share

    def start_nodes(self, ray_address: str) -> None:
        """If the head has had to start again, so do they."""
        self._ray_address = ray_address
        for member in list(self.roster.members.values()):
            self._start(member)

    async def await_nodes(self) -> None:
        if await self.roster.all_answered(self._time_left()):
            return
        late = list(self.roster.awaited)
        for member in late:
            self._dismiss(member)
        self._carry_on_or_fail(self._too_slow(_listed([member.name for member in late])), len(self.roster.nodes))

    async def in_time(self, own_start: Awaitable[Result]) -> Result:
        try:
            return await asyncio.wait_for(own_start, self._time_left())
        except asyncio.TimeoutError:
            raise ClusterError(self._too_slow(self._agent.host)) from None

    async def serve(self, channel: Channel, join: Join) -> None:
        own = next(iter(self.roster.members.values()))
        member = self.roster.add(join, channel)
        if differing := [name for name, version in own.join.versions.items() if join.versions.get(name) != version]:
            there = ", ".join(f"{name} {join.versions.get(name)}" for name in differing)
            here = ", ".join(f"{name} {own.join.versions[name]}" for name in differing)
            cause, remedy = (f"has {there}, and the head {own.name} has {here}", "Use one environment on all nodes.")
            failure = Failure(phase="check", host=member.name, cause=cause, remedy=remedy)
            member.send(Trouble(failure))
            self.lose(member, failure)
        elif self._has_met:
            self._welcome(member)
        while message := await channel.receive():
            self._hear(member, message)
        self.lose(member, self._agent.failure("rayrig's agent there is gone", host=member.name))
        self.roster.remove(member)

    def lose(self, member: Member, failure: Failure) -> None:
        if self._agent.is_ending or member.name not in self.roster.members:
            return
        if member.optional:
            self._dismiss(member)
            if member.up and not member.join.driver_only:
                self._agent.console.say(f"a node has left: {failure}")
            return
        if self._has_met:
            others = (other for other in self.roster.members.values() if other is not member)
            left = sum(bool(other.share) and not other.join.driver_only for other in others)
        else:
            left = self._expected = self._expected - 1
        if member.channel and self._may_carry_on(failure, left):
            self._dismiss(member)
        else:
            self._agent.fail(failure)

    def lose_unmet(self, lost: Lost) -> None:
        """For agents that never joined. Those that did are heard of through their own channels."""
        absent = sum(not any(same_host(host, seen) for seen in self.roster.seen) for host in lost.hosts)
        if absent and not self._has_met and not self._agent.is_ending:
            self._expected -= absent
            if not self._may_carry_on(lost.failure, self._expected):
                self._agent.fail(lost.failure)
            self.roster.touch()

    def lose_dead_nodes(self, node_ids: tuple[str, ...]) -> None:
        dead = set(node_ids)
        for member in [m for m in self.roster.members.values() if m.up and m.up.node_id in dead]:
            self.lose(member, self._agent.failure("Ray has declared this node dead", host=member.name))

    async def stop_all(self, status: int) -> None:
        self.roster.awaited.clear()
        for member in list(self.roster.members.values()):
            self.roster.ask(member, Stop(status))
        await self.roster.all_answered(2)

    def _hear(self, member: Member, message: Message) -> None:
        if isinstance(message, Up) and message.ray_address == self._ray_address:
            member.up = message
            member.report(message.status)
            self.roster.answered(member)
            self.on_change()
        elif isinstance(message, Report):
            member.report(message.status)
        elif isinstance(message, Trouble):
            self.lose(member, message.failure)
        elif isinstance(message, LogFile):
            self._logs.write(member.name, message)
        elif isinstance(message, LogsSent):
            self.roster.answered(member)

    def _welcome(self, member: Member) -> None:
        neighbours = [m for m in self.roster.members.values() if m.join.machine == member.join.machine and m.share]
        member.share = shares.for_newcomer(member.join, {gpu for m in neighbours if m.share for gpu in m.share.gpus})
        member.optional = True
        if self._ray_address:
            self._start(member)

    def _start(self, member: Member) -> None:
        if member.channel and self._ray_address:
            sealed = member.channel.mask(bytes.fromhex(self._token))
            name = self._agent.ticket.name
            start = Start(share=member.share, cluster=name, ray_address=self._ray_address, sealed_token=sealed)
            self.roster.ask(member, start) if member.share and not member.optional else member.send(start)

    def _dismiss(self, member: Member) -> None:
        self.roster.remove(member)
        member.send(Stop())
        self.on_change()

    def _may_carry_on(self, failure: Failure, left: int) -> bool:
        least = self._agent.settings.min_nodes
        if least and left >= least:
            self._agent.console.say(f"warning: carrying on with {count(left, 'node')}: {failure}")
        return bool(least and left >= least)

    def _carry_on_or_fail(self, failure: Failure, left: int) -> None:
        if not self._may_carry_on(failure, left):
            raise ClusterError(failure)

    def _missing(self) -> list[str]:
        placement = self._agent.ticket.placement
        if placement.rank is None:
            return list(Counter(placement.hosts) - self.roster.seen) or ["a node"]
        ranks = sorted(set(range(placement.size)) - {member.join.rank for member in self.roster.members.values()})
        has_hosts = len(placement.hosts) == placement.size
        return [f"{placement.hosts[rank]} (rank {rank})" if has_hosts else f"rank {rank}" for rank in ranks]

    def _too_slow(self, hosts: str) -> Failure:
        cause = f"Ray did not start within {self._agent.settings.start_timeout:g} s"
        return self._agent.failure(cause, "--start-timeout waits longer.", host=hosts)

    def _time_left(self) -> float:
        return self._deadline - time.monotonic()


def _listed(names: list[str]) -> str:
    rest = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {rest} more" if rest > 0 else "")
