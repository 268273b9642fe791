"""Launchers that start every rank themselves: torchrun and its like, Open MPI, MPICH, Cray PALS and Kubernetes."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence

from rayrig._base.errors import RayrigError
from rayrig._base.model.placement import Grant, Placement
from rayrig._providers.variables import optional_number, rank_and_size, required

HYDRA_ADDRESS = "_RAYRIG_HYDRA_ADDRESS"
_WHOLE_HOST = Grant(unbind=True)
_JOBS = ("PBS_JOBID", "LSB_JOBID", "LSB_JOBINDEX", "JOB_ID", "SGE_TASK_ID", "FLUX_JOB_ID", "SLURM_STEP_ID")


def torchrun(environ: Mapping[str, str]) -> Placement | None:
    rank_name = next((name for name in ("RANK", "NODE_RANK") if name in environ), None)
    # Batch scripts export WORLD_SIZE and MASTER_ADDR for their program; only a rank marks a launcher.
    if not rank_name or (rank_name == "NODE_RANK" and "WORLD_SIZE" not in environ):
        return None
    rank, size = rank_and_size(environ, rank_name, "WORLD_SIZE")
    head = required(environ, "MASTER_ADDR", rank_name) if size > 1 else None
    key = key_from(environ, "MASTER_PORT", "WORLD_SIZE", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT")
    return Placement(provider="torchrun", key=key, rank=rank, size=size, head_hint=head)


def open_mpi(environ: Mapping[str, str]) -> Placement | None:
    if "OMPI_COMM_WORLD_RANK" not in environ and "OMPI_COMM_WORLD_SIZE" not in environ:
        return None
    rank, size = rank_and_size(environ, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE")
    key = key_from(environ, "PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "OMPI_MCA_orte_precondition_transports")
    return Placement(provider="mpi", key=key, rank=rank, size=size, grant=_WHOLE_HOST)


def pals(environ: Mapping[str, str]) -> Placement | None:
    if "PALS_RANKID" not in environ or _is_a_schedulers_task(environ, "PALS_RANKID"):
        return None
    if "PMI_SIZE" not in environ:
        raise RayrigError(
            "PALS_RANKID is set but PMI_SIZE is not, so we cannot tell how many ranks there are",
            "Start with `mpiexec -n N --env PMI_SIZE=N ...`.",
        )
    rank, size = rank_and_size(environ, "PALS_RANKID", "PMI_SIZE")
    return Placement(provider="pals", key=key_from(environ, "PALS_APID"), rank=rank, size=size, grant=_WHOLE_HOST)


def pmi(environ: Mapping[str, str]) -> Placement | None:
    if "PMI_RANK" not in environ or _is_a_schedulers_task(environ, "PMI_RANK"):
        return None
    rank, size = rank_and_size(environ, "PMI_RANK", "PMI_SIZE")
    key = key_from(environ, "PMI_JOBID", "PMI_KVSNAME", "I_MPI_HYDRA_UUID", HYDRA_ADDRESS, *_JOBS, "PMI_SIZE")
    return Placement(provider="mpi", key=key, rank=rank, size=size, grant=_WHOLE_HOST)


def pmix(environ: Mapping[str, str]) -> Placement | None:
    """Such as jsrun and prun, which tell only a library how many ranks there are."""
    if "PMIX_RANK" not in environ or _is_a_schedulers_task(environ, "PMIX_RANK"):
        return None
    rank, size = rank_and_size(environ, "PMIX_RANK", "WORLD_SIZE")
    return Placement(provider="mpi", key=key_from(environ, "PMIX_NAMESPACE"), rank=rank, size=size, grant=_WHOLE_HOST)


def indexed_job(environ: Mapping[str, str]) -> Placement | None:
    """A pod of a Kubernetes Indexed Job is told its index, and no more."""
    if "JOB_COMPLETION_INDEX" not in environ:
        return None
    size, head = optional_number(environ, "WORLD_SIZE"), environ.get("MASTER_ADDR", "").strip()
    if size == 1:
        return None
    if not (size and head):
        raise RayrigError(
            "JOB_COMPLETION_INDEX is set, and Kubernetes does not tell this pod of the Job's others",
            "Set WORLD_SIZE to their number, MASTER_ADDR to the name of pod 0, and RAYRIG_SECRET to one value.\n"
            "For a cluster in each pod, set WORLD_SIZE=1.",
        )
    rank, size = rank_and_size(environ, "JOB_COMPLETION_INDEX", "WORLD_SIZE")
    key = key_from(environ, "MASTER_ADDR", "MASTER_PORT", "WORLD_SIZE")
    return Placement(provider="kubernetes", key=key, rank=rank, size=size, head_hint=head)


def hydra_address(parents: Iterable[Sequence[str]]) -> dict[str, str]:
    """MPICH gives its ranks no job id. What tells two runs apart is on the command line of each host's proxy."""
    for words in parents:
        if "--control-port" in words[:-1]:
            return {HYDRA_ADDRESS: words[words.index("--control-port") + 1]}
    return {}


def key_from(environ: Mapping[str, str], *names: str) -> str:
    # Hashed, since Open MPI's value is itself a secret.
    return hashlib.sha256(repr([environ.get(name) for name in names]).encode()).hexdigest()[:16]


def _is_a_schedulers_task(environ: Mapping[str, str], rank_name: str) -> bool:
    """srun and Flux speak these protocols too. MPICH's launcher uses them only for its proxies, and marks its ranks."""
    is_in_a_step = rank_name == "PMI_RANK" or "SLURM_STEP_NUM_TASKS" in environ  # a batch script has a PROCID too
    tasks = (environ.get("SLURM_PROCID") if is_in_a_step else None, environ.get("FLUX_TASK_RANK"))
    return environ[rank_name] in tasks and "MPI_LOCALRANKID" not in environ
