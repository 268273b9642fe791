"""Carries out what a running job asks of Slurm about itself. `_run/calls.py` runs this as a command."""

import os
import signal
import sys
import tempfile
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from rayrig._base.environ import changed
from rayrig._base.errors import RayrigError
from rayrig._base.host import commands
from rayrig._base.hostlist import expand_hosts
from rayrig._base.log import passed_over
from rayrig._base.model.placement import JobNews
from rayrig._base.units import parse_duration
from rayrig._providers import slurm
from rayrig._providers.slurm import parse_fields, parse_job
from rayrig._providers.slurm.exclusions import changes_to_avoid
from rayrig._run import calls


def news_of(job: dict[str, str]) -> JobNews:
    start, end, preempted = (job.get(f"{name}Time", "") for name in ("Start", "End", "Preempt"))
    is_preempted = start.isdecimal() and preempted.isdecimal() and int(preempted) >= int(start)
    is_running = job.get("JobState") in ("RUNNING", "SUSPENDED")
    return JobNews(
        ends_at=float(end) if end.isdecimal() else None,
        is_preempted=is_preempted,
        is_running=is_running,
        is_a_batch_job=job.get("BatchFlag") != "0",
        may_be_requeued=job.get("Requeue") != "0",
        is_headless=slurm.is_headless(job.get("BatchHost", ""), job.get("NodeList", "")),
    )


def _news() -> JobNews:
    """Slurm shows no end for a job that has no time limit, even in its grace time."""
    news = news_of(job := _job())
    if news.is_preempted and not news.ends_at:
        return replace(news, ends_at=int(job["PreemptTime"]) + _grace_seconds(job))
    return news


def _grace_seconds(job: dict[str, str]) -> float:
    if seconds := int(parse_fields(_ask("scontrol", "show", "partition", job["Partition"])).get("GraceTime", 0)):
        return seconds
    return parse_duration(_ask("sacctmgr", "--noheader", "--parsable2", "show", "qos", job["QOS"], "format=GraceTime"))


def _requeue(at_fault: Sequence[str]) -> None:
    """Slurm requeues even a job that was cancelled, so one that has ended gets a second look."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # the requeue sends it to us too
    job, changes = _job(), []
    if not news_of(job).is_a_batch_job:
        raise RayrigError("Slurm requeues only batch jobs")
    with passed_over(RayrigError):
        changes = changes_to_avoid({*at_fault}, job, int(os.environ.get("SLURM_JOB_NUM_NODES") or 0), _ask)
    if not _has_been_requeued(job):
        _ask_for_a_requeue("Incomplete")  # it does nothing to a job that has ended
        with passed_over(RayrigError):  # at once, since Slurm kills us when the script has ended
            _update(*changes)
        job = _job()
    if not _has_been_requeued(job):
        if _is_cancelled(job):
            return
        _ask_for_a_requeue()
    _update(*changes)


def _ask_for_a_requeue(*options: str) -> None:
    """Slurm, or another of the job's nodes, may have been quicker."""
    try:
        _ask("scontrol", "requeue", *options, _id())
    except RayrigError:
        if not _has_been_requeued(_job()):
            raise


def _is_cancelled(job: dict[str, str]) -> bool:
    """While any of its processes lives, a job that has ended shows as COMPLETING. The JSON says how it ended."""
    if job.get("JobState") == "COMPLETING":
        with passed_over(RayrigError, msgspec.DecodeError, LookupError):  # there is none before 23.11
            whole_array = msgspec.json.decode(_ask("scontrol", "--json", "show", "job", _id()))["jobs"]
            return any("CANCELLED" in it["job_state"] for it in whole_array if str(it["job_id"]) == job["JobId"])
        return job.get("Reason") == "None" and not news_of(job).is_preempted  # any other outcome leaves a reason
    return job.get("JobState") == "CANCELLED"


def _has_been_requeued(job: dict[str, str]) -> bool:
    return job.get("Restarts", "0") != os.environ.get("SLURM_RESTART_COUNT", "0")


def _shrink(job: str, *nodes: str) -> None:
    held = expand_hosts(parse_job(_ask("scontrol", "show", "job", job)).get("NodeList", ""))
    if strangers := {*nodes} - {*held}:
        raise RayrigError(f"Slurm does not count {min(strangers)} among the job's nodes")
    with tempfile.TemporaryDirectory() as folder:  # scontrol leaves scripts where it runs
        os.chdir(folder)
        _ask("scontrol", "update", f"JobId={job}", f"NodeList={','.join(it for it in held if it not in nodes)}")


def _wait_for_a_signal() -> None:
    """Slurm tells only a job's steps that the grace time has begun, so this starts one."""
    step, _ = slurm.steps(slurm.whole_job(os.environ), (*sys.orig_argv, "be-a-step"), os.environ)
    os.execvpe(step.argv[0], step.argv, changed(os.environ, step.environ))


def _be_a_step() -> None:
    """It ends with its stdin, or at once if the signal came before there was a step to get it."""
    with passed_over(RayrigError):
        if news_of(_job()).is_preempted:
            return
    os.execvp("cat", ["cat"])


def _id() -> str:
    """One task of an array has the whole array's id."""
    array, task = os.environ.get("SLURM_ARRAY_JOB_ID"), os.environ.get("SLURM_ARRAY_TASK_ID")
    return f"{array}_{task}" if array and task else slurm.job_id(os.environ) or ""


def _job() -> dict[str, str]:
    return parse_job(_ask("scontrol", "show", "job", _id()))


def _update(*changes: str) -> None:
    if changes:
        _ask("scontrol", "update", f"JobId={_id()}", *changes)


def _ask(*argv: str) -> str:
    """Whoever has started this call ends it when they have waited long enough."""
    return commands.run_patiently(argv, slurm.for_asking(argv[0], os.environ))


def carry_out(call: calls.Call) -> calls.Done | None:
    match call:
        case calls.News():
            return calls.Done(_news())
        case calls.Requeue(at_fault):
            _requeue(at_fault)
        case calls.AllowRequeue(is_allowed):
            _update(f"Requeue={int(is_allowed)}")
        case calls.Cancel():
            _ask("scancel", _id())
        case calls.Shrink(job, nodes):
            _shrink(_id() if job == slurm.job_id(os.environ) else job, *nodes)
        case calls.AwaitSignal():
            _wait_for_a_signal()
    return None


if __name__ == "__main__":
    _be_a_step() if sys.argv[1:] == ["be-a-step"] else calls.serve(carry_out)
