"""Watching a run that nobody is attached to: its state as that changes, and its output."""

import contextlib
import math
import time
from collections.abc import Iterator

from rayrig._base.errors import USAGE_STATUS, NoAnswerError, RayrigError
from rayrig._base.host.output import CHUNK_BYTES, Chunk, GrowingFile, Outlet
from rayrig._base.host.threads import wait_for
from rayrig._base.log import passed_over
from rayrig._base.model.failure import CLUSTER_FAILED
from rayrig._base.say import say, warn
from rayrig._base.units import count, format_duration
from rayrig._monitor.run_status import RunStatus, job_states, look_at
from rayrig._providers import schedulers
from rayrig._providers.protocol import Scheduler
from rayrig._run import records, recovery, run_log, transitions
from rayrig._run.job import JobState
from rayrig._run.record import ClusterRecord
from rayrig._transport.tcp import control
from rayrig._transport.tcp.dial import UnreachableError
from rayrig._transport.tcp.messages import LogsSent, SendLogs

_LONGEST_PAUSE = 15  # between questions to a scheduler, which all users share
_LONGEST_PAUSE_FOR_OUTPUT = 5
_UNKNOWN_FOR = 3600
_LEAVING_FOR = 2  # so that a script which looks at the queue next does not find the job there
_LINGERING_FOR = 60


class Follower:
    """The one monitor of a run from outside: it tells the news, shows the output, and sees to the run's recovery."""

    def __init__(self, record: ClusterRecord) -> None:
        self.seen = RunStatus(record)
        scheduler = schedulers.named(record.route.scheduler) if record.route.is_submitted else None
        self._remote = scheduler.output(record) if scheduler else None
        self._files = {1 + place: GrowingFile(path) for place, path in enumerate(records.outputs_of(record.name))}
        # Where the scheduler knows of the job and its head keeps our record, a call would only wait for a firewall.
        self.calls_head = bool(self._remote) or not record.route.is_submitted
        self._pause = 0.2
        self._changed_at = time.monotonic()
        self._shown_at: object = ()
        self._scheduler, self._launches_left = scheduler, record.restarts
        self._is_refused = False  # the scheduler will not run the job again
        self.is_cancelled = False  # by our own user

    @property
    def has_gone_quiet(self) -> bool:
        """It has ended for good, and nothing of it writes any more."""
        record, phase = self.seen.record, self.seen.job and self.seen.job.phase
        if self._scheduler and not isinstance(self._next_step(), recovery.Conclude):
            return False
        if record.state != "ended" or not record.route.is_submitted:
            return self.seen.has_ended
        signs = [record.is_over, phase == "ending"]
        unchanged_for = time.monotonic() - self._changed_at
        has_had_time_to_leave, is_lingering = unchanged_for > _LEAVING_FOR, unchanged_for > _LINGERING_FOR
        return phase == "over" or (all(signs) and has_had_time_to_leave) or (any(signs) and is_lingering)

    def close(self) -> None:
        for file in self._files.values():
            file.close()

    def show_output(self, *, all_on_stderr: bool = False) -> None:
        if self._remote and self.seen.job is self._shown_at:  # the service is asked once for each look
            return
        self._shown_at = self.seen.job
        for stream, data in self._remote() if self._remote else self._from_files():
            Outlet(2 if all_on_stderr else stream).write(data)

    def hurry(self) -> None:
        self._pause = 0.2

    def looks(self) -> Iterator[RunStatus]:
        """For as long as the caller likes. The record is read often, and others are asked ever more rarely."""
        asked_at = known_at = time.monotonic()
        while True:
            before, record = self.seen, records.latest(self.seen.record)
            self.seen = before._replace(record=record)
            if record.state != before.record.state:
                self.hurry()
            if time.monotonic() - asked_at >= self._pause:
                self.seen = self._asked(record)
                longest = _LONGEST_PAUSE_FOR_OUTPUT if self._remote or not record.route.scheduler else _LONGEST_PAUSE
                self._pause, asked_at = min(self._pause * 1.2, longest), time.monotonic()
                self._recover()
                self._tell_news(before)
            phase = self.seen.job and self.seen.job.phase
            if (self.seen.record.state, phase) != (before.record.state, before.job and before.job.phase):
                self._changed_at = time.monotonic()
                self.hurry()
            is_stuck = phase == "ending" and self.seen.record.state == "ended"
            if phase != "unknown" and not is_stuck and self.seen.state != "unreachable":
                known_at = time.monotonic()
            elif time.monotonic() - known_at > _UNKNOWN_FOR:
                problem = f"nothing has been known of {record.name} for {format_duration(_UNKNOWN_FOR)}"
                raise LostSightError(problem, "It may still be running; see `rayrig ls`.", status=CLUSTER_FAILED)
            yield self.seen
            time.sleep(0.05)

    def _next_step(self) -> recovery.Step:
        record = self.seen.record
        seen = recovery.Observation(
            self.seen.job or JobState("unknown"),
            is_record_current=record.has_begun or records.is_stored(record),
            is_cancelled=self.is_cancelled or self._is_refused,
            launches_left=self._launches_left,
        )
        return recovery.decide(record, seen)

    def _recover(self) -> None:
        """Do what is due, on the scheduler's fresh word. An unanswered call is due again after the next look."""
        if not (self._scheduler and (job := self.seen.job)):
            return
        self.seen = self.seen._replace(record=(record := records.latest(self.seen.record)))
        with passed_over(RayrigError):
            match self._next_step():
                case recovery.Wait() if record.is_over and job.requeues > record.requeues:
                    self._note_requeue()
                case recovery.Requeue(at_fault):
                    self._requeue(self._scheduler, at_fault, is_over=job.phase == "over")
                case recovery.Release():
                    self._scheduler.release(record.route)
                    self._launches_left -= 1
                    say("releasing the job, which a node has failed to start")
                case recovery.Cancel(ending):
                    run_log.note(record, "Cancel", f"cancelling the job: {ending.failure}")
                    self._scheduler.cancel(record.route)
                    transitions.end(record, ending)
                    self.hurry()

    def _requeue(self, scheduler: Scheduler, at_fault: tuple[str, ...], *, is_over: bool) -> None:
        record = self.seen.record
        try:
            # A job that we last saw running may have been cancelled since.
            is_requeued = scheduler.requeue(record.route, at_fault, unless_ended=not is_over)
        except RayrigError as error:
            run_log.note(record, "Requeue", f"cannot requeue the job: {error.message}")
            if isinstance(error, NoAnswerError) or scheduler.states([record.route])[0].phase != "over" or not is_over:
                raise  # another may have been quicker
            warn(f"the job cannot run again: {error.message}")
            is_requeued = False
        self._is_refused = not is_requeued
        if is_requeued and is_over:
            self._note_requeue()
        elif is_requeued:
            run_log.note(record, "Requeue", "requeueing the job, whose head's host is lost")
            self.hurry()

    def _note_requeue(self) -> None:
        self._launches_left -= not self.seen.record.has_begun
        self.seen = RunStatus(transitions.requeue(self.seen.record))
        self.hurry()

    def _asked(self, record: ClusterRecord) -> RunStatus:
        if record.is_over and record.route.is_submitted:  # until its job has gone, that may still write
            return RunStatus(record, job=job_states(record.route.launcher, [record])[0])
        return look_at([record], calls_heads=self.calls_head and not (self._remote and record.contact))[0]

    def _tell_news(self, before: RunStatus) -> None:
        job, earlier = self.seen.job, before.job
        if self.seen.record.requeues > before.record.requeues:
            say(f"the job has been requeued, and {self.seen.record.name} will run again")
        if job and job.news and job.news != (earlier and earlier.news) and job.phase != "over":
            self.hurry()
            warn(f"{job.news}\nStill trying.") if job.phase == "unknown" else say(job.news)

    def _from_files(self) -> Iterator[Chunk]:
        return ((stream, data) for stream in (2, 1) for data in self._files[stream].new_data())


class LostSightError(RayrigError):
    """Nothing has been known of a run for too long. That is no reason to cancel its job."""


def show(seen: RunStatus, *, to_the_end: bool) -> RunStatus:
    """For `rayrig logs`."""
    record = seen.record
    if record.route.host and not records.outputs_of(record.name)[0].exists():
        say(f"its output is on its head: ssh {record.route.host} rayrig logs {record.name}")
    with contextlib.closing(Follower(record)) as follower:
        follower.seen = seen
        for _ in follower.looks() if to_the_end and not seen.has_ended else ():
            follower.show_output()
            if follower.has_gone_quiet:
                break
        follower.show_output()
        return follower.seen


def gather_logs(seen: RunStatus) -> str | None:
    """Where Ray's logs are, once a running cluster has brought them to its head."""
    if not (seen.status and seen.record.contact) or seen.record.within:
        logs = seen.record.logs and f"logs are in {seen.record.logs} on {seen.record.host}"
        return "; ".join(filter(None, [logs, seen.record.about_files])) or None
    try:
        answer = wait_for(control.ask(seen.record, SendLogs()))
    except UnreachableError as error:
        return f"warning: cannot gather the logs ({error})"
    return answer.where if isinstance(answer, LogsSent) else None


def show_attempt(record: ClusterRecord, number: int) -> None:
    """For `rayrig logs --attempt`."""
    attempts = record.attempts
    if not 0 < number <= len(attempts):
        raise RayrigError(f"{record.name} has had {count(len(attempts), 'attempt')}", status=USAGE_STATUS)
    if not (paths := records.outputs_of(record.name))[0].exists():
        raise RayrigError(f"the output of {record.name} is not kept here", "`rayrig logs` without --attempt says more.")
    for place in (1, 0):
        # An attempt whose command never started has no place of its own.
        start, *later = (it.output_from[place] for it in attempts[number - 1 :])
        has_output = [number == 1 or any(it.output_from) for it in attempts[number - 1 :]]
        end = next((at for at, has in zip(later, has_output[1:], strict=True) if has), math.inf)
        with paths[place].open("rb") as file:
            file.seek(start)
            while has_output[0] and (data := file.read(int(min(CHUNK_BYTES, max(0, end - file.tell()))))):
                Outlet(1 + place).write(data)
