"""Launchers that start every rank themselves: torchrun and its like, Open MPI, MPICH and Cray PALS."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence

from rayrig._allocation.variables import rank_and_size, required
from rayrig._errors import RayrigError
from rayrig._model.placement import Grant, Placement

HYDRA_ADDRESS = "_RAYRIG_HYDRA_ADDRESS"
_WHOLE_HOST = Grant(unbind=True)


def torchrun(environ: Mapping[str, str]) -> Placement | None:
    rank_name = next((name for name in ("RANK", "NODE_RANK") if name in environ), None)
    # Batch scripts export WORLD_SIZE and MASTER_ADDR for their program; only a rank marks a launcher.
    if not rank_name or (rank_name == "NODE_RANK" and "WORLD_SIZE" not in environ):
        return None
    rank, size = rank_and_size(environ, rank_name, "WORLD_SIZE")
    head = required(environ, "MASTER_ADDR", rank_name) if size > 1 else None
    key = _key(environ, "MASTER_PORT", "WORLD_SIZE", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT")
    return Placement(provider="torchrun", key=key, rank=rank, size=size, head_hint=head)


def open_mpi(environ: Mapping[str, str]) -> Placement | None:
    if "OMPI_COMM_WORLD_RANK" not in environ and "OMPI_COMM_WORLD_SIZE" not in environ:
        return None
    rank, size = rank_and_size(environ, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE")
    key = _key(environ, "PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "OMPI_MCA_orte_precondition_transports")
    return Placement(provider="mpi", key=key, rank=rank, size=size, grant=_WHOLE_HOST)


def pmi(environ: Mapping[str, str]) -> Placement | None:
    if "PALS_RANKID" in environ:
        return _pals(environ)
    if "PMI_RANK" not in environ or _started_by_srun(environ):
        return None
    rank, size = rank_and_size(environ, "PMI_RANK", "PMI_SIZE")
    names = ("PMI_JOBID", "PMI_KVSNAME", "I_MPI_HYDRA_UUID", HYDRA_ADDRESS, "PBS_JOBID", "LSB_JOBID", "SLURM_STEP_ID")
    key = _key(environ, *names, "PMI_SIZE")
    return Placement(provider="mpi", key=key, rank=rank, size=size, grant=_WHOLE_HOST)


def hydra_address(parents: Iterable[Sequence[str]]) -> dict[str, str]:
    """MPICH gives its ranks no job id. What tells two runs apart is on the command line of each host's proxy."""
    for words in parents:
        if "--control-port" in words[:-1]:
            return {HYDRA_ADDRESS: words[words.index("--control-port") + 1]}
    return {}


def _started_by_srun(environ: Mapping[str, str]) -> bool:
    """srun speaks PMI too. MPICH's own launcher uses srun only for its proxies, and marks its ranks."""
    return environ.get("SLURM_PROCID") == environ["PMI_RANK"] and "MPI_LOCALRANKID" not in environ


def _pals(environ: Mapping[str, str]) -> Placement:
    if "PMI_SIZE" not in environ:
        raise RayrigError(
            "PALS_RANKID is set but PMI_SIZE is not, so we cannot tell how many ranks there are",
            "Start with `mpiexec -n N --env PMI_SIZE=N ...`.",
        )
    rank, size = rank_and_size(environ, "PALS_RANKID", "PMI_SIZE")
    return Placement(provider="pals", key=_key(environ, "PALS_APID"), rank=rank, size=size, grant=_WHOLE_HOST)


def _key(environ: Mapping[str, str], *names: str) -> str:
    # Hashed, since Open MPI's value is itself a secret.
    return hashlib.sha256(repr([environ.get(name) for name in names]).encode()).hexdigest()[:16]
