"""Inside a job of OpenPBS, PBS Professional or Torque."""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Mapping

from rayrig._base.errors import RayrigError
from rayrig._base.host import commands
from rayrig._base.log import passed_over
from rayrig._base.model.placement import Grant, Placement, RemoteStart
from rayrig._providers import hostfiles
from rayrig._providers.variables import optional_number, required


def in_job(environ: Mapping[str, str]) -> bool:
    return "PBS_JOBID" in environ


def detect(environ: Mapping[str, str]) -> Placement:
    # The script is task 1. Those that are started later are numbered in eight hexadecimal digits.
    if len(environ.get("PBS_TASKNUM", "")) == 8 or optional_number(environ, "PBS_NODENUM"):
        raise hostfiles.one_of_many("pbsdsh or pbs_tmrsh")
    job_id, slots = environ["PBS_JOBID"], hostfiles.read_slots(required(environ, "PBS_NODEFILE", "PBS_JOBID"))
    job: dict[str, str] = {}
    with passed_over(RayrigError):
        job = next(iter(parse_jobs(commands.run(["qstat", "-f", job_id], environ=environ)).values()), {})
    told = _by_listed_name(parse_grants(job), list(slots))
    doubt = "qstat does not say what this job has on each host, so its CPUs may be undercounted; --cpus sets them"
    # pbs_tmrsh gives its command no stdin, so the other nodes call back to the first.
    starts = {host: RemoteStart(("pbs_tmrsh", host), "unconnected") for host in slots}
    return hostfiles.placement(
        "pbs",
        job_id,
        told or _least_grants(slots, optional_number(environ, "NCPUS") or 1),
        environ,
        scheduler="pbs",
        remote_starts=starts if hostfiles.has_command("pbs_tmrsh", environ) else {},
        ends_at=_end_of(job),
        notices=(doubt,) if "NCPUS" in environ and not told else (),
    )


def has_set_threads(environ: Mapping[str, str]) -> bool:
    """PBS makes OMP_NUM_THREADS a whole chunk's, which each of Ray's workers would take for its own."""
    return in_job(environ) and "NCPUS" in environ and environ.get("OMP_NUM_THREADS") == environ["NCPUS"]


def parse_jobs(text: str) -> dict[str, dict[str, str]]:
    """The attributes of each job in `qstat -f`, which folds long values. The first wins: users' text comes later."""
    parts = re.split(r"^Job Id: *(\S+)$", text.replace("\n\t", ""), flags=re.MULTILINE)
    attributes = (re.findall(r"^ +(\S+) = (.*)$", part, re.MULTILINE) for part in parts[2::2])
    return {job: dict(reversed(pairs)) for job, pairs in zip(parts[1::2], attributes, strict=True)}


def parse_grants(job: Mapping[str, str]) -> dict[str, Grant]:
    """exec_vnode has each chunk's resources, perhaps from several parts of a host, and exec_host has that host."""
    chunks = re.findall(r"\(([^()]*)\)", job.get("exec_vnode", ""))
    hosts = [entry.partition("/")[0] for entry in job.get("exec_host", "").split("+") if entry]
    if len(hosts) != len(chunks):
        hosts = [re.split(r"[][:+]", chunk)[0] for chunk in chunks]
    sums: dict[str, Counter[str]] = defaultdict(Counter)
    for host, chunk in zip(hosts, chunks, strict=True):
        for name, amount, unit in re.findall(r":(ncpus|ngpus|mem)=([0-9]{1,18})([kmgtp]?)", chunk.lower()):
            sums[host][name] += int(amount) << 10 * " kmgtp".index(unit or " ")
    place = job.get("Resource_List.place", "").split(":")
    if "exclhost" in place or ("excl" in place and "[" not in job.get("exec_vnode", "")):  # a[0] is a part of a host
        return dict.fromkeys(sums, Grant())  # such a job is given one CPU on paper, and the whole host in fact
    counts_gpus = any("ngpus" in it for it in sums.values())  # not every site does
    return {
        host: Grant(cpus=it["ncpus"] or 1, memory=it["mem"] or None, most_gpus=it["ngpus"] if counts_gpus else None)
        for host, it in sums.items()
    }


def _by_listed_name(grants: Mapping[str, Grant], hosts: list[str]) -> dict[str, Grant]:
    """The host file may use the names of another network. Its order is that of the chunks."""
    short = {name.lower().partition(".")[0]: grant for name, grant in grants.items()}
    found = [short.get(host.lower().partition(".")[0]) for host in hosts]
    matched = list(filter(None, found)) if all(found) and len(short) == len(grants) else list(grants.values())
    return dict(zip(hosts, matched, strict=True)) if len(matched) == len(hosts) else {}


def _least_grants(slots: Counter[str], first_chunk: int) -> dict[str, Grant]:
    """A host's lines may be as many chunks, or the MPI ranks of one."""
    per_slot = max(1, first_chunk // next(iter(slots.values())))
    return {host: Grant(cpus=count * per_slot) for host, count in slots.items()}


def _end_of(job: Mapping[str, str]) -> float | None:
    try:
        hours, minutes, seconds = map(int, job["Resource_List.walltime"].split(":"))
        return time.mktime(time.strptime(job["stime"])) + 3600 * hours + 60 * minutes + seconds
    except (KeyError, ValueError, OverflowError):
        return None
