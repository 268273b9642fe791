"""The one place that decides whether a run goes again once its head has ended or is lost.

A head sees to the restarts on the nodes in hand. But any process can die, the head too, so several others watch a run:
the head's supervisor, two standby nodes, a launcher outside a container, and whoever follows it from a login node or a
laptop. Each knows only a part, and knows it late. If each had rules of its own, they would disagree.

So each puts what it knows into an Observation, and does what `decide` returns. That is pure, and any number of watchers
may call it in any order. Two things make this safe. The record is asked first, and a head writes its outcome there
before it lets anyone go. And what is unknown is never taken for an end: the answer is then to wait.
"""

from dataclasses import dataclass
from typing import NamedTuple

from rayrig._run.job import JobState
from rayrig._run.outcome import CUT_SHORT, Outcome
from rayrig._run.record import ClusterRecord


class Observation(NamedTuple):
    """What one watcher knows beside the record."""

    job: JobState = JobState("unknown")
    is_head_gone: bool = False  # its process has exited or is about to, as the watcher has seen for itself
    is_record_current: bool = True  # false if the head may have had an outcome that it could not store there
    is_cancelled: bool = False  # the watcher's own user has told it to end the run
    launches_left: int = 0  # for a job that is given up before an attempt begins, which uses no restart

    @classmethod
    def of_a_gone_head(cls, requeues: int) -> "Observation":
        """What a watcher inside the job knows."""
        return cls(JobState("running", requeues=requeues), is_head_gone=True)


@dataclass(frozen=True)
class Wait:
    """Nothing is to be done yet, so look again later."""


@dataclass(frozen=True)
class Conclude:
    """The run has ended for good."""


@dataclass(frozen=True)
class Requeue:
    """Run the job again, away from these hosts."""

    at_fault: tuple[str, ...] = ()


@dataclass(frozen=True)
class Release:
    """Let the job start, which the scheduler holds since a node has failed to launch it."""


@dataclass(frozen=True)
class Cancel:
    """End the job, which has lost its head and would hold its other nodes until its limit."""

    outcome: Outcome


Step = Wait | Conclude | Requeue | Release | Cancel


def decide(record: ClusterRecord, seen: Observation) -> Step:
    """What a watcher of this run should do now."""
    job = seen.job
    is_same_attempt = job.requeues == record.requeues
    is_host_lost = is_same_attempt and job.lost_host in (record.host, *record.hosts[:1])
    is_head_lost = is_host_lost or (seen.is_head_gone and seen.is_record_current)
    if record.state != "ended" and not is_head_lost:
        return Release() if job.is_held and seen.launches_left and not seen.is_cancelled else Wait()
    if seen.is_cancelled or not _is_owed_another_attempt(record, seen):
        is_held_in_vain = is_host_lost and record.route.is_submitted
        return Cancel(Outcome.of_a_host_given_up(job.lost_host)) if is_held_in_vain else Conclude()
    # While the job runs or ends, its head may be about to requeue it, and its user may have cancelled it.
    is_over = job.phase == "over" and job.requeues <= record.requeues  # Slurm's accounts do not count requeues
    if is_over or (job.phase == "running" and is_same_attempt and is_head_lost):
        has_blamed_nobody = record.reason in (None, "node-lost") and not record.failure
        return Requeue(record.hosts[:1] if has_blamed_nobody or is_host_lost else ())
    return Wait()


def _is_owed_another_attempt(record: ClusterRecord, seen: Observation) -> bool:
    """What fails before it has ever run is more likely set up wrongly than broken, and is not tried again."""
    if record.state != "ended":
        return record.has_a_restart_left and (record.state == "running" or record.attempt > 1)
    if record.has_begun:
        return record.is_owed_a_restart
    was_refused = record.reason == "not-started" and record.attempt > 1 and seen.is_record_current
    return seen.launches_left > 0 and not record.is_cancelled and (record.reason in CUT_SHORT or was_refused)
