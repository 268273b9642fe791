"""The changes that others than its head make to a run's record.

Each is applied to the latest stored record, under its lock, and returns what then holds. None moves a state back.
"""

from msgspec.structs import replace

from rayrig._base.model.failure import Failure
from rayrig._run import records, run_log
from rayrig._run.job import JobState
from rayrig._run.outcome import Outcome
from rayrig._run.record import ClusterRecord
from rayrig._run.verdict import settled


def end(record: ClusterRecord, outcome: Outcome | None, *, is_provisional: bool = False) -> ClusterRecord:
    """Say how the present attempt has ended, unless that has been said or a later one has begun."""

    def ended(latest: ClusterRecord) -> ClusterRecord:
        is_news = latest.state != "ended" and latest.requeues == record.requeues
        return latest.ended(outcome, is_provisional=is_provisional) if is_news else latest

    return records.update(record, ended)


def cancel(record: ClusterRecord) -> ClusterRecord:
    """Keep a run from going again, since its user has ended it. Its head may be dead, and unable to say so."""
    return records.update(record, lambda it: replace(it, is_cancelled=True))


def forget(record: ClusterRecord) -> ClusterRecord:
    """Count a run as over, though nobody could be asked."""
    return records.update(
        record, lambda it: replace(it, is_provisional=False) if it.state == "ended" else it.ended(None)
    )


def requeue(record: ClusterRecord) -> ClusterRecord:
    """Note that the job is back in the queue."""
    requeues = record.requeues + 1
    run_log.note(record, "Requeued", "the job is back in the queue")
    return records.update(record, lambda it: it.requeued(requeues) if it.requeues < requeues else it)


def take_word(record: ClusterRecord, of_the_head: ClusterRecord) -> ClusterRecord:
    """Take over the record of a head that keeps it in another state folder."""
    return records.update(record, lambda ours: ours.as_told(of_the_head))


def take_word_of_a_running_head(record: ClusterRecord, of_the_head: ClusterRecord) -> ClusterRecord:
    """As `take_word`, but keep the contact by which we have reached it."""
    return records.update(record, lambda ours: replace(ours.as_told(of_the_head), contact=record.contact))


def note_submission(record: ClusterRecord) -> ClusterRecord:
    """Store the job's id, unless the job has been quicker."""
    return records.update(record, lambda _: record)


def note_running(record: ClusterRecord) -> ClusterRecord:
    """Say that a job is up whose nodes have no state folder of ours to say so in."""
    return records.update(record, lambda it: replace(it, state="running"))


def settle(record: ClusterRecord, job: JobState) -> ClusterRecord:
    """Take in the scheduler's word on the job."""
    return records.update(record, lambda latest: settled(latest, job))


def lose_head(record: ClusterRecord) -> ClusterRecord:
    """Count the run as ended for a cause unknown, unless another head has taken it over."""
    head = record.supervisor, record.contact
    return records.update(record, lambda it: it.ended(None) if (it.supervisor, it.contact) == head else it)


def end_for_the_agent(
    record: ClusterRecord, failure: Failure, *, is_cancelled: bool, may_requeue: bool
) -> ClusterRecord:
    """Have the last word in the place of an agent that has died, or could not start."""

    def ended(latest: ClusterRecord) -> ClusterRecord:
        would_fail_again = latest.restarts and latest.attempt == 1 and latest.state != "running"
        outcome = Outcome.of_failure(failure, "not-started" if would_fail_again else None)
        latest = latest.ended(outcome, is_cancelled=is_cancelled or latest.is_cancelled)
        return replace(latest, is_provisional=latest.route.is_submitted or (may_requeue and latest.is_owed_a_restart))

    return records.update(record, ended)
