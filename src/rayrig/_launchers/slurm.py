"""`--on slurm`: submit a batch job and follow it. The login node shares the home folder with the job."""

import contextlib
import os
import re
import signal
import time
from collections.abc import Callable, Iterator

from rayrig._agent.signals import ENDING, handled_by
from rayrig._allocation.variables import RANK_VARIABLES
from rayrig._errors import RayrigError
from rayrig._host import records
from rayrig._host.follow import Follower
from rayrig._launchers import clusters, slurm_commands, slurm_script
from rayrig._launchers.job import Job, Plan, Started
from rayrig._launchers.slurm_commands import JobState
from rayrig._model.failure import CLUSTER_FAILED, TIME_LIMIT_REACHED
from rayrig._model.record import ClusterRecord, Route
from rayrig._say import say, warn

# What describes the job or host that we submit from, and would mislead the new job.
_NOT_PASSED_ON = re.compile(
    r"SLURM(?!_CONF).*|SBATCH_(OUTPUT|ERROR|EXPORT|ARRAY_INX|WAIT)|.*_VISIBLE_DEVICES|_RAYRIG.*"
)
_LONGEST_PAUSE = 15  # between questions to the controller, which all users share
_CANCEL_SECONDS = 60
_REASONS = {
    "Resources": "the nodes are in use",
    "Priority": "other jobs are ahead of it",
    "PartitionTimeLimit": "its time is over the partition's limit, so it will not start; lower --time",
    "PartitionNodeLimit": "its nodes are outside the partition's limits, so it will not start",
    "PartitionConfig": "the partition has no such nodes, so it will not start",
}


def plan(job: Job) -> Plan:
    return Submission(job)


def job_state(record: ClusterRecord) -> str | None:
    """Slurm's word for it; None once the job is over."""
    state = slurm_commands.job_state(record.route.job_id or "")
    return state.state.lower() if state.is_active else None


def cancel(record: ClusterRecord) -> None:
    slurm_commands.run(["scancel", record.route.job_id or ""])


class Submission:
    def __init__(self, job: Job) -> None:
        self._job, self._name = job, job.name("slurm")
        # Added nodes are a job of their own, with their own output.
        self._folder_name = f"{self._name[:50]}-more-{os.urandom(2).hex()}" if job.joins else self._name
        self._outputs = records.outputs_of(self._folder_name, create=False)
        self._script = slurm_script.script(job, self._name, self._outputs)
        self._state = JobState("PENDING")
        self._cancelled_by: int | None = None

    def describe(self) -> str:
        return self._script.rstrip()

    def run(self) -> int:
        with self._submitted(), handled_by(self._on_signal):
            self._follow(until=lambda record: False)
        record = self._record()
        status = self._exit_status(record)
        if status == 0:
            for path in self._outputs:  # it has all been shown
                path.unlink(missing_ok=True)
            records.discard_if_bare(self._folder_name)
        return status

    def start(self, *, wait: bool = True) -> Started:
        with self._submitted():
            if wait:
                self._follow(until=self._is_up)
                if not self._is_up(record := self._record()):
                    status = self._exit_status(record) or CLUSTER_FAILED
                    cause = record.failure or f"the Slurm job {self._id} ended before the cluster was up"
                    raise RayrigError(str(cause), status=status)
        return Started(record=self._record(), release=self._cancel)

    @contextlib.contextmanager
    def _submitted(self) -> Iterator[None]:
        """Whatever goes wrong inside, the job does not stay in the queue."""
        clusters.claim_name(self._folder_name, None)
        for path in records.outputs_of(self._folder_name):
            path.touch(0o600)
        self._followers = [Follower(path, stream) for stream, path in enumerate(self._outputs, start=1)]
        environ = {
            n: v for n, v in os.environ.items() if not (_NOT_PASSED_ON.fullmatch(n) or RANK_VARIABLES.fullmatch(n))
        }
        # SBATCH_* variables beat the script's lines, and only the command line beats them.
        options = [word for option in slurm_script.options(self._job, self._name, self._outputs) for word in option]
        self._id = ""
        try:
            with _signals_held():
                answer = slurm_commands.run(
                    ["sbatch", "--parsable", *options], self._script, environ | self._job.settings.env
                )
                self._id = answer.splitlines()[-1].partition(";")[0]
                route = Route(launcher="slurm", scheduler="slurm", job_id=self._id)
                self._queued = ClusterRecord(
                    name=self._folder_name,
                    state="queued",
                    provider="slurm",
                    created_at=time.time(),
                    route=route,
                    joins=self._name if self._job.joins else None,
                )
                if not records.load(self._folder_name):  # the job may have been quicker
                    records.save(self._queued)
            say(f"submitted {self._name} as Slurm job {self._id}")
            yield
        except BaseException:
            self._cancel() if self._id else records.remove(self._folder_name)
            raise

    def _record(self) -> ClusterRecord:
        return records.load(self._folder_name) or self._queued

    def _is_up(self, record: ClusterRecord) -> bool:
        if self._job.joins:
            return any(b"rayrig: joined" in follower.seen for follower in self._followers)
        return record.state == "running"

    def _follow(self, until: Callable[[ClusterRecord], bool]) -> None:
        """A queue has no deadline of ours; Slurm's own limits end this."""
        pause, asked_at, give_up_at = 0.5, time.monotonic(), float("inf")
        while time.monotonic() < give_up_at:
            is_done = until(record := self._record()) or not self._state.is_active
            for follower in self._followers:
                follower.copy_new()
            if is_done:
                return
            is_ending = record.state == "ended" or self._cancelled_by
            if time.monotonic() - asked_at > (0.2 if is_ending else pause):
                self._ask_slurm(record)
                pause, asked_at = min(pause * 1.3, _LONGEST_PAUSE), time.monotonic()
            if self._cancelled_by:
                give_up_at = min(give_up_at, time.monotonic() + _CANCEL_SECONDS)
            time.sleep(0.05)

    def _ask_slurm(self, record: ClusterRecord) -> None:
        try:
            state = slurm_commands.job_state(self._id)
        except RayrigError as error:  # the controller may be restarting
            return warn(error.message)
        if state.state == "PENDING" and state.reason not in ("None", self._state.reason):
            say(f"job {self._id} is queued: {_REASONS.get(state.reason, 'Slurm gives the reason')} ({state.reason})")
        # Until its processes have gone they may still write, and a requeued job passes through here too.
        self._state = (
            state._replace(state="RUNNING") if state.state == "COMPLETING" and record.state != "ended" else state
        )
        return None

    def _exit_status(self, record: ClusterRecord) -> int:
        state = self._state
        if self._cancelled_by:
            status = 128 + self._cancelled_by
        elif state.state == "TIMEOUT":
            say(f"error: the Slurm job {self._id} reached its time limit")
            status = TIME_LIMIT_REACHED
        elif record.exit_status is not None:
            return record.exit_status
        elif self._job.joins and state.state == "COMPLETED":
            status = 0
        else:
            say(f"error: the Slurm job {self._id} ended as {state.state} without a word from the cluster")
            status = state.exit_code or CLUSTER_FAILED
        records.mark_ended(record, exit_status=status)
        return status

    def _cancel(self) -> None:
        try:
            if slurm_commands.job_state(self._id).is_active:
                cancel(self._queued)
        except RayrigError as error:
            warn(f"{error.message}; cancel the job yourself: scancel {self._id}")
        if (record := self._record()).state == "queued":
            records.mark_ended(record)

    def _on_signal(self, number: int) -> None:
        if number in ENDING:
            self._cancelled_by = number
            say(f"cancelling job {self._id}")
            self._cancel()
        else:
            with contextlib.suppress(RayrigError):
                slurm_commands.run(["scancel", "--batch", f"--signal={signal.Signals(number).name}", self._id])


@contextlib.contextmanager
def _signals_held() -> Iterator[None]:
    """Between sbatch and knowing the job's id, an interruption would lose the job."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, ENDING)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
