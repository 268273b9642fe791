"""Inside a Slurm job: a batch script, an salloc shell, or a task of srun."""

import functools
import re
import shlex
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from rayrig._base.environ import Changes
from rayrig._base.errors import RayrigError
from rayrig._base.host import commands
from rayrig._base.host.network import has_slingshot
from rayrig._base.hostlist import expand_counts, expand_hosts
from rayrig._base.model.gpu import MASK_VARIABLES, ROCR
from rayrig._base.model.placement import Grant, Placement
from rayrig._base.units import MIB
from rayrig._providers.slurm import conf as slurm_conf
from rayrig._providers.variables import number, optional_number, rank_and_size, required
from rayrig._run.agent_spec import Shell

_FIRST_SPECIAL_STEP = 0xFFFFFFF0  # the batch, extern and interactive steps
_JOB_IDENTITY = ("SLURM_CLUSTER_NAME", "SLURM_JOB_ID", "SLURM_RESTART_COUNT")  # a requeued job keeps its id
# The job's own task layout would otherwise apply to our step of one agent per node.
_STEP_LAYOUT = re.compile(
    r"(SLURM|SRUN)_(NTASKS.*|NPROCS|CPUS_PER_(TASK|GPU)|TRES_(PER_TASK|BIND)|GPUS|GPUS_(PER_.*|ON_NODE)|JOB_GPUS"
    r"|GRES|(CPU|GPU|MEM)_BIND.*|DISTRIBUTION|LABELIO|STD(IN|OUT|ERR)MODE|EXACT|EXCLUSIVE|HINT|STEP_?ID|STEP_.*|PTY_.*"
    r"|HOSTFILE|ARBITRARY_NODELIST|INPUT|OUTPUT|ERROR|OVERCOMMIT|UNBUFFEREDIO|TIMELIMIT|MULTI|RELATIVE|QUIT_ON_INTERRUPT)"
)
_TASKS_ENDED = r"(?m)^srun: error: (\S+): tasks? [0-9,-]+: "
_SRUN = (
    "srun",
    "--job-name=rayrig",
    "--overlap",
    "--whole",
    "--ntasks-per-node=1",
    "--cpu-bind=none",
    "--mpi=none",
    "--export=ALL",
    "--kill-on-bad-exit=0",  # whether a lost node ends the job is the head's decision
    "--no-kill",
    "--wait=0",
    "--quiet",
)


class _Kind(NamedTuple):
    """Nodes that one step can hold. Left to itself, a step inherits the job's request and not what each was given."""

    component: int  # of a heterogeneous job
    gpus: int


def detect(environ: Mapping[str, str]) -> Placement | None:
    if not in_job(environ):
        return None
    job = whole_job(environ)
    if is_task(environ):
        rank, size = rank_and_size(environ, "SLURM_PROCID", "SLURM_STEP_NUM_TASKS")
        hosts = expand_hosts(required(environ, "SLURM_STEP_NODELIST", "SLURM_STEP_ID"))
        tasks = expand_counts(environ.get("SLURM_STEP_TASKS_PER_NODE") or "1")
        by_task = [host for host, count in zip(hosts, tasks, strict=False) for _ in range(count)]
        key = f"{job.key}/{environ['SLURM_STEP_ID']}"
        return replace(job, key=key, rank=rank, size=size, hosts=tuple(by_task if len(by_task) == size else hosts))
    hosts = [host for group in host_groups(environ) for host in group]
    return replace(job, size=len(hosts), hosts=tuple(hosts))


def whole_job(environ: Mapping[str, str]) -> Placement:
    """What holds whichever launcher has started us in it."""
    job = job_id(environ) or ""
    return Placement(
        provider="slurm",
        key="/".join(["slurm", *(environ.get(name, "") for name in _JOB_IDENTITY)]),
        grant=grant(environ),
        job_id=job,
        scheduler="slurm",
        site=environ.get("SLURM_CLUSTER_NAME"),
        ends_at=optional_number(environ, "SLURM_JOB_END_TIME"),
        requeues=optional_number(environ, "SLURM_RESTART_COUNT") or 0,
        scheduler_client=(sys.executable, *["-E"] * sys.flags.ignore_environment, "-m", f"{__name__}.calls"),
        can_shrink="SLURM_HET_SIZE" not in environ,
    )


def host_groups(environ: Mapping[str, str]) -> list[list[str]]:
    """The job's hosts: one list, or one for each component of a heterogeneous job."""
    if groups := optional_number(environ, "SLURM_HET_SIZE"):
        names = (f"SLURM_JOB_NODELIST_HET_GROUP_{group}" for group in range(groups))
        return [expand_hosts(required(environ, name, "SLURM_HET_SIZE")) for name in names]
    return [expand_hosts(environ.get("SLURM_NODELIST") or required(environ, "SLURM_JOB_NODELIST", "SLURM_JOB_ID"))]


def in_job(environ: Mapping[str, str]) -> bool:
    return bool(job_id(environ))


def job_id(environ: Mapping[str, str]) -> str | None:
    return environ.get("SLURM_JOB_ID") or environ.get("SLURM_JOBID")


def this_node(environ: Mapping[str, str]) -> str | None:
    """Slurm's name for this host; None in an salloc shell, which is outside the job's own cgroups."""
    return environ.get("SLURMD_NODENAME")


def grant(environ: Mapping[str, str]) -> Grant:
    cpus = optional_number(environ, "SLURM_CPUS_ON_NODE")
    if cpus is None:
        return Grant()
    if "SLURM_THREADS_PER_CORE" in environ:  # a step counts even the threads that its job has left out
        cpus = min(cpus, _jobs_cpus(environ).get(this_node(environ) or "", cpus))
    gpus = optional_number(environ, "SLURM_GPUS_ON_NODE") or 0
    megabytes = (
        optional_number(environ, "SLURM_MEM_PER_NODE")
        or (optional_number(environ, "SLURM_MEM_PER_CPU") or 0) * cpus
        or (optional_number(environ, "SLURM_MEM_PER_GPU") or 0) * gpus
    )
    conf = slurm_conf.read(environ)
    has_gpus = gpus or environ.get("SLURM_JOB_GPUS") or environ.get("SLURM_STEP_GPUS")
    return Grant(
        cpus=cpus,
        memory=megabytes * MIB or None,
        memory_counted_as=slurm_conf.memory_counted_as(conf),
        gpus=gpus,
        no_gpus=not has_gpus and slurm_conf.hands_out_gpus(conf, this_node(environ) or ""),
    )


def _jobs_cpus(environ: Mapping[str, str]) -> dict[str, int]:
    hosts, counts = (environ.get(f"SLURM_JOB_{name}") for name in ("NODELIST", "CPUS_PER_NODE"))
    return dict(zip(expand_hosts(hosts), expand_counts(counts), strict=False)) if hosts and counts else {}


def settings_like_this_job(environ: Mapping[str, str]) -> dict[str, Any]:
    """What another job has to ask for, to get such nodes on the same terms."""
    job = parse_job(shown := details(job_id(environ) or ""))
    options = {"qos": job.get("QOS"), "constraint": job.get("Features"), "reservation": job.get("Reservation")}
    gpu_type = re.search(r"\bGRES(?:_IDX)?=\S*gpu:([\w.+-]+):\d", shown)
    return {
        "account": job.get("Account") or None,
        "partition": job.get("Partition") or None,
        "gpu_type": gpu_type and gpu_type[1],
        "sbatch": tuple(f"--{name}={shlex.quote(value)}" for name, value in options.items() if value),
    }


def about_steps(placement: Placement, environ: Mapping[str, str]) -> list[str]:
    """A notice, if the nodes with GPUs cannot be one step and the network minds that."""
    if placement.scheduler != "slurm" or placement.rank is not None or not has_slingshot():
        return []
    with_gpus = [kind for kind in _kinds(placement, environ) if kind.gpus]
    told = f"the nodes need {len(with_gpus)} steps, which cannot share Slingshot; ask for one job with --gpus-per-node"
    return [told] if with_gpus[1:] else []


def steps(placement: Placement, agent: tuple[str, ...], environ: Mapping[str, str]) -> tuple[Shell, list[Shell]]:
    """An srun for the first host alone, and those that start the others. One of these holds the first host too.

    All nodes of a kind are one step, since on Slingshot only the processes of one step share a network key. Nodes with
    different numbers of GPUs need a step each: one srun cannot give each its own GPUs and stdin.
    """
    kinds, components = _kinds(placement, environ), host_groups(environ)
    head = this_node(environ) or (placement.hosts if placement.rank is None else components[0])[0]
    has_gpus = any(_gpus_by_host(placement).values())

    def options(kind: _Kind, hosts: Sequence[str]) -> list[str]:
        words = [f"--het-group={kind.component}"] if components[1:] else [f"--jobid={placement.job_id}"]
        words += [f"--nodes={len(hosts)}", f"--ntasks={len(hosts)}", f"--nodelist={','.join(hosts)}"]
        return words + [f"--gres=gpu:{kind.gpus}" if kind.gpus else "--gres=none"] * has_gpus

    def step(kind: _Kind, hosts: Sequence[str]) -> Shell:
        return Shell(
            argv=(*_SRUN, *options(kind, hosts), *agent),
            hosts=tuple(host for host in hosts if host != head),
            environ=for_a_step(environ),
            for_one=(*_SRUN, *options(kind, ["{host}"]), *agent),
            head_step_on=head if head in hosts else None,
            names_ended_hosts=_TASKS_ENDED,
        )

    (heads_kind,) = _grouped([head], placement, environ)
    alone = (*_SRUN, *options(heads_kind, [head]), "--unbuffered", *agent)
    first = Shell(argv=alone, hosts=(head,), environ=for_a_step(environ))
    return first, [step(kind, hosts) for kind, hosts in kinds.items() if hosts != [head]]


def _kinds(placement: Placement, environ: Mapping[str, str]) -> dict[_Kind, list[str]]:
    return _grouped(placement.hosts if placement.rank is None else (), placement, environ)


def _grouped(hosts: Sequence[str], placement: Placement, environ: Mapping[str, str]) -> dict[_Kind, list[str]]:
    component_of = {host: number for number, group in enumerate(host_groups(environ)) for host in group}
    gpus, kinds = _gpus_by_host(placement), defaultdict(list)
    for host in hosts:
        kinds[_Kind(component_of[host], gpus.get(host, 0))].append(host)
    return kinds


def _gpus_by_host(placement: Placement) -> dict[str, int]:
    return parse_gpus(details(placement.job_id or ""))


def for_a_step(environ: Mapping[str, str]) -> Changes:
    """What to take from the environment before srun. Slurm sets each node's own masks anew."""
    slurms = {environ.get(ROCR), environ.get("SLURM_JOB_GPUS")} - {None}
    masks = [name for name in (*MASK_VARIABLES.values(), "GPU_DEVICE_ORDINAL") if environ.get(name) in slurms]
    return dict.fromkeys([*filter(_STEP_LAYOUT.fullmatch, environ), *masks])


def for_asking(command: str, environ: Mapping[str, str]) -> dict[str, str]:
    """Without the user's own filters, which could hide our job."""
    filters = (f"{command.upper()}_", "SLURM_CLUSTERS")
    kept = {name: value for name, value in environ.items() if not name.startswith(filters)}
    return kept | {"SLURM_TIME_FORMAT": "%s"}


def parse_gpus(details: str) -> dict[str, int]:
    counts: dict[str, int] = {}
    for hosts, gres in re.findall(r"^\s+Nodes=(\S+) .*\bGRES(?:_IDX)?=(\S*)", details, re.MULTILINE):
        indices = re.findall(r"(?:^|,)gpu[^(,]*\(IDX:([0-9,-]+)\)", gres)
        counts |= dict.fromkeys(expand_hosts(hosts), sum(len(expand_hosts(f"[{spans}]")) for spans in indices))
    return counts


@functools.cache
def details(job: str) -> str:
    """What Slurm shows of a job, without the other tasks of its array. Nothing if it will not say."""
    try:
        shown = commands.run(["scontrol", "--details", "show", "job", job])
    except RayrigError:
        return ""
    ours = rf"JobId={re.escape(job)} |JobId=\d+ HetJobId={re.escape(job)} "
    return "".join(part for part in re.split(r"(?m)^(?=JobId=)", shown) if re.match(ours, part))


def parse_fields(text: str) -> dict[str, str]:
    """The first value of each name that `scontrol show` prints, since users' own text comes later."""
    pairs = re.findall(r"(?:^|\s)([A-Za-z]+)=(\S*)", text)
    return {name: "" if value == "(null)" else value for name, value in reversed(pairs)}


def parse_job(text: str) -> dict[str, str]:
    """Its name is such text too, and ends the first line."""
    return parse_fields(re.sub(r"\bJobName=.*", "", text, count=1))


def is_headless(batch_host: str, nodes: str) -> bool:
    """With --no-kill, Slurm takes even the script's host out of a job, which then holds the rest until its limit."""
    return bool(batch_host and nodes) and batch_host not in expand_hosts(nodes)


def is_task(environ: Mapping[str, str]) -> bool:
    step = environ.get("SLURM_STEP_ID", "").strip()
    if not step or step.startswith("-"):  # from 26.05 on, the special steps' ids are signed
        return False
    # In `srun --pty bash` the shell is the task, and we are started once by hand.
    return number(environ, "SLURM_STEP_ID", "SLURM_JOB_ID") < _FIRST_SPECIAL_STEP and "SLURM_PTY_PORT" not in environ
