"""Grid Engine from outside a job: qsub, qstat and qdel."""

import math
import os
import pwd
import re
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from rayrig._base.errors import USAGE_STATUS, RayrigError
from rayrig._base.host import commands
from rayrig._base.log import passed_over
from rayrig._base.say import warn
from rayrig._base.units import count
from rayrig._providers import qsub, sge
from rayrig._providers.protocol import Scheduler, Submission
from rayrig._run.job import JobState
from rayrig._run.launch import Launch
from rayrig._run.record import Route

_GONE = JobState("over", "one that was deleted, or killed at a limit; `qacct -j` may say which")


class GridEngine(Scheduler):
    """Submits, reports on and cancels the jobs of Grid Engine."""

    kills_outright = True

    def prepare(self, launch: Launch, record_name: str) -> Submission:
        return _GridEngineJob(launch, record_name)

    def states(self, routes: Sequence[Route]) -> list[JobState]:
        try:  # the options overrule a user's own defaults, which could hide our job
            known = parse_states(commands.run(["qstat", "-u", pwd.getpwuid(os.getuid()).pw_name, "-s", "prs"]))
        except RayrigError as error:
            return [JobState("unknown", error.message)] * len(routes)
        return [
            JobState("unknown", f"the job is on the cluster {it.site}")
            if _is_elsewhere(it)
            else qsub.after_the_end(it, known.get(it.job_id or "", _GONE))
            for it in routes
        ]

    def cancel(self, route: Route, signal: str | None = None) -> None:
        if signal or _is_elsewhere(route):
            raise RayrigError(f"Grid Engine cannot pass on {signal}" if signal else f"the job is on {route.site}")
        try:
            commands.run(["qdel", route.job_id or ""])
        except RayrigError:
            if self.states([route])[0].phase not in ("ending", "over"):
                raise
        else:
            qsub.note_cancellation(route)


class _GridEngineJob(qsub.QsubJob):
    """One job's script and options for Grid Engine."""

    title, prefix = "Grid Engine", "#$"
    qsub = ("qsub", "-terse")
    of_an_outer_job = re.compile(
        r"SGE_(?!ROOT|CELL|CLUSTER_NAME|\w+_PORT).*|JOB_(ID|NAME|SCRIPT)|N(SLOTS|HOSTS|QUEUES)|PE|QUEUE|RESTARTED|QRSH_.*"
    )
    ours_to_set = re.compile(r"-([oejtbCS]|sync|verify|notify|clear)")

    def requests(self) -> Iterator[list[str]]:
        settings = self.launch.settings
        if "-pe" not in self.users_words and (self.nodes > 1 or (settings.cpus or 1) > 1):
            name, slots = choose(_parallel_environments(settings.partition), self.nodes, settings.cpus or 1)
            yield ["-pe", name, str(slots)]
        if self.hosts:
            yield ["-l", f"hostname={'|'.join(self.hosts)}"]
        if seconds := self.launch.seconds_allowed:
            yield ["-l", f"h_rt={math.ceil(seconds)}"]
        sizes = {"--gpus": not settings.rehearse and settings.gpus, "--memory": settings.memory}
        for flag in (flag for flag, size in sizes.items() if size and "-l" not in self.users_words):
            warn(f"Grid Engine is not asked for {flag}, which each site names itself; add --qsub='-l NAME=AMOUNT'")

    def send(self, script: str, environ: dict[str, str]) -> Route:
        return replace(super().send(script, environ), site=sge.site(os.environ))


def choose(rules: Mapping[str, str], nodes: int, cpus: int) -> tuple[str, int]:
    """A parallel environment and its slots. Only an allocation rule that is a number says how many hosts there are."""
    each = {name: int(rule) for name, rule in rules.items() if rule.isdecimal()}
    each |= {name: cpus for name, rule in rules.items() if rule == "$pe_slots" and nodes == 1}
    if fitting := [name for name in each if each[name] >= cpus]:
        return (name := min(fitting, key=each.__getitem__)), each[name] * nodes
    offered = ", ".join(f"{name} ({rule})" for name, rule in rules.items()) or "none"
    raise RayrigError(
        f"no parallel environment is sure to give {count(nodes, 'node')} of {count(cpus, 'CPU')}; there are: {offered}",
        "Choose one with --qsub='-pe NAME SLOTS'.",
        status=USAGE_STATUS,
    )


def parse_states(text: str) -> dict[str, JobState]:
    """By job id, from qstat's table."""
    rows = re.findall(r"^ *([0-9]+) +[0-9.-]+ +\S+ +\S+ +([A-Za-z]+) ", text, re.MULTILINE)
    return {job: _state(job, letters) for job, letters in rows}


def _state(job: str, letters: str) -> JobState:
    if "d" in letters or "q" not in letters:
        return JobState("ending" if "d" in letters else "running")
    if "E" in letters:
        return JobState("queued", f"the job is queued: it could not be started, and `qstat -j {job}` says why")
    return JobState("queued", "the job is queued: it is held" * ("h" in letters))


def _parallel_environments(queue: str | None) -> dict[str, str]:
    """The allocation rule of each that a queue offers."""
    rules = {}
    for name in commands.run(["qconf", "-spl"]).split():
        with passed_over(RayrigError):
            if commands.run(["qselect", "-pe", name, *(["-q", queue] if queue else [])]):
                rules[name] = sge.parallel_environment(name, os.environ).get("allocation_rule", "")
    return rules


def _is_elsewhere(route: Route) -> bool:
    return bool(route.site) and sge.site(os.environ) not in (None, route.site)
