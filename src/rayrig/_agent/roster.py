"""The head's list of members. Each event costs the same however many there are."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from rayrig._model.status import NodeStatus
from rayrig._rendezvous.channel import Channel
from rayrig._rendezvous.messages import Join, Message, Share, Up


@dataclass(eq=False)
class Member:
    join: Join
    name: str  # its host's, made unique
    channel: Channel | None  # None: the head itself
    share: Share | None = None
    up: Up | None = None
    status: NodeStatus | None = None
    optional: bool = False  # the cluster does not need it

    def send(self, message: Message) -> None:
        if self.channel:
            self.channel.send(message)

    def report(self, status: NodeStatus) -> None:
        self.status = replace(status, host=self.name)


class Roster:
    def __init__(self) -> None:
        self.members: dict[str, Member] = {}
        self.awaited: set[Member] = set()  # asked something, and yet to answer
        self.seen: Counter[str] = Counter()  # by host, with those that have left
        self._changed = asyncio.Event()

    @property
    def nodes(self) -> list[Member]:
        return [member for member in self.members.values() if member.up and not member.join.driver_only]

    def add(self, join: Join, channel: Channel | None) -> Member:
        self.seen[join.host] += 1
        name = join.host if self.seen[join.host] == 1 else f"{join.host}#{self.seen[join.host]}"
        member = self.members[name] = Member(join, name, channel, optional=join.added)
        self.touch()
        return member

    def remove(self, member: Member) -> bool:
        """Whether it was still there."""
        self.answered(member)
        return self.members.pop(member.name, None) is not None

    def ask(self, member: Member, message: Message) -> None:
        if member.channel:
            self.awaited.add(member)
            member.send(message)

    def answered(self, member: Member) -> None:
        self.awaited.discard(member)
        self.touch()

    def touch(self) -> None:
        self._changed.set()

    async def until(self, condition: Callable[[], object], seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not condition() and (left := deadline - time.monotonic()) > 0:
            self._changed.clear()
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._changed.wait(), left)
        return bool(condition())

    async def all_answered(self, seconds: float) -> bool:
        return await self.until(lambda: not self.awaited, seconds)
