"""What a scheduler says of a job."""

from typing import Literal, NamedTuple

from rayrig._run.outcome import Reason
from rayrig._run.record import Attempt


class JobState(NamedTuple):
    """One answer of a scheduler about one job. When it gives none, the phase is `unknown`."""

    phase: Literal["queued", "running", "ending", "over", "unknown"]
    news: str = ""  # for the user, who is shown each change; when the phase is unknown, why
    requeues: int = 0  # how often the job has been requeued
    outcome: Attempt = Attempt()  # once it is over. Without a reason, its script has exited by itself
    killed_for: Reason | None = None  # why the scheduler has killed the attempt before this one, if it has said
    is_held: bool = False  # in the queue, because a node has failed to start it
    lost_host: str = ""  # that of its script, without which it goes on
    earlier: tuple[Attempt, ...] = ()  # once it is over, where its head could not write our record
