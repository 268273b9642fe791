"""Those who call on the head without being nodes: `status`, `down`, `exec`, and attached programs."""

import asyncio
import signal
import time
from collections.abc import Callable

from rayrig._agent.agent import Agent, Ending
from rayrig._model.status import ClusterStatus, Pending
from rayrig._rendezvous.channel import Channel
from rayrig._rendezvous.messages import Access, AskStatus, Message, Status, Stop, Trouble, Watch

# Long enough for a node that has just registered to be counted.
_IMPOSSIBLE_FOR = 10


class Visitors:
    def __init__(self, agent: Agent, status: Callable[[], ClusterStatus]) -> None:
        self._agent, self._status = agent, status
        self._watchers: dict[Channel, Watch] = {}
        self._access: asyncio.Future[Callable[[], Access]] = asyncio.get_running_loop().create_future()
        self._impossible_since: dict[str, float] = {}
        self._reported: set[str] = set()

    @property
    def any_working(self) -> bool:
        return any(watch.working for watch in self._watchers.values())

    def let_in(self, access: Callable[[], Access]) -> None:
        self._access.set_result(access)

    async def serve(self, channel: Channel, message: Message | None) -> None:
        while message:
            if isinstance(message, AskStatus):
                channel.send(Status(self._status()))
            elif isinstance(message, Watch):
                self._watchers[channel] = message
                channel.send((await asyncio.shield(self._access))())
            elif isinstance(message, Stop):
                self._agent.end(128 + signal.SIGTERM if self._agent.ticket.command else 0)
            message = await channel.receive()
        if self._watchers.pop(channel, Watch()).owner:
            self._agent.end(0)

    async def expect_owner(self) -> None:
        await asyncio.sleep(self._agent.settings.start_timeout)
        if not any(watch.owner for watch in self._watchers.values()):
            self._agent.fail(self._agent.failure("the program that asked for this cluster never connected"))

    def judge(self, pending: tuple[Pending, ...]) -> None:
        """A request that no node can meet ends the program that made it, where we can tell which that is."""
        now = time.monotonic()
        impossible = {waiting.request: waiting for waiting in pending if waiting.impossible}
        self._impossible_since = {request: self._impossible_since.get(request, now) for request in impossible}
        self._reported &= impossible.keys()
        for request, since in self._impossible_since.items():
            if now - since < _IMPOSSIBLE_FOR or request in self._reported:
                continue
            self._reported.add(request)
            failure = self._agent.failure(
                f"the job asks for {request}, which can never run: {impossible[request].reason}",
                "Ask for less or start a larger cluster. With --wait-for-resources it waits for new nodes.",
            )
            if self._agent.command:
                self._agent.fail(failure)
            suspects = [channel for channel, watch in self._watchers.items() if not watch.bystander]
            for channel in suspects:
                channel.send(Trouble(failure, fatal=len(suspects) == 1))

    def say_goodbye(self, ending: Ending) -> None:
        for channel in self._watchers:
            channel.send(Trouble(ending.failure) if ending.failure else Stop(ending.status))
