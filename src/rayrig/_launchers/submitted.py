"""The life of a job that a scheduler starts, whichever scheduler that is."""

import contextlib
import math
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from rayrig._agent.process.signals import handled_by
from rayrig._base.errors import RayrigError
from rayrig._base.host import processes
from rayrig._base.model.failure import CLUSTER_FAILED
from rayrig._base.say import say, warn
from rayrig._base.units import format_duration
from rayrig._launchers import additions
from rayrig._launchers.down import end_job, stop
from rayrig._launchers.plan import Started
from rayrig._monitor.find import claim
from rayrig._monitor.follow import Follower, LostSightError
from rayrig._monitor.run_status import RunStatus
from rayrig._monitor.tunnel import Tunnel
from rayrig._providers.protocol import Scheduler, Submission
from rayrig._run import records, run_log, transitions
from rayrig._run.launch import Launch
from rayrig._run.outcome import ENDING_SIGNALS, HOST_GIVEN_UP
from rayrig._run.record import ClusterRecord

_OUT_OF_REACH_SECONDS = 60
_ENDING_SECONDS = 60
_CANCELLING = (*ENDING_SIGNALS, signal.SIGPIPE)


class Submitted:
    """The plan for a job that goes through a queue: submit it, follow it, and leave nothing there if we fail."""

    def __init__(self, launch: Launch, scheduler: Scheduler, job: Submission | None = None) -> None:
        self._launch, self._scheduler = launch, scheduler
        self._queued = records.new(launch, launch.settings.on, state="queued", nodes=launch.settings.nodes or 0)
        self._job = job or scheduler.prepare(launch, self._queued.name)
        self._is_needed = True  # by the job, for what only its submitter can do
        self._cancelled_by, self._give_up_at = 0, math.inf
        self._unwritten: RayrigError | None = None

    @property
    def record(self) -> ClusterRecord:
        return records.latest(self._follower.seen.record)

    def describe(self) -> str:
        return self._job.describe()

    def run(self) -> int:
        with self.sent():
            return self.follow()

    def follow(self) -> int:
        """To its end. Returns the exit status."""
        with handled_by(self._on_signal), additions.cancelled_afterwards(self._launch):
            for seen in self._looks(for_the_start=False):
                self._follower.calls_head &= not seen.trouble or seen.trouble.is_host_there
                self._show_output(is_the_commands=True)
                if self._follower.has_gone_quiet or time.monotonic() > self._give_up_at:
                    break
        record = seen.record
        self.release(0)
        with records.forgiven():  # it may have vanished
            records.save(record)
        if self._cancelled_by:
            return 128 + self._cancelled_by
        status = CLUSTER_FAILED if record.exit_status is None else record.exit_status
        if self._unwritten:
            remedy = f"The job has ended with status {status}. See `rayrig logs {record.name}`."
            raise RayrigError(self._unwritten.message, remedy, status=status or CLUSTER_FAILED)
        is_in_the_output = record.failure and record.failure.cause != HOST_GIVEN_UP
        if status and not is_in_the_output and (record.reason != "failed" or status > 128):
            raise self._failure(seen, has_shown_output=True)
        if record.gpu_hours is None and self._scheduler.shares_our_files and not (record.failure or record.joins):
            warn(f"the job could not keep its record in {records.folder_of(record.name)}, so output may be missing")
        return status

    def start(self, *, wait: bool = True) -> Started:
        with self.sent():
            if wait:
                self.wait_until(lambda seen: seen.record.state == "running")
                self._show_output(is_the_commands=False)
            elif self._job.tend():
                say("waiting for the job to start, since the values of --env cannot be left in it")
                self.wait_until(lambda _: not self._is_needed)
            if self._launch.owned and not self._scheduler.shares_our_files:  # nor does ssh lead there
                Tunnel(self.record, None, only_print=False).serve_in_background()
        return Started(record=self.record, release=self.release)

    @contextlib.contextmanager
    def sent(self) -> Iterator[None]:
        """Whatever goes wrong inside, the job does not stay in the queue."""
        record = claim(self._queued, must_be_stored=True)
        try:
            try:
                told = self._job.submit()
            finally:
                record = replace(record, route=self._job.route, supervisor=None)
                self._follower = Follower(record)
            with contextlib.closing(self._follower), self._ended_with_its_owner():
                records.save(record)  # unless the job has been quicker, and knows more
                say(told)
                run_log.note(record, "Submitted", told)
                records.forget_old()
                yield
        except LostSightError:
            raise
        except BaseException:
            if record.route.job_id:
                transitions.note_submission(record)
                self.release(0)
            else:
                records.withdraw(record)
            raise

    def wait_until(self, is_there: Callable[[RunStatus], object]) -> None:
        """Raises if the job ends first."""
        out_of_reach_at = math.inf
        for seen in self._looks(for_the_start=True):
            if self._scheduler.shares_our_files:
                self._show_output(is_the_commands=False)
            if is_there(seen):
                return
            if self._follower.has_gone_quiet:
                raise self._failure(seen, has_shown_output=False)
            patience = min(_OUT_OF_REACH_SECONDS, self._launch.settings.start_timeout)
            is_out_of_reach = seen.trouble and not seen.trouble.is_host_there
            out_of_reach_at = min(out_of_reach_at, time.monotonic() + patience) if is_out_of_reach else math.inf
            if time.monotonic() > out_of_reach_at:
                remedy = "This machine and the job's nodes must be in one virtual network."
                raise RayrigError(f"cannot reach the job's head ({seen.trouble})", remedy)

    def release(self, seconds: float | None = None) -> None:
        """A cluster that has been stopped ends its job, which may have outputs to store. Cancelling is for the rest."""
        if (job := self._follower.seen.job) and job.phase in ("ending", "over") and self.record.state == "ended":
            return
        try:
            end_job(self.record, self._job.parting_seconds if seconds is None else seconds)
        except RayrigError as error:
            warn(f"{error.message}\nIt may still be running. End it with: rayrig down {self._queued.name}")

    def _looks(self, *, for_the_start: bool) -> Iterator[RunStatus]:
        """Where we set no limit to the queue, the scheduler's own limits end this."""
        began, patience, has_run, job = time.monotonic(), self._job.queue_seconds, False, None
        for seen in self._follower.looks():
            if seen.record.state == "queued" and not records.exists(seen.record.name):
                with records.forgiven():  # without its folder, the job would have nowhere to write
                    records.save(seen.record)
            if seen.job is not job:
                job, self._is_needed = seen.job, self._job.tend()
            yield seen
            if patience and job and job.phase == "running" and not has_run:
                has_run = True
                patience = patience + 2 * self._launch.settings.start_timeout if for_the_start else None
            if patience and time.monotonic() - began > patience and not (job and job.phase == "unknown"):
                problem = f"{(job and job.news) or 'the job'}: it has not started within {format_duration(patience)}"
                remedy = "Check the quota; --queue-timeout waits longer."
                raise RayrigError(problem, remedy, status=CLUSTER_FAILED)

    def _show_output(self, *, is_the_commands: bool) -> None:
        """Output that we cannot write is no reason to cancel the job, which keeps it."""
        try:
            if not self._unwritten:
                self._follower.show_output(all_on_stderr=not (is_the_commands and self._launch.command))
        except BrokenPipeError:
            self._unwritten = RayrigError("our output has no reader")
            self._on_signal(signal.SIGPIPE)
        except RayrigError as error:
            self._unwritten = error
            warn(f"{error.message}; the job goes on")

    def _on_signal(self, number: int) -> None:
        """In a thread, since ours may be waiting for a reader of its output. A second Ctrl-C waits for no end."""
        if number in _CANCELLING:
            self._give_up_at = time.monotonic() + (0 if self._cancelled_by else _ENDING_SECONDS)
            self._cancelled_by, self._follower.is_cancelled = number, True
        threading.Thread(target=self._pass_on, args=(number,), daemon=True).start()

    def _pass_on(self, number: int) -> None:
        route = self._job.route
        try:
            if number in _CANCELLING:
                say(f"cancelling job {route.job_id}")
                stop(self.record) if self._scheduler.kills_outright else self._scheduler.cancel(route)
                self._follower.hurry()
            else:
                self._scheduler.cancel(route, signal.Signals(number).name)
        except RayrigError as error:
            warn(error.message)

    def _failure(self, seen: RunStatus, *, has_shown_output: bool) -> RayrigError:
        told = self._job.explain(seen.job, has_shown_output=has_shown_output) if seen.job else "the job has ended"
        if seen.record.reason == "cancelled" and (seen.record.has_begun or seen.record.is_cancelled):
            # Its script's status then looks like a failure to the scheduler.
            told = f"{seen.record.name} was cancelled"
        return RayrigError(str(seen.record.failure or told), status=seen.record.exit_status or CLUSTER_FAILED)

    @contextlib.contextmanager
    def _ended_with_its_owner(self) -> Iterator[None]:
        """Until its head knows the owner, a process stands by to take the job out of the queue if we are killed."""
        if not self._launch.owned:
            yield
            return
        down = [sys.executable, "-m", "rayrig", "down", "--flags-only", self._queued.name]
        with subprocess.Popen(
            ["sh", "-c", 'read -r _ || exec "$@" >/dev/null 2>&1', "rayrig", *down],
            stdin=subprocess.PIPE,
            start_new_session=True,
        ) as bystander:
            assert bystander.stdin
            processes.keep_from_forks(bystander.stdin)
            try:
                yield
            finally:
                bystander.kill()
