"""What a process inside a job can ask of its scheduler, and the three ways in which that can turn out.

An agent knows no scheduler. Its placement names a command for these calls, which reads one on stdin and prints the
reply. That command asks again for as long as the scheduler is away, and its caller decides how long to wait.
"""

import sys
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from rayrig._base import codec
from rayrig._base.errors import NoAnswerError, RayrigError
from rayrig._base.host.children import Child, output_of
from rayrig._base.host.commands import PATIENCE_SECONDS
from rayrig._base.model.placement import JobNews, Placement
from rayrig._base.say import warn
from rayrig._run import run_log
from rayrig._run.record import ClusterRecord


class _Tagged(Struct, frozen=True, tag=True):
    """A value that travels with the name of its class."""


class News(_Tagged, frozen=True):
    """Say how this job stands."""


class AwaitSignal(_Tagged, frozen=True):
    """Return when the scheduler signals the job's steps, as it does at the start of a grace time."""


class Requeue(_Tagged, frozen=True):
    """Run this job again, away from these hosts if it can do without them."""

    at_fault: tuple[str, ...] = ()


class AllowRequeue(_Tagged, frozen=True):
    """Allow or forbid the requeues that the scheduler makes of its own accord."""

    is_allowed: bool


class Cancel(_Tagged, frozen=True):
    """End this job."""


class Shrink(_Tagged, frozen=True):
    """Take these nodes out of a job, which goes on with the others."""

    job: str
    nodes: tuple[str, ...]


class AddNodes(_Tagged, frozen=True):
    """Submit a job whose nodes join the cluster. The reply has its id."""

    launch: str
    folder: str


class EndedJobs(_Tagged, frozen=True):
    """Say which of the jobs that were to add nodes have ended, and why."""

    cluster: str
    launches: tuple[str, ...]


class CancelJobs(_Tagged, frozen=True):
    """Cancel those of the jobs for more nodes that are still queued. Without launches, that is all of them."""

    cluster: str
    launches: tuple[str, ...] = ()


class Done(_Tagged, frozen=True):
    """The scheduler has done it."""

    news: JobNews | None = None
    jobs: dict[str, str] = {}  # by the id of their launch


class Refused(_Tagged, frozen=True):
    """It has not been done, and asking again will not help."""

    why: str


class NoAnswer(_Tagged, frozen=True):
    """Nobody knows whether it has been done."""

    why: str


ForMoreNodes = AddNodes | EndedJobs | CancelJobs
Call = News | AwaitSignal | Requeue | AllowRequeue | Cancel | Shrink | ForMoreNodes
Reply = Done | Refused | NoAnswer


async def make(call: Call, placement: Placement, seconds: float | None, start: Callable[..., Child]) -> Reply:
    """Run the placement's command for this call, and wait that long for its reply."""
    if not (command := placement.node_provider if isinstance(call, ForMoreNodes) else placement.scheduler_client):
        return Refused("there is no scheduler here that rayrig can ask")
    last_line = (await output_of(start, command, seconds, codec.encode(call))).rpartition("\n")[2]
    try:
        reply: Reply = codec.decode(last_line, Reply)
    except ValueError:
        return NoAnswer(last_line or "the call has ended without a reply")
    return reply


async def requeue_without(head: str, record: ClusterRecord, placement: Placement) -> None:
    """Have the job requeued in the place of a head that was lost before it could ask."""
    run_log.note(record, "Call", told(call := Requeue((head,))))
    if not isinstance(reply := await make(call, placement, PATIENCE_SECONDS, Child.start), Done):
        warn(reply.why)


def serve(carry_out: Callable[[Any], Done | None]) -> None:
    """Be the command that `make` runs."""
    reply: Reply
    try:
        reply = carry_out(codec.decode(sys.stdin.readline(), Call)) or Done()
    except (RayrigError, OSError, ValueError) as error:
        reply = (NoAnswer if isinstance(error, NoAnswerError) else Refused)(" ".join(str(error).split()))
    print(f"\n{codec.encode(reply)}")


def told(call: Call) -> str:
    """The call as a line of the run's log."""
    match call:
        case Requeue(at_fault):
            words = ["requeue", *at_fault]
        case AllowRequeue(is_allowed):
            words = ["allow requeues" if is_allowed else "forbid requeues"]
        case Shrink(job, nodes):
            words = ["take", *nodes, f"out of job {job}"]
        case _:
            words = [type(call).__name__.lower()]
    return f"asking the scheduler: {' '.join(words)}"
