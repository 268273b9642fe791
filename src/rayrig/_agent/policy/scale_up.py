"""The part of the policy that asks for more nodes while work waits, and stops asking when it no longer does.

A queue may take hours, demand comes and goes in seconds, and a scheduler is shared by all of a site's users. Asking
for each shortage at once would flood it, and would bring nodes that are idle when they come. So a shortage has to last
before we submit, and a surplus twice as long before we cancel. Each cancellation doubles that patience. Nodes that are
on their way count as had, and a new node is on trial until it has done some work.
"""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass

from rayrig._agent.policy import events
from rayrig._agent.policy.events import Action, Say
from rayrig._agent.policy.members import Member, Members
from rayrig._base.model.node import Demand
from rayrig._base.units import count
from rayrig._run.agent_spec import AgentSpec

MOST_WAITING = 4  # jobs
PATIENCE, LONGEST_PATIENCE = 5, 600  # for which a shortage must last; a surplus must last twice as long
BETWEEN_SUBMISSIONS = 20
BETWEEN_LOOKS = 60
MOST_FAILURES = 5  # in a row
_SHORTEST_STAY = 30
_TRIAL_SECONDS = 120


@dataclass
class _Job:
    """A job for more nodes, from its submission until they have all come."""

    nodes: int  # that have yet to come
    is_submitted: bool = False
    has_started: bool = False
    give_up_at: float = math.inf


class ScaleUp:
    """Decides when to submit a job for more nodes, and when to cancel one that is still queued."""

    def __init__(self, spec: AgentSpec, members: Members) -> None:
        self._spec, self._members = spec, members
        self._most = (spec.settings.max_nodes or 0) if spec.placement.node_provider else 0
        self._jobs: dict[str, _Job] = {}  # by the id of their launch
        self._on_trial: dict[Member, float] = {}  # until when, at the least
        self._has_worked: set[Member] = set()
        self._submissions = self._failures = 0
        self._patience: float = PATIENCE
        self._short_since = self._surplus_since = self._look_at = math.inf
        self._submit_from = self._cancelled_at = -math.inf

    def judge(self, demand: Demand, now: float, ends_at: float | None) -> Iterator[Action]:
        if not self._most:
            return
        yield from self._try_newcomers(demand, now)
        self._jobs = {launch: job for launch, job in self._jobs.items() if job.nodes > 0 and now < job.give_up_at}
        held = [it for it in self._members.present.values() if it.share and not (it.is_spare or it.join.driver_only)]
        starting = sum(not (it.up or it.is_leaving) for it in held)
        short = min(demand.nodes_wanted - starting, self._most - len(held)) - sum(
            job.nodes for job in self._jobs.values()
        )
        needless = self._needless(-short)
        self._short_since = min(self._short_since, now) if short > 0 else math.inf
        self._surplus_since = min(self._surplus_since, now) if needless else math.inf
        if now - self._cancelled_at > 3 * LONGEST_PATIENCE:
            self._patience = PATIENCE
        if now - self._surplus_since >= 2 * self._patience:
            yield from self._cancel(needless, now)
        elif now - self._short_since >= self._patience and self._may_submit(now, ends_at):
            yield from self._submit(short, sum(it.join.added for it in held), now)
        elif self._jobs and now >= self._look_at:
            self._look_at = now + BETWEEN_LOOKS
            yield events.LookAtJobs(tuple(self._jobs))

    def note(self, member: Member, now: float) -> None:
        """It has joined."""
        if (held_by := member.join.held_by) and (job := self._jobs.get(held_by.launch)):
            if not job.has_started:  # perhaps with fewer nodes than we asked for
                job.nodes, job.has_started = held_by.nodes, True
                job.give_up_at = now + self._spec.settings.start_timeout
            job.nodes -= 1
            self._on_trial[member] = now + _TRIAL_SECONDS

    def note_loss(self, member: Member, cause: str, now: float) -> Iterator[Action]:
        if self._on_trial.pop(member, None):
            yield from self._fail(cause, now)

    def hear(self, news: events.JobSubmitted | events.JobOver, now: float) -> Iterator[Action]:
        if not (job := self._jobs.get(news.launch)):
            return
        if isinstance(news, events.JobSubmitted):
            job.is_submitted = True
            yield Say(f"work is waiting, so job {news.job} asks for {count(news.nodes, 'more node')}")
        else:
            del self._jobs[news.launch]
            yield from self._fail(news.why, now)

    def begin_anew(self) -> None:
        """With a new Ray, which has not been told that we have given up."""
        self._failures = 0

    def _try_newcomers(self, demand: Demand, now: float) -> Iterator[Action]:
        """Nodes that die at once, or cannot do the work, would otherwise be asked for again and again."""
        busy = {*demand.busy_nodes}
        for member, until in list(self._on_trial.items()):
            has_left = member not in self._members
            if has_left or (now >= until and member in self._has_worked):
                del self._on_trial[member]
                if has_left and demand.nodes_wanted and member not in self._has_worked:
                    yield from self._fail(f"{member.name} could not run the work that waits", now)
                else:
                    self._failures = 0
            elif member.up and not member.is_leaving and (member.up.node_id in busy or not demand.nodes_wanted):
                self._has_worked.add(member)
        self._has_worked &= self._on_trial.keys()

    def _may_submit(self, now: float, ends_at: float | None) -> bool:
        has_a_slot = len(self._jobs) < MOST_WAITING and all(job.is_submitted for job in self._jobs.values())
        is_time = self._submit_from <= now < (ends_at or math.inf) - _SHORTEST_STAY
        return has_a_slot and is_time and self._failures < MOST_FAILURES

    def _submit(self, short: int, added: int, now: float) -> Iterator[Action]:
        # Slurm starts a job on as many of its nodes as are free. Elsewhere a large job might never start.
        nodes = short if self._spec.placement.scheduler == "slurm" else min(short, max(1, added))
        self._submissions += 1
        launch = hashlib.sha256(f"{self._spec.id} {now} {self._submissions}".encode()).hexdigest()[:16]
        self._jobs[launch] = _Job(nodes)
        self._submit_from, self._look_at = now + BETWEEN_SUBMISSIONS, now + BETWEEN_SUBMISSIONS / 2
        yield events.AddNodes(launch, nodes)

    def _needless(self, surplus: int) -> list[str]:
        """The youngest jobs go first, since the others have a better place in the queue."""
        needless = []
        for launch, job in reversed(self._jobs.items()):
            if job.is_submitted and not job.has_started and job.nodes <= surplus:
                needless.append(launch)
                surplus -= job.nodes
        return needless

    def _cancel(self, launches: list[str], now: float) -> Iterator[Action]:
        nodes = sum(self._jobs.pop(launch).nodes for launch in launches)
        self._patience, self._cancelled_at = min(2 * self._patience, LONGEST_PATIENCE), now  # demand may come and go
        self._surplus_since = math.inf
        yield Say(f"cancelling the request for {count(nodes, 'more node')}, which no work waits for now")
        yield events.CancelJobs(tuple(launches))

    def _fail(self, why: str, now: float) -> Iterator[Action]:
        if now < self._submit_from - BETWEEN_SUBMISSIONS:  # another node of the same job has just failed
            return
        self._failures += 1
        self._submit_from = now + BETWEEN_SUBMISSIONS * 2**self._failures
        if self._failures < MOST_FAILURES:
            yield Say(f"warning: no node was added: {why}")
        elif self._failures == MOST_FAILURES:
            yield Say(f"warning: no more nodes will be asked for, after {MOST_FAILURES} failures in a row: {why}")
            yield events.StopGrowing()
