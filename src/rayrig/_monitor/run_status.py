"""What is true of a run now. It has ended when its head, its host or its scheduler says so, and never by a guess."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from rayrig._base.errors import RayrigError
from rayrig._base.host import lineage
from rayrig._base.host.threads import wait_for
from rayrig._base.model.status import ClusterStatus
from rayrig._providers import schedulers
from rayrig._run import transitions
from rayrig._run.job import JobState
from rayrig._run.record import ClusterRecord
from rayrig._run.verdict import settled
from rayrig._transport.tcp import control
from rayrig._transport.tcp.dial import UnreachableError
from rayrig._transport.tcp.messages import Access, AskStatus, Status, Watch

_HEADS_AT_ONCE = 32


class RunStatus(NamedTuple):
    """A run's record, together with what its head and its scheduler have just said."""

    record: ClusterRecord
    status: ClusterStatus | None = None  # if its head answered
    trouble: UnreachableError | None = None  # why it did not
    job: JobState | None = None  # if its scheduler was asked

    @property
    def state(self) -> str:
        record, phase = self.record, self.job and self.job.phase
        if record.state == "ended":
            return "ending" if record.is_provisional and record.route.is_submitted else "ended"
        if self.status:  # how it has ended is in no status, so its record must follow first
            return "ending" if self.status.state == "ended" else self.status.state
        if phase in ("queued", "running", "ending"):
            return phase if phase != "running" or record.state == "running" else "starting"
        if isinstance(self.trouble, control.OtherReleaseError):  # it has answered, so its record is being kept
            return record.state
        return "unreachable" if self.trouble else "unknown" if phase == "unknown" else record.state

    @property
    def has_ended(self) -> bool:
        return self.state == "ended"


def look_at(listed: Sequence[ClusterRecord], *, calls_heads: bool = True) -> list[RunStatus]:
    """Each head is asked, and then each scheduler once, about all whose heads did not answer."""
    run_statuses = [RunStatus(record) for record in listed]
    if calls_heads and any(record.contact for record in listed):
        run_statuses = wait_for(_call_all(run_statuses))
    unsure: dict[str, list[int]] = defaultdict(list)
    for place, (record, status, *_) in enumerate(run_statuses):
        if record.route.scheduler and record.route.job_id and not (status or record.is_over):
            unsure[record.route.scheduler].append(place)
    for name, places in unsure.items():
        for place, job in zip(places, job_states(name, [listed[place] for place in places]), strict=True):
            run_statuses[place] = _with_word(run_statuses[place], job, calls_heads)
    return [seen if seen.status or seen.record.state == "ended" else _unless_gone(seen) for seen in run_statuses]


def job_states(name: str, listed: Sequence[ClusterRecord]) -> list[JobState]:
    try:
        if scheduler := schedulers.named(name):
            return scheduler.states([record.route for record in listed])
        problem = f"this release knows no scheduler {name}"
    except RayrigError as error:  # its extra is not installed
        problem = error.message
    return [JobState("unknown", problem)] * len(listed)


def _with_word(seen: RunStatus, job: JobState, calls_heads: bool) -> RunStatus:
    record = seen.record
    if settled(record, job) != record and not lineage.is_alive(record.supervisor):
        record = transitions.settle(record, job)
    if job.phase in ("queued", "running") and calls_heads and not record.contact and record.state != "ended":
        scheduler = schedulers.named(record.route.scheduler)
        if reachable := scheduler and scheduler.meet(record):
            met = wait_for(_call(RunStatus(reachable)))
            return met if met.status else RunStatus(record, trouble=met.trouble, job=job)
    return seen._replace(record=record, job=job)


def _unless_gone(seen: RunStatus) -> RunStatus:
    """The head's own host can say so too. Of a job that we submitted, only the scheduler can."""
    record, is_alive = seen.record, lineage.is_alive(seen.record.supervisor)
    is_gone = is_alive is False or (is_alive is None and seen.trouble and seen.trouble.is_gone)
    return RunStatus(transitions.lose_head(record)) if is_gone and not record.route.is_submitted else seen


async def _call_all(run_statuses: list[RunStatus]) -> list[RunStatus]:
    turns = asyncio.Semaphore(_HEADS_AT_ONCE)

    async def call(seen: RunStatus) -> RunStatus:
        async with turns:
            return await _call(seen) if seen.record.contact else seen

    return await asyncio.gather(*map(call, run_statuses))


async def _call(seen: RunStatus) -> RunStatus:
    record = seen.record
    try:
        answer = await control.ask(record, AskStatus())
        if not isinstance(answer, Status):
            raise UnreachableError({record.host or "the head": OSError("it is ending")})
        if record.within and record.id not in answer.programs:
            raise UnreachableError({record.within: OSError("the command has gone")}, is_gone=True)
        if record.within:
            return RunStatus(record, answer.status)
        if answer.status.state == "running" and record.state != "running":
            record = await _as_its_head_has_it(record)
    except UnreachableError as error:
        return seen._replace(trouble=error)
    return RunStatus(replace(record, nodes=len(answer.status.nodes)), answer.status)


async def _as_its_head_has_it(record: ClusterRecord) -> ClusterRecord:
    """The head may keep its record in another state folder."""
    access = await control.ask(record, Watch(bystander=True))
    if not isinstance(access, Access):
        return record
    return transitions.take_word_of_a_running_head(record, access.record)
