"""What a scheduler has to do: submit, report and cancel. One lifecycle does the rest.

A call has one of three results. It returns if it is done. It raises NoAnswerError if the scheduler was silent, and may
or may not have done it. Any other RayrigError is a refusal.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

from rayrig._base.host.output import Chunk
from rayrig._base.settings import Settings
from rayrig._run.job import JobState
from rayrig._run.launch import Launch
from rayrig._run.outcome import Reason
from rayrig._run.record import ClusterRecord, Route

NewOutput = Callable[[], Iterator[Chunk]]  # each call gives what has come since the last


class Submission(Protocol):
    """One job, ready to be sent. All that can be checked has been."""

    route: Route  # it has a job id from the moment that there may be a job
    queue_seconds: float | None = None  # how long it may be queued, where the scheduler sets no limit
    parting_seconds: float = 5  # how long it may take to end by itself after its cluster

    def describe(self) -> str:
        """What --dry-run prints."""

    def submit(self) -> str:
        """Returns the line that tells the user."""

    def tend(self) -> bool:
        """After each look at the job, do what only its submitter can. Returns whether more of that will come."""
        return False

    def explain(self, job: JobState, *, has_shown_output: bool) -> str:
        """Why a job is over that should not be."""


class Scheduler(Protocol):
    """Submits jobs from outside, and reports on them and cancels them.

    The defaults suit one whose jobs share our state folder, and keep their record and output there themselves.
    """

    shares_our_files: bool = True
    kills_outright: bool = False  # a job that it cancels gets no signal first, so its head is asked to stop

    def prepare(self, launch: Launch, record_name: str) -> Submission: ...

    def states(self, routes: Sequence[Route]) -> list[JobState]:
        """In as few questions as it can. Trouble is the phase `unknown`, and no exception."""

    def cancel(self, route: Route, signal: str | None = None) -> None:
        """With a signal's name, only send that."""

    def requeue(self, route: Route, at_fault: Sequence[str], *, unless_ended: bool = False) -> bool:
        """Run a job again, under its id and away from those hosts. False if this scheduler cannot."""
        return False

    def release(self, route: Route) -> None:
        """Let a job that is held start."""
        return

    def killed_for(self, route: Route) -> Reason | None:
        """Why it has killed the job's last head, where its state does not say and the head had no time to."""
        return None

    def output(self, record: ClusterRecord) -> NewOutput | None:
        return None

    def meet(self, record: ClusterRecord) -> ClusterRecord | None:
        """The record with a contact for its head, once the job has said where that is."""
        return None

    def strays(self, settings: Settings) -> list[ClusterRecord]:
        """Our jobs that are not over, from whichever machine they were submitted."""
        return []
