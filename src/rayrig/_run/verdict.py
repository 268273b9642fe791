"""What a scheduler's word on a job makes of its record."""

import signal

from msgspec.structs import asdict, replace

from rayrig._base.model.failure import TIME_LIMIT_REACHED
from rayrig._run.job import JobState
from rayrig._run.record import Attempt, ClusterRecord

_CLOCKS_DIFFER_BY = 30


def settled(record: ClusterRecord, job: JobState) -> ClusterRecord:
    if record.is_over:
        return record
    has_had_its_say = record.state == "ended" or job.phase != "ending"
    if job.requeues > record.requeues and has_had_its_say:
        if record.within:
            return record.ended(None, reason="preempted")
        record = record.requeued(job.requeues, job.killed_for)
    if job.phase != "over":
        return record
    told = job.outcome
    if record.state == "ended":
        is_later = told.ended_at and record.ended_at and told.ended_at > record.ended_at + _CLOCKS_DIFFER_BY
        if told.reason and not is_later:
            status = TIME_LIMIT_REACHED if told.reason == "time-limit" else record.exit_status or told.exit_status
            record = replace(record, reason=told.reason, exit_status=status)
        return replace(record, is_provisional=False)
    if not record.route.is_submitted:  # the job's status is that of its script, and not of our command
        told = Attempt(reason=told.reason, ended_at=told.ended_at) if told.reason else Attempt()
    elif told.reason is None and told.exit_status is not None:
        has_started = record.state != "queued"
        was_killed = told.exit_status == 128 + signal.SIGKILL  # or its head would have told us
        told = replace(told, reason="not-started" if not has_started else "node-lost" if was_killed else "failed")
        told = replace(told, reason="finished") if told.exit_status == 0 else told
    if job.earlier:
        record = replace(record, earlier=job.earlier, attempt=len(job.earlier) + 1)
    return record.ended(None, **{name: value for name, value in asdict(told).items() if value not in (None, ())})
