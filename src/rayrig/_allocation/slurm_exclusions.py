"""Keeping a requeued job off the hosts that have failed it, without leaving it too few to start."""

import re
from collections.abc import Callable, Set

from rayrig._allocation.hostlist import expand_hosts
from rayrig._host import records

_OUT_OF_SERVICE = ("down", "drain", "fail", "inval")


def excluded_after(
    job: dict[str, str], at_fault: Set[str], *, had_before: Set[str], in_service: Set[str], started_with: int
) -> list[str]:
    """The hosts at fault so far, or only the latest, or none: the most that the job can do without.

    The user's own exclusions stay. The job has never had those hosts, which tells them from ours.
    """
    so_far, latest = _hosts(job, "ExcNodeList"), at_fault - _hosts(job, "ReqNodeList")
    by_the_user = so_far - had_before
    needed = max(started_with, int(re.sub(r"\D.*", "", job.get("NumNodes", "")) or 0))  # a range, while it is queued
    fitting = (it for it in (so_far | latest, by_the_user | latest) if len(in_service - it) >= needed > 0)
    return sorted(next(fitting, by_the_user))


def change_to_avoid(at_fault: Set[str], job: dict[str, str], started_with: int, ask: Callable[..., str]) -> str | None:
    """For `scontrol update`, which takes it only once the job is queued again."""
    nodes = ask("sinfo", "--noheader", "--Node", "--format=%N|%T", f"--partition={job['Partition']}")
    in_service = {host for host, state in re.findall(r"(\S+)\|(\S+)", nodes) if not state.startswith(_OUT_OF_SERVICE)}
    runs = (it for it in records.load_all()[0] if it.route.job_id == job["JobId"])
    had_before = {host for run in runs for attempt in run.attempts for host in attempt.hosts}
    excluded = excluded_after(job, at_fault, had_before=had_before, in_service=in_service, started_with=started_with)
    return None if {*excluded} == _hosts(job, "ExcNodeList") else f"ExcNodeList={','.join(excluded)}"


def _hosts(job: dict[str, str], field: str) -> set[str]:
    return {*expand_hosts(job.get(field, ""))}
