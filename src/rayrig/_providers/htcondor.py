"""A node of an HTCondor job in the parallel universe, which runs its script on all of them."""

from collections.abc import Mapping

from rayrig._base.errors import RayrigError
from rayrig._base.model.placement import Placement
from rayrig._providers.ranks import key_from
from rayrig._providers.variables import rank_and_size


def in_job(environ: Mapping[str, str]) -> bool:
    return "_CONDOR_PROCNO" in environ


def detect(environ: Mapping[str, str]) -> Placement:
    rank, size = rank_and_size(environ, "_CONDOR_PROCNO", "_CONDOR_NPROCS")
    head = environ.get("MASTER_ADDR", "").strip() or None
    # The name of the job's spool folder has its id, which no variable does.
    if size > 1 and not (head or environ.get("_CONDOR_REMOTE_SPOOL_DIR")):
        raise RayrigError(
            "_CONDOR_PROCNO is set but _CONDOR_REMOTE_SPOOL_DIR is not, so we cannot tell this job's nodes from others",
            "On every node, set MASTER_ADDR to the address of node 0, and RAYRIG_SECRET to one value.",
        )
    key = key_from(environ, "_CONDOR_REMOTE_SPOOL_DIR", "_CONDOR_NPROCS", "MASTER_PORT")
    return Placement(provider="htcondor", key=key, rank=rank, size=size, head_hint=head)
