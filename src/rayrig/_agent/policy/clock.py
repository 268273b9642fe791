"""The part of the policy that knows when an attempt has to end, and gives notice before."""

import math
from collections.abc import Iterator

from rayrig._agent.policy.events import Action, RequeueInGraceTime, Say, Warn
from rayrig._base.model.failure import TIME_LIMIT_REACHED, Failure
from rayrig._base.model.placement import JobNews
from rayrig._base.units import format_duration
from rayrig._run.agent_spec import AgentSpec
from rayrig._run.outcome import TERMINATED, Outcome

REQUEUE_SECONDS = 15  # a job that has run into its limit may be beyond requeueing
_LAST_MOMENT = 1  # of a grace time, after which we might be killed before we could ask
_SHORTEST_ATTEMPT = 30
_TIME_FOR_A_HANDLER = 10


class Clock:
    """Decides when an attempt ends for its time limit, for preemption or for idleness, and when it is warned."""

    def __init__(self, spec: AgentSpec, host: str, now: float) -> None:
        self._settings, self._host = spec.settings, host
        # What a scheduler or a live program holds is bounded already.
        is_bounded = spec.placement.job_id or spec.parent_pid
        self._limit = spec.settings.time if is_bounded else spec.seconds_allowed
        self._is_the_jobs_limit = spec.settings.on not in ("here", "ssh")  # we have submitted the job with it
        self._can_requeue = bool(spec.placement.scheduler_client)
        self.schedulers_end = spec.placement.ends_at
        self.is_preempted = False
        self._own_end = now + (self._limit or math.inf)
        if self._is_the_jobs_limit and spec.seconds_allowed and self.schedulers_end and not self._can_requeue:
            self._limit, self._own_end = spec.seconds_allowed, self.schedulers_end  # it would kill us without a word
        self.begin(now, may_run_again=spec.attempt <= spec.settings.restarts)

    def begin(self, now: float, *, may_run_again: bool) -> None:
        """Start the clock for an attempt."""
        if not self._is_the_jobs_limit:
            self._own_end = now + (self._limit or math.inf)
        self._leaves_early = may_run_again and self._can_requeue
        self.stop_running()
        self._noticed_end = -math.inf
        self.has_warned = self._has_asked_for_a_requeue = False

    def start_running(self, now: float) -> None:
        self._running_since = self._busy_at = now

    def stop_running(self) -> None:
        self._running_since = self._busy_at = math.inf

    def note_that_train_has_heard(self) -> None:
        self.has_warned |= self._noticed_end > -math.inf

    def is_past_the_jobs_end(self, now: float) -> bool:
        return now >= (self.schedulers_end or math.inf) - (_LAST_MOMENT if self.is_preempted else 0)

    @property
    def ends_at(self) -> float | None:
        end = min(self._own_end, self._end_in_the_job)
        return end if end < math.inf else None

    def next_moment(self, now: float) -> float:
        """When we would next act on what the scheduler has said."""
        end = self.ends_at or math.inf
        return next((moment for moment in (end - self._settings.warn_before, end) if moment > now), math.inf)

    def has_time_for_another(self, outcome: Outcome, now: float) -> bool:
        """Whether this job has time for another attempt."""
        if outcome.reason == "time-limit" and (self._is_the_jobs_limit or self._own_end > self._end_in_the_job):
            return False
        return not self.is_preempted and now + _SHORTEST_ATTEMPT < self._end_in_the_job

    def hear(self, news: JobNews) -> None:
        # A job that is cancelled in its grace time still shows as preempted.
        if not news.is_running and (self.is_preempted or not news.is_preempted):
            return
        if self._is_the_jobs_limit and self.schedulers_end and not news.is_preempted:
            self._own_end += (news.ends_at or math.inf) - self.schedulers_end  # an administrator has moved it
        self.schedulers_end, self.is_preempted = news.ends_at, news.is_preempted

    def tick(self, now: float) -> Iterator[Action]:
        if self._noticed_end < now < (self.ends_at or math.inf) - self._settings.warn_before and not self.is_preempted:
            self._noticed_end, self.has_warned = -math.inf, False  # it has outlived a limit that was then raised
        if now >= self._own_end:
            yield out_of_time(f"the time limit of {format_duration(self._limit or 0)} is reached", self._host)
        elif self._leaves_early and not self.is_preempted and now >= self._end_in_the_job:
            yield out_of_time("the job's time limit is reached", self._host)
        elif self._leaves_early and self.is_past_the_jobs_end(now) and not self._has_asked_for_a_requeue:
            self._has_asked_for_a_requeue = True
            yield RequeueInGraceTime()
        elif (end := self.ends_at) and self._is_notice_due(end, now):
            self._noticed_end, name = end, self._settings.warn_signal
            self.has_warned |= bool(name)
            left = f"{'the job is preempted, with ' * self.is_preempted}{format_duration(max(0, end - now))} left"
            yield Say(f"{left}: sending SIG{name}" if name else left)
            yield Warn(end)

    def idle(self, now: float, *, is_busy: bool) -> Iterator[Action]:
        if is_busy:
            self._busy_at = now
        elif (limit := self._settings.idle) and now - self._busy_at >= limit:
            yield Say(f"ending the cluster, which has been idle for {format_duration(limit)}")
            yield Outcome(0, "idle")

    def explain(self, outcome: Outcome, now: float, *, was_stopped: bool) -> Outcome:
        """A scheduler's signal at its limit is no cancellation, and a command that was warned was cut short."""
        cut = Outcome(TERMINATED, "preempted") if self.is_preempted else Outcome(TIME_LIMIT_REACHED, "time-limit")
        if was_stopped:
            return cut if outcome.reason == "cancelled" and self.is_past_the_jobs_end(now) else outcome
        if not self.has_warned or outcome.failure:
            return outcome
        return cut._replace(status=outcome.status or cut.status)

    @property
    def _end_in_the_job(self) -> float:
        margin = REQUEUE_SECONDS if self._leaves_early and not self.is_preempted else 0
        return (self.schedulers_end or math.inf) - margin

    def _is_notice_due(self, end: float, now: float) -> bool:
        if now < self._running_since or abs(end - self._noticed_end) <= self._settings.warn_before:
            return False
        if self.is_preempted:
            return True
        # A signal in the command's first moments would find no handler, and kill it.
        earliest = min((self._running_since + end) / 2, self._running_since + _TIME_FOR_A_HANDLER)
        is_wanted = self._settings.warn_signal or self._settings.restarts
        return bool(is_wanted) and now >= max(end - self._settings.warn_before, earliest)


def out_of_time(cause: str, host: str) -> Outcome:
    failure = Failure(phase="run", host=host, cause=cause, remedy="--time sets it.", status=TIME_LIMIT_REACHED)
    return Outcome.of_failure(failure, "time-limit")
