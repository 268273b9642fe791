"""Putting Slurm's variables right. A job inherits those of an outer one, a step its shell's, and ssh has few."""

import contextlib
import os
import re
from collections.abc import Mapping
from pathlib import Path

import psutil

from rayrig._base.environ import Changes, apply
from rayrig._base.host.processes import command_lines_above
from rayrig._base.hostlist import expand_hosts
from rayrig._providers import slurm

_MEMORY = {
    "MinMemoryCPU": "SLURM_MEM_PER_CPU",
    "MemPerTres": "SLURM_MEM_PER_GPU",
    "MinMemoryNode": "SLURM_MEM_PER_NODE",
}
_OF_A_NODE = re.compile(r"SLURMD_NODENAME|SLURM_(.*_ON_NODE|(JOB|STEP)_GPUS)")
_OF_A_STEP = re.compile(r"SLURM_(STEP_?ID|STEP_(?!GPUS).*|PTY_.*)")


def correct() -> None:
    """In our own environment, since the command and each srun would be misled too."""
    if not (job := slurm.job_id(os.environ)):
        return
    if _is_outside_any_srun():
        apply(os.environ, dict.fromkeys(filter(_OF_A_STEP.fullmatch, os.environ)))
    elif "SLURM_PTY_PORT" in os.environ and not _was_typed():
        del os.environ["SLURM_PTY_PORT"]
    if not slurm.is_task(os.environ):  # a thousand of those should not all ask
        apply(os.environ, corrections(os.environ, slurm.parse_job(slurm.details(job))))
    apply(os.environ, of_an_outer_node(os.environ))


def of_an_outer_node(environ: Mapping[str, str]) -> Changes:
    """The shell of an salloc stays where it was typed, which may be in another job."""
    node, is_listed = slurm.this_node(environ), environ.get("SLURM_JOB_NODELIST") or environ.get("SLURM_NODELIST")
    if not (node and is_listed) or any(node in hosts for hosts in slurm.host_groups(environ)):
        return {}
    return dict.fromkeys(name for name in environ if _OF_A_NODE.fullmatch(name) or _OF_A_STEP.fullmatch(name))


def corrections(environ: Mapping[str, str], job: Mapping[str, str]) -> Changes:
    """`job` is what Slurm shows of it, or empty."""
    if not job:
        return {}
    wrong = [name for name in environ if name.startswith("SLURM_ARRAY_") and "ArrayJobId" not in job]
    wrong += ["SLURM_HET_SIZE"] * ("HetJobId" not in job) + ["SLURM_RESTART_COUNT"] * (job.get("Restarts") == "0")
    if asked := next((variable for field, variable in _MEMORY.items() if job.get(field) and variable in environ), None):
        wrong += [variable for variable in _MEMORY.values() if variable != asked]  # srun refuses two
    changes: Changes = {name: None for name in wrong if name in environ}
    if job.get("JobState") == "RUNNING" and not (environ.get("SLURM_JOB_NODELIST") or environ.get("SLURM_NODELIST")):
        changes |= {"SLURM_JOB_NODELIST": job.get("NodeList"), "SLURM_RESTART_COUNT": job.get("Restarts")}
    elif _has_shrunk(environ, job):
        changes |= {
            **dict.fromkeys(("SLURM_JOB_NODELIST", "SLURM_NODELIST"), job["NodeList"]),
            "SLURM_JOB_CPUS_PER_NODE": None,
        }
    return changes


def _has_shrunk(environ: Mapping[str, str], job: Mapping[str, str]) -> bool:
    if job.get("JobState") != "RUNNING" or "HetJobId" in job or not job.get("NodeList"):
        return False
    listed = environ.get("SLURM_NODELIST") or environ["SLURM_JOB_NODELIST"]
    return {*expand_hosts(job["NodeList"])} < {*expand_hosts(listed)}


def _is_outside_any_srun() -> bool:
    """By the step's cgroup, or by the title of the daemon above us."""
    cgroups = Path("/proc/self/cgroup")
    signs = [cgroups.read_text() if cgroups.exists() else "", *(" ".join(words) for words in command_lines_above())]
    return bool(re.search(r"(?m)/step_(batch|extern)\b|^slurmstepd: \[\d+\.(batch|extern)\b", "\n".join(signs)))


def _was_typed() -> bool:
    """In the shell of an `srun --pty`, which gives a terminal to its first task alone, and of which we are no task."""
    task = os.environ.get("SLURM_TASK_PID", "")
    if task == str(os.getpid()) or os.environ.get("SLURM_PROCID", "0") != "0":
        return False
    with contextlib.suppress(ValueError, psutil.Error):
        return psutil.Process(int(task)).terminal() is not None
    return True  # as from a container with process ids of its own
