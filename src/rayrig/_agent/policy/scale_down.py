"""The part of the policy that lets nodes go: idle ones, those that a user names, and those whose own job is ending.

A node is drained, its Ray ends, its agent is dismissed, and then its job ends or is shrunk.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping

from rayrig._agent.policy import events
from rayrig._agent.policy.events import Action, Say, Send
from rayrig._agent.policy.members import Member, Members
from rayrig._base.hostlist import same_host
from rayrig._base.model.node import Drain, Drained
from rayrig._base.units import format_duration, listed
from rayrig._run.agent_spec import AgentSpec
from rayrig._transport.tcp.messages import GivenBack, Leave, Watch

BETWEEN_SHRINKS = 10
_DRAINING_SECONDS = 120
_TIDYING_SECONDS = 2  # for a dismissed agent, before the scheduler kills what is left on its node


class ScaleDown:
    """Decides which nodes leave the cluster, and takes each through its steps until the scheduler has it back."""

    def __init__(self, spec: AgentSpec, members: Members, dismiss: Callable[[Member], Action]) -> None:
        self._settings, self._placement = spec.settings, spec.placement
        self._members, self._dismiss = members, dismiss
        self._idle_since: dict[Member, float] = {}
        self._ends_at: dict[Member, tuple[float, float]] = {}  # when to drain it, and its job's end
        self._draining: dict[Member, float] = {}  # with the deadline for Ray's answer
        self._expiring: set[Member] = set()
        self._last_to_go: set[Member] = set()
        self._to_shrink: dict[Member, float] = {}  # from when on
        self._shrinking: list[Member] = []
        self._shrink_from = -math.inf
        self._rigid: set[str] = set()  # the jobs that the scheduler would not shrink
        self._askers: dict[Member, Watch] = {}
        self.given_back = 0
        self.has_unseated = False  # one of the job's own nodes

    def note(self, member: Member, now: float) -> None:
        """It has joined."""
        if member.join.added and (held_by := member.join.held_by) and (left := held_by.seconds_left):
            self._ends_at[member] = now + max(left / 2, left - self._settings.warn_before), now + left

    def could_free(self, member: Member) -> bool:
        """Whether its leaving would give anything back to a scheduler."""
        is_head = member is self._members.head
        return not is_head and bool(member.join.held_by) and (member.join.added or self._can_leave_alone(member))

    def judge(self, idle: Mapping[str, float], now: float) -> Iterator[Action]:
        """`idle`: for how long each node has been, by Ray's id."""
        staying = [it for it in self._members.nodes if not it.is_leaving]
        self._idle_since = {
            member: max(self._idle_since.get(member, now), now - idle[member.up.node_id])
            for member in staying
            if member.up and member.up.node_id in idle
        }
        if not (after := self._settings.release_after) or self._draining:
            return
        due = {it for it, since in self._idle_since.items() if now - since >= after and self.could_free(it)}
        room = len(staying) - (self._settings.min_nodes or 1)
        alone = [it for it in reversed(staying) if it in due and self._can_leave_alone(it)]
        jobs = [mates for mates in self._idle_jobs(due) if len(mates) <= room] if due else []
        alone += [mates[0] for mates in jobs if len(mates) == 1]
        yield from (
            self._drain(alone[: max(0, room)], now) if alone or not jobs else self._drain(jobs[0], now, as_one=True)
        )

    def ask(self, asker: Watch, host: str, now: float) -> Iterator[Action]:
        nodes = self._members.nodes
        member = next((it for it in nodes if it.name == host), None)
        member = member or next((it for it in nodes if same_host(it.name, host)), None)
        if not member:
            yield Send(asker, GivenBack(f"it is none of the cluster's nodes, {listed([it.name for it in nodes])}"))
        elif obstacle := self._obstacle(member):
            yield Send(asker, GivenBack(obstacle))
        else:
            self._askers[member] = asker
            yield from self._drain([member], now)

    def tick(self, now: float, clusters_end: float | None) -> Iterator[Action]:
        for member in [it for it, deadline in self._draining.items() if now >= deadline]:
            yield from self._keep(member, "Ray has not answered", now)
        for member, (drain_at, ends_at) in list(self._ends_at.items()):
            if member not in self._members:
                del self._ends_at[member]
            elif now >= drain_at and ends_at < (clusters_end or math.inf) and member.up and not member.is_leaving:
                member.is_leaving = True
                self._expiring.add(member)
                yield Say(f"draining {member.name}, whose job ends in {format_duration(max(0, ends_at - now))}")
                yield from (Send(member, Leave()), Drain((member.up.node_id,), ends_at))
        self._last_to_go = {it for it in self._last_to_go if it in self._members and it.is_leaving}
        for member in [it for it in self._last_to_go if self._of_its_job(it) == [it]]:
            yield from self._send_away(member, now)
        due = [it for it, since in self._to_shrink.items() if now >= since]
        if due and not self._shrinking and now >= self._shrink_from:
            self._shrinking = [it for it in due if _job_of(it) == _job_of(due[0])]
            nodes = tuple(it.join.held_by.node for it in self._shrinking if it.join.held_by)
            has_ended = not self._of_its_job(due[0])
            yield from self._after_shrinking(None) if has_ended else [events.Shrink(_job_of(due[0]) or "", nodes)]
            self._shrink_from = now + (0 if has_ended else BETWEEN_SHRINKS)

    def hear(self, news: Drained | events.Shrunk, now: float) -> Iterator[Action]:
        if isinstance(news, events.Shrunk):
            yield from self._after_shrinking(news.trouble)
            return
        asked = {*news.node_ids}
        for member in [it for it in self._draining if it.up and it.up.node_id in asked]:
            refusal = member.up and news.refusals.get(member.up.node_id)
            yield from self._keep(member, refusal, now) if refusal else self.let_go(member, now)

    def let_go(self, member: Member, now: float) -> Iterator[Action]:
        """Its Ray has ended. The first node of an added job waits for the others, since the job ends with it."""
        self._draining.pop(member, None)
        member.up = None
        if _is_first(member):
            self._last_to_go.add(member)
        else:
            yield from self._send_away(member, now)

    def begin_anew(self) -> Iterator[Action]:
        """A new Ray starts on all nodes that are still here."""
        for member in [it for it in self._members.present.values() if it.is_leaving]:
            yield from self._keep(member, "Ray has started again", math.inf)
        self._idle_since = {}

    def _idle_jobs(self, due: set[Member]) -> Iterator[list[Member]]:
        """Those that can only go whole, each with its first node last."""
        jobs: dict[str | None, list[Member]] = defaultdict(list)
        for member in reversed(self._members.present.values()):
            jobs[_job_of(member)].append(member)
        for mates in jobs.values():
            if due.issuperset(mates) and not any(map(self._can_leave_alone, mates)):
                yield sorted(mates, key=_is_first)

    def _can_leave_alone(self, member: Member) -> bool:
        held_by, ours = member.join.held_by, self._placement
        if not held_by or held_by.is_first or held_by.job in self._rigid:
            return False
        return held_by.can_shrink and bool(ours.scheduler_client) and held_by.site == ours.site

    def _obstacle(self, member: Member) -> str | None:
        if member is self._members.head:
            return "it is the head"
        if member.is_leaving:
            return "it is already leaving"
        if not member.join.held_by:
            return None if member.join.rank is None else "the job's own launcher has started it"
        if self._can_leave_alone(member) or (member.join.added and len(self._of_its_job(member)) == 1):
            return None
        return f"the job {_job_of(member)} cannot go on without it"

    def _of_its_job(self, member: Member) -> list[Member]:
        job = _job_of(member)
        return [it for it in self._members.present.values() if job and _job_of(it) == job]

    def _drain(self, members: list[Member], now: float, *, as_one: bool = False) -> Iterator[Action]:
        for member in members:
            member.is_leaving, self._draining[member] = True, now + _DRAINING_SECONDS
            yield Send(member, Leave())
        if members:
            yield Drain(tuple(it.up.node_id for it in members if it.up), as_one=as_one)

    def _keep(self, member: Member, why: str, now: float) -> Iterator[Action]:
        self._draining.pop(member, None)
        self._expiring.discard(member)
        member.is_leaving, self._idle_since[member] = False, now
        yield from self._answer(member, why)

    def _send_away(self, member: Member, now: float) -> Iterator[Action]:
        self.has_unseated |= not member.is_optional
        yield self._dismiss(member)
        self._members.unseat(member)
        if member in self._expiring:
            self._expiring.remove(member)
        elif self._can_leave_alone(member):
            self._to_shrink[member] = now + _TIDYING_SECONDS
        else:
            yield from self._count([member])

    def _after_shrinking(self, trouble: str | None) -> Iterator[Action]:
        members, self._shrinking = self._shrinking, []
        for member in members:
            del self._to_shrink[member]
        if not trouble or not self._of_its_job(members[0]):  # it has ended meanwhile
            yield from self._count(members)
            return
        self._rigid.add(_job_of(members[0]) or "")
        yield Say(
            f"warning: the job {_job_of(members[0])} has to keep {listed([it.name for it in members])}: {trouble}"
        )
        for member in members:
            if not member.join.added:
                self._members.keep_a_seat(member)
                yield events.Recall(member.join.host)
            yield from self._answer(member, trouble)

    def _count(self, members: list[Member]) -> Iterator[Action]:
        self.given_back += len(members)
        yield events.GaveBack(tuple(it.name for it in members))
        for member in members:
            yield from self._answer(member, None)

    def _answer(self, member: Member, refusal: str | None) -> Iterator[Action]:
        if asker := self._askers.pop(member, None):
            yield Send(asker, GivenBack(refusal))


def _job_of(member: Member) -> str | None:
    return member.join.held_by.job if member.join.held_by else None


def _is_first(member: Member) -> bool:
    return bool(member.join.held_by and member.join.held_by.is_first)
