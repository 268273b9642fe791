"""Keeping a requeued job off the hosts that have failed it, without leaving it too few to start."""

import re
from collections import defaultdict
from collections.abc import Callable, Set

from rayrig._base.hostlist import expand_hosts
from rayrig._providers.slurm import parse_fields

Ask = Callable[..., str]
_OURS = "rayrig-avoids:"  # in the job's comment, which tells our exclusions from the user's
_OUT_OF_SERVICE = ("down", "drain", "fail", "inval")


def changes_to_avoid(at_fault: Set[str], job: dict[str, str], started_with: int, ask: Ask) -> list[str]:
    """For `scontrol update`, which takes them only once the job is queued again.

    It avoids all hosts at fault so far, or only the latest, or none: the most that it can do without.
    """
    comment, excluded = job.get("Comment", ""), _hosts(job, "ExcNodeList")
    earlier = excluded & {*comment.removeprefix(_OURS).split(",")} if comment.startswith(_OURS) else set()
    by_the_user, latest = excluded - earlier, at_fault - _hosts(job, "ReqNodeList")
    if not (earlier or latest):
        return []
    needed = max(started_with, int(re.sub(r"\D.*", "", job.get("NumNodes", "")) or 1))  # a range, while it is queued
    pools = [pool - by_the_user for pool in _pools_like(earlier | latest, job, ask)]
    fitting = (hosts for hosts in (earlier | latest, latest) if any(len(pool - hosts) >= needed for pool in pools))
    if (avoided := {*next(fitting, ())} - by_the_user) == earlier:
        return []
    changes = [f"ExcNodeList={','.join(sorted(by_the_user | avoided))}"]
    if not comment or comment.startswith(_OURS):
        changes.append(f"Comment={_OURS}{','.join(sorted(avoided))}")
    return changes


def _pools_like(hosts: Set[str], job: dict[str, str], ask: Ask) -> list[set[str]]:
    """For each of the job's partitions, the nodes in service that would suit it as one of those has."""
    fields = "--format=%N|%R|%T|%c,%m,%G|%f"  # the fourth: its CPUs, memory and GPUs
    listing = ask("sinfo", "--noheader", "--Node", "--exact", fields, f"--partition={job.get('Partition')}")
    nodes = re.findall(r"^(\S+?)\|(\S+?)\|(\S+?)\|(\S*?)\|(\S*)", listing, re.MULTILINE)
    asked_for = {*re.findall(r"[\w.-]+", job.get("Features", ""))}
    kinds = {host: (re.sub(r"\(.*?\)", "", size), asked_for & {*has.split(",")}) for host, _, _, size, has in nodes}
    suitable = {host for host, kind in kinds.items() if any(kind == kinds.get(it) for it in hosts)}
    if reservation := job.get("Reservation"):
        suitable &= _hosts(parse_fields(ask("scontrol", "show", "reservation", reservation)), "Nodes")
    pools = defaultdict(set)
    for host, partition, state, _, _ in nodes:
        if host in suitable and not state.startswith(_OUT_OF_SERVICE):
            pools[partition].add(host)
    return [*pools.values()]


def _hosts(shown: dict[str, str], field: str) -> set[str]:
    return {*expand_hosts(shown.get(field, ""))}
