"""The changes that others than its head make to a run's record.

Each is applied to the latest stored record, under its lock, and returns what then holds. None moves a state back.
"""

from msgspec.structs import replace

from rayrig._run import records, run_log
from rayrig._run.outcome import Outcome
from rayrig._run.record import ClusterRecord


def end(record: ClusterRecord, outcome: Outcome | None, *, is_provisional: bool = False) -> ClusterRecord:
    """Say how the present attempt has ended, unless that has been said or a later one has begun."""

    def ended(latest: ClusterRecord) -> ClusterRecord:
        is_news = latest.state != "ended" and latest.attempt == record.attempt
        return latest.ended(outcome, is_provisional=is_provisional) if is_news else latest

    return records.update(record, ended)


def cancel(record: ClusterRecord) -> ClusterRecord:
    """Keep a run whose attempt has ended from going again, since its user has ended it."""
    return records.update(record, lambda it: replace(it, is_cancelled=True) if it.state == "ended" else it)


def forget(record: ClusterRecord) -> ClusterRecord:
    """Count a run as over, though nobody could be asked."""
    return records.update(
        record, lambda it: replace(it, is_provisional=False) if it.state == "ended" else it.ended(None)
    )


def requeue(record: ClusterRecord) -> ClusterRecord:
    """Note that the job is back in the queue."""
    attempt = record.attempt + 1
    run_log.note(record, "Requeued", "the job is back in the queue")
    return records.update(record, lambda it: it.requeued(attempt) if it.attempt < attempt else it)


def take_word(record: ClusterRecord, of_the_head: ClusterRecord) -> ClusterRecord:
    """Take over the record of a head that keeps it in another state folder."""
    return records.update(record, lambda ours: ours.as_told(of_the_head))
