"""The stored record of a run: how later commands find it while it lives, and what became of it."""

import time
from typing import Any, Literal, get_args

from msgspec import Struct, field
from msgspec.structs import asdict, replace

from rayrig._base.model.failure import Failure
from rayrig._base.model.process import Process
from rayrig._base.model.status import Hours
from rayrig._base.units import listed
from rayrig._run.outcome import CUT_SHORT, Outcome, Reason

RECORD_VERSION = 1  # a new field has a default, so that older records still open
MOST_FRUITLESS = 3
# The fields that a new head takes over from the stored record, since its job cannot know them.
HANDED_ON = ("id", "created_at", "gpus", "logs", "files", "fruitless", "hours")
State = Literal["queued", "starting", "running", "ended"]


class Contact(Struct, frozen=True, kw_only=True):
    """How to reach a head agent and be let in."""

    addresses: tuple[str, ...]
    ports: tuple[int, ...]
    key: str
    secret: str

    def __repr__(self) -> str:
        return f"Contact({self.addresses}, {self.ports})"


class Route(Struct, frozen=True, kw_only=True):
    """Who holds the nodes, and so how to start a process on them or take them away."""

    launcher: str = "here"
    job_id: str | None = None
    scheduler: str | None = None  # the one that can say whether that job still exists
    site: str | None = None  # the scheduler's own name, since several can share a home folder
    host: str | None = None  # the head, as ssh knows it
    logins: tuple[str, ...] = ()  # all hosts, as ssh knows them
    start_agent: tuple[str, ...] = ()  # the command that starts an agent on the head
    preamble: str | None = None  # what that command reads first: the lines of --setup
    job_log: str | None = None  # the job's stderr, where a scheduler writes why it kills the job
    details: dict[str, str] = {}  # a scheduler's own

    @property
    def is_submitted(self) -> bool:
        """By rayrig, which may therefore cancel it. A job of the user's own is never cancelled."""
        return self.launcher == self.scheduler and self.job_id is not None

    @property
    def without_secrets(self) -> "Route":
        details = {name: it for name, it in self.details.items() if not name.startswith("private")}
        return replace(self, details=details, preamble=self.preamble and "")


class Attempt(Struct, frozen=True, kw_only=True):
    """One time that a job had its nodes. None is unknown."""

    hosts: tuple[str, ...] = ()
    started_at: float | None = None
    ended_at: float | None = None
    exit_status: int | None = None
    reason: Reason | None = None
    gpu_hours: float | None = None
    output_from: tuple[int, int] = (0, 0)  # where it begins in the kept stdout and stderr


class ClusterRecord(Attempt, frozen=True, kw_only=True):
    """All that is stored of one run. The fields that it has from Attempt describe the present attempt."""

    version: int = RECORD_VERSION
    id: str = ""  # its launch's; the first release had none
    name: str
    state: State
    provider: str
    created_at: float
    command: tuple[str, ...] = ()
    folder: str | None = None
    commit: str | None = None  # that folder's, in git
    settings: tuple[str, ...] = ()  # as flags, without secrets
    # Not every attempt takes a requeue, and not every requeue follows an attempt. The stored names are version 1's.
    requeues: int = field(default=0, name="attempt")
    attempt: int = field(default=1, name="number")
    restarts: int = 0  # how often it may run again
    is_cancelled: bool = field(default=False, name="is_called_off")  # by its user, whatever has cut the attempt short
    # Other nodes may cure a hang, but not a request that none can meet.
    is_stall_curable: bool = field(default=False, name="is_hung")
    fruitless: int = 0  # attempts in a row that have stalled or broken with no progress
    hours: Hours | None = None  # of all attempts
    account: str | None = None
    fingerprint: str = ""  # tells it from the other commands of a batch script that runs again
    earlier: tuple[Attempt, ...] = ()
    is_provisional: bool = False  # its head has ended, and the scheduler may know why, or run it again
    supervisor: Process | None = field(default=None, name="keeper")  # the process that keeps this record
    ends_at: float | None = None
    nodes: int = 0
    gpus: tuple[int, ...] = ()  # of each node of its first attempt, if it may run again
    host: str | None = None
    route: Route = Route()
    contact: Contact | None = None
    ray_address: str | None = None
    client_port: int | None = None
    dashboard_port: int | None = None
    has_tokens: bool = True  # without them, only we can keep other users from a port that leads to its dashboard
    mounts: dict[str, str] = {}  # where the nodes see a job's inputs and outputs
    joins: str | None = None  # this is no cluster, but a job that adds nodes to that one
    within: str | None = None  # this is no cluster, but a command on that one
    failure: Failure | None = None
    logs: str | None = None
    files: tuple[str, ...] = ()  # where its files and its tasks' output were moved, each as HOST:FOLDER
    copies: tuple[str, ...] = ()  # hosts' copies of the working folder that a detached run has written to

    @property
    def about_files(self) -> str | None:
        places = [*self.copies, *self.files]
        return f"the run's files and task output are in {listed(places, 4)}" if places else None

    @property
    def is_over(self) -> bool:
        return self.state == "ended" and not self.is_provisional

    @property
    def has_begun(self) -> bool:
        """The present attempt. A scheduler can end a job before rayrig has done anything in it."""
        has_left_a_trace = self.started_at is not None or self.failure is not None
        return self.state != "queued" and (has_left_a_trace or not self.id)  # the first release kept no start

    @property
    def has_a_restart_left(self) -> bool:
        return self.attempt <= self.restarts and self.fruitless < MOST_FRUITLESS and not self.is_cancelled

    @property
    def is_owed_a_restart(self) -> bool:
        is_cut_short = self.reason in CUT_SHORT or (self.reason == "stalled" and self.is_stall_curable)
        return self.state == "ended" and is_cut_short and self.has_a_restart_left

    @property
    def without_secrets(self) -> "ClusterRecord":
        return replace(self, contact=None, route=self.route.without_secrets)

    @property
    def attempts(self) -> tuple[Attempt, ...]:
        """With the present one, unless that is still queued."""
        present = Attempt(**{name: getattr(self, name) for name in Attempt.__struct_fields__})
        return self.earlier if self.state == "queued" else (*self.earlier, present)

    def is_of_one_run_with(self, other: "ClusterRecord") -> bool:
        jobs = {self.route.job_id, other.route.job_id} - {None}
        is_same_without_id = self.created_at == other.created_at or self.route.job_id == other.route.job_id is not None
        return self.id == other.id and len(jobs) < 2 and (bool(self.id) or is_same_without_id)

    def may_follow(self, stored: "ClusterRecord") -> bool:
        """States only move forward, and an end is told once, unless its cause was unknown."""
        return self._progress > stored._progress or (self._progress == stored._progress and not stored.is_over)

    def ended(self, outcome: Outcome | None, **fields: Any) -> "ClusterRecord":
        """Without an outcome, we know only that it is gone. Ended records keep no secret."""
        known: dict[str, Any] = {"reason": "unknown"}
        if outcome:
            known = {
                "exit_status": outcome.status,
                "reason": outcome.reason,
                "failure": outcome.failure,
                "ended_at": time.time(),
            }
        known |= fields
        if known["reason"] == "finished":  # what a scheduler does to the job afterwards cannot undo that
            known["is_provisional"] = False
        return replace(self, state="ended", contact=None, supervisor=None, route=self.route.without_secrets, **known)

    def as_told(self, by_head: "ClusterRecord") -> "ClusterRecord":
        """From a head that keeps its own record elsewhere, and may not know how we came by the job."""
        ours = {name: getattr(self, name) for name in ("id", "name", "created_at", "folder", "commit", "settings")}
        return replace(by_head, **ours, route=self.route.without_secrets if self.route.details else by_head.route)

    def requeued(self, requeues: int, killed_for: Reason | None = None) -> "ClusterRecord":
        """The record once its job is back in the queue. `killed_for` explains a head that has said nothing.

        A scheduler requeues with the signal that it cancels with, so a head that says `cancelled` was preempted.
        """
        silent: Reason = killed_for or ("node-lost" if self.state == "running" else "unknown")
        reason: Reason = "preempted" if self.reason == "cancelled" else self.reason or silent
        kept = (
            "name",
            "provider",
            "command",
            "fingerprint",
            "folder",
            "commit",
            "settings",
            "account",
            "route",
            "joins",
        )
        return ClusterRecord(
            state="queued",
            requeues=requeues,
            attempt=self.attempt + self.has_begun,
            earlier=replace(self, reason=reason).attempts if self.has_begun else self.earlier,
            **{name: getattr(self, name) for name in (*kept, "restarts", *HANDED_ON)},
        )

    def run_again(self, last: Outcome | None, gpu_hours: float | None) -> "ClusterRecord":
        """On the nodes in hand. `last` is how the present attempt has ended, unless it says so itself."""
        earlier = (self.ended(last, gpu_hours=gpu_hours) if last else self).attempts
        fresh = asdict(Attempt(started_at=time.time()))
        fresh |= {"failure": None, "is_provisional": False, "is_stall_curable": False}
        return replace(self, state="starting", attempt=self.attempt + 1, earlier=earlier, **fresh)

    @property
    def _progress(self) -> tuple[int, ...]:
        is_known = self.reason != "unknown"
        return (
            self.requeues,
            self.attempt,
            get_args(State).index(self.state),
            is_known,
            self.is_over,
            bool(self.route.job_id),
            self.state == "ended" and self.is_cancelled,
        )
