"""Reading a provider's variables, with errors that name them."""

import re
from collections.abc import Mapping

from rayrig._base.errors import RayrigError

MOST_RANKS = 100_000

RANK_VARIABLES = re.compile(
    # OMPI_MCA_* and PMIX_MCA_* also hold the user's own tuning, which stays.
    r"OMPI_(?!MCA_|ALLOW_|CC|CXX|FC).*|OMPI_MCA_(ess|orte|pmix|initial_wdir|shmem_RUNTIME).*"
    r"|(PMI|PMIX(?!_MCA_)|PALS|TORCHELASTIC|HYDRA|HYDI|MV2_COMM_WORLD)_.*|MPI_LOCAL(RANKID|NRANKS)"
    r"|SLURM_(PROCID|LOCALID|NODEID|GTIDS|NTASKS|NPROCS|NTASKS_PER_NODE|STEPID|STEP_.*|TASK_PID)"
    r"|FLUX_(TASK_(RANK|LOCAL_ID)|JOB_SIZE)|_CONDOR_PROCNO"
    r"|(LOCAL_|NODE_|GROUP_|ROLE_)?(RANK|WORLD_SIZE)"
)


def required(environ: Mapping[str, str], name: str, found: str) -> str:
    if not environ.get(name, "").strip():
        raise RayrigError(
            f"{found} is set but {name} is not, so we cannot tell which nodes belong to this job",
            f"Set {name}, or unset {found} to run on this machine alone.",
        )
    return environ[name].strip()


def number(environ: Mapping[str, str], name: str, found: str) -> int:
    text = required(environ, name, found)
    if not re.fullmatch(r"[0-9]{1,12}", text):
        raise RayrigError(f"{name} is {text[:40]!r}, where a whole number belongs")
    return int(text)


def optional_number(environ: Mapping[str, str], name: str) -> int | None:
    return number(environ, name, name) if environ.get(name, "").strip() else None


def rank_and_size(environ: Mapping[str, str], rank_name: str, size_name: str) -> tuple[int, int]:
    rank, size = number(environ, rank_name, size_name), number(environ, size_name, rank_name)
    if not rank < size <= MOST_RANKS:
        raise RayrigError(f"{rank_name}={rank} does not fit {size_name}={size} (the most is {MOST_RANKS})")
    return rank, size
