"""What a node does for the run when it has lost the head. Two nodes of each job have this duty."""

import asyncio
import functools
import time
from collections.abc import Callable

from msgspec.structs import replace

from rayrig._agent.process.agent import Agent
from rayrig._agent.process.scheduler_client import SchedulerClient
from rayrig._base.host.threads import in_thread
from rayrig._run import calls, records, recovery, transitions
from rayrig._run.job import JobState
from rayrig._run.outcome import Outcome
from rayrig._run.record import ClusterRecord, Contact
from rayrig._transport.tcp.dial import UnreachableError, dial

_DIAL_SECONDS = _STORE_SECONDS = 10
_WATCH_SECONDS, _LOOK_SECONDS = 1800, 15  # Slurm takes five minutes as a rule to give a host up


async def stand_in(agent: Agent, told: ClusterRecord, head: Contact, is_back: Callable[[], bool]) -> None:
    """Have the job requeued or cancelled, if that is due. `told` is the record as the head gave it to us.

    A head that is merely out of our reach may be at work, so then the scheduler has to say that its host is lost.
    """
    try:
        (await dial(head, _DIAL_SECONDS)).close()
        return
    except UnreachableError as error:
        is_head_gone = error.refused
    scheduler_client, job = SchedulerClient(agent), JobState("running", requeues=told.requeues)
    ask_at, deadline = 0.0, time.monotonic() + _WATCH_SECONDS
    while (
        agent.spec.placement.scheduler_client and time.monotonic() < deadline and not (agent.was_signalled or is_back())
    ):
        if time.monotonic() < ask_at:
            await asyncio.sleep(0.25)
            continue
        await asyncio.wait([reading := in_thread(_stored, told)], timeout=_STORE_SECONDS)
        stored = reading.result() if reading.done() else None
        record = replace(stored, hosts=stored.hosts or told.hosts) if stored else told
        if record.requeues > told.requeues:
            return
        match recovery.decide(record, recovery.Observation(job, is_head_gone, is_record_current=bool(stored))):
            case recovery.Requeue():  # recorded first, or it would count as a preemption
                lost = functools.partial(transitions.end, record, Outcome.of_a_lost_head(), is_provisional=True)
                await asyncio.wait([in_thread(lost)], timeout=_STORE_SECONDS)
                await scheduler_client.insist(calls.Requeue(told.hosts[:1]), record)
                return
            case recovery.Cancel(ending):  # recorded first, or it would count as the user's cancellation
                await asyncio.wait([in_thread(transitions.end, record, ending)], timeout=_STORE_SECONDS)
                await agent.notifier.tell_of_a_loss(record.ended(ending))
                await scheduler_client.insist(calls.Cancel(), record)
                return
            # With no restart left, we stay until Slurm has marked the host down, and then cancel a job of ours.
            case recovery.Conclude() if record.state == "ended" or job.lost_host or not record.route.is_submitted:
                return
        if (news := await scheduler_client.ask()) and not news.is_running:
            return
        lost_host = told.hosts[0] if news and news.is_headless else ""
        ask_at = time.monotonic() + (_LOOK_SECONDS if lost_host == job.lost_host else 0)
        job = job._replace(lost_host=lost_host)


def _stored(told: ClusterRecord) -> ClusterRecord | None:
    """None where this host does not share the head's state folder, or that has fallen behind."""
    stored = records.load(told.name) if records.is_stored(told) else None
    return stored if stored and (stored.requeues, stored.attempt) >= (told.requeues, told.attempt) else None
