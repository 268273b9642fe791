"""The part of the policy that waits for every node's logs or stacks. Each asker has a wait of its own."""

from collections.abc import Iterator
from typing import NamedTuple

from rayrig._agent.policy import events
from rayrig._agent.policy.events import Action, Event
from rayrig._agent.policy.members import Member, Members


class _Wait(NamedTuple):
    """One Gather that is under way."""

    request: type
    awaited: set[Member]
    deadline: float


class Gatherings:
    """Sends a request to every node, and says when all have answered or the time is over."""

    def __init__(self, members: Members) -> None:
        self._members = members
        self._waits: dict[object, _Wait] = {}

    def decide(self, event: Event, now: float) -> Iterator[Action]:
        match event:
            case events.Gather(asker, request, seconds):
                self._waits[asker] = _Wait(type(request), set(self._members.present.values()), now + seconds)
                yield from (events.Send(member, request) for member in self._members.present.values())
            case events.Delivered(member, request):
                for wait in (it for it in self._waits.values() if it.request is request):
                    wait.awaited.discard(member)
            case events.Lost(member, is_gone=True):
                self.give_up_on(member)
        for asker in [it for it, wait in self._waits.items() if not wait.awaited or now >= wait.deadline]:
            del self._waits[asker]
            yield events.Gathered(asker)

    def give_up_on(self, member: Member) -> None:
        for wait in self._waits.values():
            wait.awaited.discard(member)
