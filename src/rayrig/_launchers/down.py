"""Ending a run, by every way that there is to reach it."""

from msgspec.structs import replace

from rayrig._base.errors import RayrigError
from rayrig._base.host.threads import pauses, wait_for
from rayrig._base.text import printable
from rayrig._launchers import clients
from rayrig._monitor.run_status import job_states, look_at
from rayrig._providers import schedulers
from rayrig._run import records, run_log, transitions
from rayrig._run.job import JobState
from rayrig._run.record import ClusterRecord
from rayrig._transport.tcp import control
from rayrig._transport.tcp.dial import UnreachableError
from rayrig._transport.tcp.messages import GiveBack, GivenBack

_JOB_SECONDS = 5  # for a job to end by itself after its head
_CANCEL_SECONDS = 15
_GIVING_BACK_SECONDS = 300


def stop(record: ClusterRecord, *, force: bool = False) -> str:
    """Returns what has become of it. `force` forgets a run that can be neither reached nor cancelled."""
    run_log.note(record, "Down", "its user has told it to end")
    transitions.cancel(record)
    try:
        outcome = _stop(record)
    except RayrigError as error:
        if not force:
            raise RayrigError(f"{record.name} may still be running: {error.message}", _remedy(record)) from None
        transitions.forget(record)
        outcome = "is forgotten, and may still be running"
    for addition in records.load_all()[0]:
        if addition.joins == record.name and not addition.is_over:  # it may still be queued
            stop(addition, force=force)
    return outcome


def give_back(record: ClusterRecord, host: str) -> None:
    try:
        answer = wait_for(control.ask(record, GiveBack(host), _GIVING_BACK_SECONDS))
    except UnreachableError as error:
        raise RayrigError(f"cannot reach {record.name} ({error})") from None
    if not isinstance(answer, GivenBack):
        raise RayrigError(f"{record.name} has ended")
    if answer.refusal:
        raise RayrigError(f"{printable(host)} is not given back: {answer.refusal}")


def end_job(record: ClusterRecord, seconds: float) -> JobState:
    """Cancel a job of ours unless it ends within that time. It is then over or ending, or this raises."""
    job, record = _job_after(record, seconds)
    if job.phase == "over" or (job.phase in ("ending", "unknown") and record.is_over):
        return job
    scheduler = schedulers.named(record.route.scheduler)
    assert scheduler
    scheduler.cancel(record.route)
    job, record = _job_after(record, _CANCEL_SECONDS)
    if job.phase not in ("ending", "over"):
        raise RayrigError(
            job.news if job.phase == "unknown" else f"its job is still {job.phase} after it was cancelled"
        )
    return job


def _stop(record: ClusterRecord) -> str:
    troubles = []
    ways = [_ask_head] if record.route.is_submitted else [_ask_head, _ask_from_its_host, _ask_through_ssh]
    for way in ways if record.contact else ():
        try:
            way(record)
        except (UnreachableError, RayrigError) as error:
            troubles.append(str(error).partition("\n")[0])
            continue
        if not record.route.is_submitted:
            transitions.end(records.latest(record), None)
            return "has ended"
    if record.route.is_submitted:
        job = end_job(record, _JOB_SECONDS if record.contact and not troubles else 0)
        return "is ending" if job.phase == "ending" and not records.latest(record).is_over else "has ended"
    if look_at([records.latest(record)])[0].has_ended:
        return "has ended"
    raise RayrigError("; ".join(dict.fromkeys(troubles)) or f"it is {record.state}, and has no head to ask yet")


def _ask_head(record: ClusterRecord) -> None:
    if last := wait_for(control.stop(record)):
        transitions.take_word(record, last)


def _ask_from_its_host(record: ClusterRecord) -> None:
    clients.stopper(record).start().release()


def _ask_through_ssh(record: ClusterRecord) -> None:
    _ask_head(replace(record, route=replace(record.route, host=record.route.host or record.host)))


def _job_after(record: ClusterRecord, seconds: float) -> tuple[JobState, ClusterRecord]:
    for _ in pauses(seconds):
        (job,) = job_states(record.route.launcher, [record])
        record = transitions.settle(record, job)
        if job.phase in ("over", "unknown") or (job.phase == "ending" and record.is_over):
            break
    return job, record


def _remedy(record: ClusterRecord) -> str:
    job = (
        f"Cancel the job {record.route.job_id} yourself, or run" if record.route.job_id and not record.within else "Run"
    )
    return f"{job} this on {record.host or 'its head'}. If it is gone, --force forgets it."
