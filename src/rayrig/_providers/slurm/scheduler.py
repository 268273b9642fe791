"""Slurm from outside a job: a batch script, sbatch, squeue and scancel."""

import math
import os
import re
import shlex
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from rayrig._base.errors import USAGE_STATUS, NoAnswerError, RayrigError
from rayrig._base.host import commands, files
from rayrig._base.host.processes import shell_status
from rayrig._base.log import passed_over
from rayrig._base.model.failure import CLUSTER_FAILED, TIME_LIMIT_REACHED
from rayrig._base.say import warn
from rayrig._base.settings.fields import outlives_a_node
from rayrig._base.units import format_duration
from rayrig._providers.batch import BatchJob
from rayrig._providers.protocol import Scheduler, Submission
from rayrig._providers.slurm import conf as slurm_conf
from rayrig._providers.slurm import for_asking, is_headless, parse_job, partitions
from rayrig._providers.slurm import sizes as slurm_sizes
from rayrig._providers.slurm.exclusions import Ask, changes_to_avoid
from rayrig._run import records
from rayrig._run.job import JobState
from rayrig._run.launch import Launch
from rayrig._run.outcome import ENDING_SIGNALS, TERMINATED, Reason
from rayrig._run.record import Attempt, Route

_SUBMITTING_SECONDS = 60
_SETTLING_SECONDS = 5  # for a busy controller to get to a request that it has not answered
_OURS_TO_SET = re.compile(r"--(out|err|wrap|array|wait$|test-only)|-[oeaW]")
_EXPORTED_GPUS = re.compile(r"SBATCH_(GPUS(_PER_\w+)?=|GRES=.*gpu)")
_OF_A_PARTITION = re.compile(r"partition|node configuration|node count|generic resource|time limit", re.IGNORECASE)
_SQUEUE = ("squeue", "--me", "--all", "--noheader")
_SQUEUE_FIELDS = "--Format=JobID:|,State:|,exit_code:|,EndTime:|,RestartCnt:|,Reason:|,BatchHost:|,NodeList:"
_SACCT = ("sacct", "--allocations", "--noheader", "--parsable2", "--format=JobIDRaw,State,ExitCode,End")
_CUT_SHORT: dict[str, tuple[Reason, int]] = {
    "CANCELLED": ("cancelled", TERMINATED),
    "TIMEOUT": ("time-limit", TIME_LIMIT_REACHED),
    "DEADLINE": ("time-limit", TIME_LIMIT_REACHED),
    "PREEMPTED": ("preempted", TERMINATED),
    "NODE_FAIL": ("node-lost", CLUSTER_FAILED),
    "BOOT_FAIL": ("not-started", CLUSTER_FAILED),
    "OUT_OF_MEMORY": ("out-of-memory", 128 + signal.SIGKILL),
}
_LAUNCH_FAILED = "launch failed requeued held"
_WHY_QUEUED = {
    _LAUNCH_FAILED: "a node has failed to start it, and it is held until `scontrol release`",
    "BeginTime": "it may not start yet, as for two minutes after a requeue",
    "Resources": "the nodes are in use",
    "Priority": "other jobs are ahead of it",
    "PartitionTimeLimit": "its time is over the partition's limit, so it will not start; lower --time",
    "PartitionNodeLimit": "its nodes are outside the partition's limits, so it will not start",
    "PartitionConfig": "the partition has no such nodes, so it will not start",
}


class Slurm(Scheduler):
    """Submits, reports on, requeues and cancels the jobs of Slurm."""

    def prepare(self, launch: Launch, record_name: str) -> Submission:
        return _SlurmJob(launch, record_name)

    def states(self, routes: Sequence[Route]) -> list[JobState]:
        """Each of a site's clusters numbers its jobs by itself."""
        try:
            here = _site() if any(route.site for route in routes) else None
        except RayrigError as error:
            return [JobState("unknown", error.message)] * len(routes)
        jobs = [(None if route.site == here else route.site, route.job_id or "") for route in routes]
        known = {site: _states_on(site, [job for on, job in jobs if on == site]) for site in dict(jobs)}
        return [self._explained(known[site][job], route) for (site, job), route in zip(jobs, routes, strict=True)]

    def killed_for(self, route: Route) -> Reason | None:
        return killed_for(files.tail(Path(route.job_log), 1 << 14), route.job_id or "") if route.job_log else None

    def _explained(self, job: JobState, route: Route) -> JobState:
        """Under OverMemoryKill a job's state is a plain FAILED, as it is when someone has killed the head."""
        was_killed = job.phase == "over" and not job.outcome.reason and job.outcome.exit_status == 128 + signal.SIGKILL
        reason = self.killed_for(route) if was_killed or job.requeues else None
        if was_killed and reason == "out-of-memory":
            return job._replace(outcome=replace(job.outcome, reason=reason))
        return job._replace(killed_for=reason)

    def cancel(self, route: Route, signal: str | None = None) -> None:
        _ask("scancel", *_where(route), *(["--batch", f"--signal={signal}"] if signal else []), route.job_id or "")

    def release(self, route: Route) -> None:
        _ask("scontrol", *_where(route), "release", route.job_id or "")

    def requeue(self, route: Route, at_fault: Sequence[str], *, unless_ended: bool = False) -> bool:
        ask, job_id = _asking(_where(route)), route.job_id or ""
        ask("scontrol", "requeue", *["Incomplete"] * unless_ended, job_id)
        try:
            job = parse_job(ask("scontrol", "show", "job", job_id))
            if changes := changes_to_avoid({*at_fault}, job, 0, ask):
                ask("scontrol", "update", f"JobId={job_id}", *changes)
        except RayrigError as error:
            warn(f"the job may get the same hosts again: {error.message}")
        return True


class _SlurmJob(BatchJob):
    """One job's script and options for sbatch."""

    title = "Slurm"
    of_an_outer_job = re.compile(r"SLURM(?!_CONF).*|SBATCH_(OUTPUT|ERROR|EXPORT|ARRAY_INX|WAIT)")

    def __init__(self, launch: Launch, record_name: str) -> None:
        super().__init__(launch, record_name)
        asks_for_gpus = launch.settings.gpus and not launch.settings.rehearse
        self._overruled = {
            name for name, it in os.environ.items() if asks_for_gpus and _EXPORTED_GPUS.match(f"{name}={it}")
        }
        self._options = list(self._sbatch_options())

    def heading(self) -> list[str]:
        return [f"#SBATCH {shlex.join(option)}" for option in self._options]

    def send(self, script: str, environ: dict[str, str]) -> Route:
        site = _site()
        # SBATCH_* variables beat the script's lines, and only the command line beats them.
        argv = ["sbatch", "--parsable", *(word for option in self._options for word in option)]
        environ = {name: value for name, value in environ.items() if name not in self._overruled}
        try:
            job, _, other_site = self._submit(lambda: commands.run(argv, script, environ)).partition(";")
        except RayrigError as error:
            if error.remedy or not _OF_A_PARTITION.search(error.message):
                raise
            raise RayrigError(error.message, partitions.described(_partitions()), status=error.status) from None
        self._withdraw_if_too_long(job)
        return replace(self.route, job_id=job, site=other_site or site)

    def _withdraw_if_too_long(self, job: str) -> None:
        """Most sites let a job over the limit wait for ever. A QOS may allow it, so Slurm has the last word."""
        seconds, options = self.launch.settings.time, " ".join(word for option in self._options for word in option)
        if not seconds or _last_value(options, "--clusters|-M"):
            return
        named = (_last_value(options, "--partition|-p") or os.environ.get("SBATCH_PARTITION") or "").split(",")
        known = _partitions()
        limits = [it.seconds or math.inf for it in known if it.name in named or (it.is_default and named == [""])]
        if limits and seconds > max(limits) and _cancelled_for("PartitionTimeLimit", job):
            problem = (
                f"--time {format_duration(seconds)} is over the partition's limit of {format_duration(max(limits))}"
            )
            remedy = f"Lower it; --restarts goes on in further jobs.\n{partitions.described(known)}"
            raise RayrigError(problem, remedy, status=USAGE_STATUS)

    def _submit(self, sbatch: Callable[[], str]) -> str:
        """A controller may take a job and lose its answer, so after silence we look for the job before we try again."""
        deadline, has_been_silent = time.monotonic() + _SUBMITTING_SECONDS, False
        while True:
            is_the_last_try = time.monotonic() > deadline or bool(signal.sigpending() & {*ENDING_SIGNALS})
            try:
                if has_been_silent and (found := self._look_for_it()):
                    return found
                if has_been_silent and is_the_last_try:
                    raise RayrigError("sbatch has had no answer, and the job is not in the queue", "Try again later.")
                return sbatch().splitlines()[-1]
            except NoAnswerError as error:
                if has_been_silent and is_the_last_try:
                    remedy = "If Slurm has taken the job all the same, it fails at its start. Try again later."
                    raise NoAnswerError(error.message, remedy) from None
                if not has_been_silent:
                    warn(f"{error.message}\nStill trying.")
                has_been_silent = True
                time.sleep(_SETTLING_SECONDS)

    def _look_for_it(self) -> str | None:
        """As sbatch would have named it. No other job that has yet to end has our output file."""
        site = _last_value(" ".join(word for option in self._options for word in option), "--clusters|-M")
        listing = _ask(*_SQUEUE, *[f"--clusters={site}"] * bool(site), "--Format=JobID:|,State:|,StdOut:")
        ours = {str(self.outputs[0]), str(self.outputs[0]).replace("%", "%%")}
        rows = re.findall(r"^ *([0-9]+)\|(?!COMPLETING)\w+\|(.*?) *$", listing, re.MULTILINE)
        job = next((job for job, output in rows if output in ours), None)
        quick = records.load(self.outputs[0].parent.name)  # it may have run to its end already
        job = job or (quick.route.job_id if quick else None)
        return job and f"{job};{site if site and ',' not in site else ''}"

    def _sbatch_options(self) -> Iterator[list[str]]:
        settings, seconds = self.launch.settings, self.launch.seconds_allowed
        # sbatch does not get SLURM_*, which are an outer job's as a rule.
        own = [[f"--clusters={it}"] for it in [os.environ.get("SLURM_CLUSTERS")] if it]
        own += map(_users_option, settings.sbatch)
        nodes = (settings.nodes or 1) + settings.spares if settings.nodes or not settings.hosts else None
        ours = {
            "job-name": self.launch.name,
            "account": settings.account,
            "partition": settings.partition,
            "nodes": f"1-{nodes}" if self.launch.only_for and nodes != 1 else nodes,
            "nodelist": ",".join(settings.hosts) or None,
            "ntasks-per-node": 1,
            **self._sizes(own),
            "time": seconds and math.ceil(seconds / 60),
            "output": str(self.outputs[0]).replace("%", "%%"),
            "error": str(self.outputs[1]).replace("%", "%%"),
            "open-mode": "append",
            "export": "ALL",
        }
        yield from (
            [f"--{name}={value}" if value else f"--{name}"] for name, value in ours.items() if value is not None
        )
        yield ["--requeue" if settings.restarts else "--no-requeue"]
        if outlives_a_node(settings) or self.launch.only_for:
            yield ["--no-kill"]  # or one node that is marked down ends the job
        yield from own

    def _sizes(self, own: list[list[str]]) -> slurm_sizes.Request:
        settings = self.launch.settings
        exported = {it[7:]: os.environ[it] for it in os.environ.keys() - self._overruled if it[:7] == "SBATCH_"}
        words = [
            f"--{name.lower().replace('_', '-').replace('mem-per-node', 'mem')}={it}" for name, it in exported.items()
        ]
        words += [f"--partition={settings.partition}"] if settings.partition else []
        options = " ".join([*words, *(word for option in own for word in option)])
        if not slurm_sizes.gpus_wanted(settings, options)[0]:
            return slurm_sizes.request(settings, options, slurm_sizes.Site())
        where = [f"--clusters={site}"] if (site := _last_value(options, "--clusters|-M")) else []
        named = (_last_value(options, "--partition|-p") or "").replace(",", " ").split()
        survey = slurm_sizes.survey(_asking(where), named, settings.hosts)
        return slurm_sizes.request(settings, options, survey)


def parse_states(text: str) -> dict[str, JobState]:
    """By job id, from the lines of squeue or sacct."""
    of_both = r"^ *([0-9]+)\|([A-Z_]+)[^|\n]*\|([0-9]{1,5}(?::[0-9]{1,3})?)\|([^|\n]*)"
    row = of_both + r"(?:\|([0-9]{1,9})\|(.*?)(?:\|([^|\s]*)\|([^|\s]*) *)?)?$"
    return {job: _state(*fields) for job, *fields in re.findall(row, text, re.MULTILINE)}


def killed_for(stderr: bytes, job: str) -> Reason | None:
    """What slurmstepd has written into the job's stderr since the last attempt was up."""
    since = re.split(r"rayrig: \S+ is up in ", stderr.decode(errors="replace"))[-1]
    if re.search(rf"error: StepId={re.escape(job)}\.\w+ exceeded (virtual )?memory limit", since):
        return "out-of-memory"
    was_requeued = re.search(rf"error: \*\*\* JOB {re.escape(job)} ON .* DUE TO (JOB REQUEUE|PREEMPTION)", since)
    return "preempted" if was_requeued else None


def _state(state: str, code: str, end: str, restarts: str, why: str, batch_host: str, nodes: str) -> JobState:
    attempt, why = int(restarts or 0), why.strip()
    if state.startswith(("PENDING", "REQUEUE", "SPECIAL_EXIT", "RESV_DEL_HOLD")):
        news = f"the job is queued: {_WHY_QUEUED.get(why, 'Slurm gives the reason')} ({why})"
        return JobState("queued", news if why not in ("", "None") else "", attempt, is_held=why == _LAUNCH_FAILED)
    with passed_over(RayrigError):
        if state == "RUNNING" and is_headless(batch_host, nodes):
            return JobState("running", "", attempt, lost_host=batch_host)
    if state not in ("COMPLETED", "FAILED", *_CUT_SHORT):
        return JobState("ending" if state in ("COMPLETING", "STAGE_OUT") else "running", "", attempt)
    # 22.05's squeue gives what wait() does, and all others STATUS:SIGNAL.
    status, killed_by = map(int, code.split(":")) if ":" in code else divmod(int(code), 256)
    exited = shell_status(status or -(killed_by & 127)) or (CLUSTER_FAILED if state == "FAILED" else 0)
    reason, status = _CUT_SHORT.get(state, (None, exited))
    outcome = Attempt(exit_status=status, reason=reason, ended_at=float(end) if end.isdecimal() else None)
    return JobState("over", state, attempt, outcome)


def _states_on(other_site: str | None, jobs: list[str]) -> dict[str, JobState]:
    where = [f"--clusters={other_site}"] if other_site else []
    try:
        known = parse_states(_ask(*_SQUEUE, "--states=all", *where, _SQUEUE_FIELDS))
    except RayrigError as error:  # the controller may be restarting
        problem = f"the job is on the cluster {other_site}: {error.message}" if other_site else error.message
        return dict.fromkeys(jobs, JobState("unknown", problem))
    if forgotten := [job for job in jobs if job not in known]:  # minutes after its end
        known |= dict.fromkeys(forgotten, JobState("over", "one that Slurm has forgotten"))
        with passed_over(RayrigError):  # the site keeps no accounts
            accounts = parse_states(_ask(*_SACCT, *where, f"--jobs={','.join(forgotten[:5000])}"))
            known |= {job: state for job, state in accounts.items() if state.phase == "over"}
    return known


def _cancelled_for(reason: str, job: str) -> bool:
    """Cancel a new job if it waits for that reason, which the controller sets a moment after it has taken it."""
    deadline = time.monotonic() + _SETTLING_SECONDS
    with passed_over(RayrigError):
        while (
            told := _ask(*_SQUEUE, f"--jobs={job}", "--format=%T %r")
        ) == "PENDING None" and time.monotonic() < deadline:
            time.sleep(0.5)
        if told == f"PENDING {reason}":
            _ask("scancel", job)
            return True
    return False


def _partitions() -> list[partitions.Partition]:
    with passed_over(RayrigError):
        return partitions.parse(_ask(*partitions.SINFO))
    return []


def _where(route: Route) -> list[str]:
    return [f"--clusters={route.site}"] if route.site and route.site != _site() else []


def _site() -> str | None:
    """From the file where there is one, which spares the controller a question."""
    in_the_file = slurm_conf.value(slurm_conf.read(os.environ), "ClusterName")
    name = in_the_file or slurm_conf.value(_ask("scontrol", "show", "config"), "ClusterName")
    return name and name.lower()  # as Slurm itself has it


def _last_value(options: str, pattern: str) -> str | None:
    found = re.findall(rf"(?:^| )(?:{pattern})[= ]?(\S+)", options)
    return found[-1] if found else None


def _ask(*argv: str) -> str:
    return commands.run(argv, environ=for_asking(argv[0], os.environ))


def _asking(where: list[str]) -> Ask:
    return lambda command, *words: _ask(command, *where, *words)


def _users_option(text: str) -> list[str]:
    try:
        words = shlex.split(text if text.startswith("-") else f"--{text}")
    except ValueError as error:
        raise RayrigError(f"bad --sbatch {text!r}: {str(error).lower()}", status=USAGE_STATUS) from None
    if clashing := next(filter(_OURS_TO_SET.match, words), None):
        remedy = "rayrig follows one job and its output; use `rayrig logs`, or your own batch script."
        raise RayrigError(f"--sbatch cannot take {clashing}", remedy, status=USAGE_STATUS)
    return words
