"""OpenPBS and PBS Professional from outside a job: qsub, qstat, qdel and qsig."""

import math
import re
import signal
from collections.abc import Iterator, Mapping, Sequence

from rayrig._base.errors import RayrigError
from rayrig._base.host import commands
from rayrig._base.model.failure import CLUSTER_FAILED, TIME_LIMIT_REACHED
from rayrig._base.say import warn
from rayrig._base.units import MIB
from rayrig._providers import qsub
from rayrig._providers.pbs import parse_jobs
from rayrig._providers.protocol import Scheduler, Submission
from rayrig._run.job import JobState
from rayrig._run.launch import Launch
from rayrig._run.outcome import TERMINATED, Reason
from rayrig._run.record import Attempt, Route

_FORGOTTEN, _IN_HISTORY = "Unknown Job Id", "Job has finished"
_DELETED = "91"  # a substate
# An Exit_status below zero is PBS's own. Most say that it could not start the job.
_CUT_SHORT: dict[int, tuple[Reason, int]] = {
    **dict.fromkeys((-4, -14, -20), ("node-lost", CLUSTER_FAILED)),
    **dict.fromkeys((-11, -12), ("preempted", TERMINATED)),
    **dict.fromkeys((-24, -25), ("failed", CLUSTER_FAILED)),
    **dict.fromkeys((-26, -27), ("out-of-memory", 128 + signal.SIGKILL)),
    **dict.fromkeys((-28, -29), ("time-limit", TIME_LIMIT_REACHED)),
}


class Pbs(Scheduler):
    """Submits, reports on and cancels the jobs of OpenPBS and PBS Professional."""

    def prepare(self, launch: Launch, record_name: str) -> Submission:
        return _PbsJob(launch, record_name)

    def states(self, routes: Sequence[Route]) -> list[JobState]:
        try:
            known = _ask([route.job_id or "" for route in routes])
            states = [state_of(known.get(route.job_id or "", {})) for route in routes]
        except RayrigError as error:
            if _FORGOTTEN not in error.message:
                return [JobState("unknown", error.message)] * len(routes)
            if routes[1:]:  # one such job fails the whole question
                return [state for route in routes for state in self.states([route])]
            states = [JobState("over", "one that PBS has forgotten")]
        return list(map(qsub.after_the_end, routes, states))

    def cancel(self, route: Route, signal: str | None = None) -> None:
        try:
            commands.run([*(["qsig", "-s", signal] if signal else ["qdel"]), route.job_id or ""])
        except RayrigError as error:
            if _FORGOTTEN not in error.message and _IN_HISTORY not in error.message:
                raise
        else:
            if not signal:
                qsub.note_cancellation(route)


class _PbsJob(qsub.QsubJob):
    """One job's script and options for PBS."""

    title, prefix = "PBS", "#PBS"
    qsub = ("qsub", "-f")  # or it leaves a process behind
    of_an_outer_job = re.compile(r"PBS_(O_.*|JOB.*|NODE.*|TASKNUM|MOMPORT|QUEUE|ENVIRONMENT|ARRAY.*|ACCOUNT)|NCPUS")
    ours_to_set = re.compile(r"-[oejkJICSz].*|(-W)?block=.*|--")

    def requests(self) -> Iterator[list[str]]:
        settings, seconds = self.launch.settings, math.ceil(self.launch.seconds_allowed or 0)
        sizes = {
            "ncpus": settings.cpus,
            "ngpus": None if settings.rehearse else settings.gpus,
            "mem": settings.memory and f"{math.ceil(settings.memory / MIB)}mb",
        }
        chunk = "".join(f":{name}={size}" for name, size in sizes.items() if size)
        chunks = "+".join(f"1:host={host}{chunk}" for host in self.hosts[: self.nodes]) or f"{self.nodes}{chunk}"
        users = {name for word in self.users_words for name in re.findall(r"(?:^|^-l|,)(\w+)=", word)}
        if "select" not in users:
            yield ["-l", f"select={chunks}"]
        elif chunk or self.hosts or settings.nodes:
            warn("PBS is asked only for your own select, which must hold what --nodes, --hosts and the sizes say")
        if "place" not in users and self.nodes > 1:
            yield ["-l", "place=scatter"]  # or chunks may share a host
        if seconds:
            yield ["-l", f"walltime={seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}"]
        if self.nodes > 1 and (settings.restarts or settings.spares or settings.min_nodes):
            yield ["-W", "tolerate_node_failures=all"]


def state_of(job: Mapping[str, str]) -> JobState:
    state, comment, code = job.get("job_state"), job.get("comment", ""), job.get("Exit_status", "")
    if state in ("Q", "H", "W", "T"):
        why = comment or "it is held until `qrls`" * (state == "H")
        return JobState("queued", why and f"the job is queued: {why}")
    if state in ("R", "S", "U", "E"):
        return JobState("ending" if state == "E" else "running")
    if state != "F":
        return JobState("unknown", "the job has moved to another server" if state == "M" else "qstat has not listed it")
    status = int(code) if re.fullmatch(r"-?[0-9]{1,5}", code) else None
    reason: Reason | None = None
    if status is not None and status < 0:
        reason, status = _CUT_SHORT.get(status, ("not-started", CLUSTER_FAILED))
    elif job.get("substate") == _DELETED:
        reason, status = "cancelled", TERMINATED
    elif status and status > 256:  # and the number of a signal
        status = 128 + status % 128
    return JobState("over", f"finished ({comment or code})", outcome=Attempt(exit_status=status, reason=reason))


def _ask(jobs: list[str]) -> dict[str, dict[str, str]]:
    """Where the server keeps no history, -x would hide even the jobs that run."""
    try:
        return parse_jobs(commands.run(["qstat", "-f", *jobs]))
    except RayrigError as error:
        if _IN_HISTORY not in error.message:
            raise
    return parse_jobs(commands.run(["qstat", "-x", "-f", *jobs]))
