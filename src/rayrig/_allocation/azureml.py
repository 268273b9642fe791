"""Inside an Azure ML job, under its PyTorch or MPI distribution or none."""

from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from rayrig._allocation import ranks
from rayrig._allocation.variables import required
from rayrig._model.placement import Placement


def detect(environ: Mapping[str, str]) -> Placement | None:
    run_id = environ.get("AZUREML_RUN_ID")
    if not run_id:
        return None
    placement = ranks.torchrun(environ) or _mpi(environ)
    if placement is None:
        notice = "this Azure ML job has no MPI or PyTorch distribution, so the cluster is this one node"
        placement = Placement(rank=0, notices=(notice,))
    return replace(placement, provider="azureml", key=f"azureml/{run_id}", job_id=run_id)


def running_ray(environ: Mapping[str, str]) -> str | None:
    """The address of a cluster that the service has started for this job."""
    return environ.get("RAY_ADDRESS") if environ.get("AZUREML_RUN_ID") else None


def published_url(environ: Mapping[str, str], port: int) -> str | None:
    """Where a compute instance's proxy shows one of its ports."""
    try:
        lines = Path("/mnt/azmnt/.nbvm").read_text().splitlines() if environ.get("CI_NAME") else []
    except OSError:
        return None
    about = dict(line.strip().split("=", 1) for line in lines if "=" in line)
    return (
        f"https://{about['instance']}-{port}.{about['domainsuffix']}"
        if {"instance", "domainsuffix"} <= {*about}
        else None
    )


def _mpi(environ: Mapping[str, str]) -> Placement | None:
    placement = ranks.open_mpi(environ)
    if placement is None or placement.size == 1:
        return placement
    head = environ.get("AZ_BATCH_MASTER_NODE", "").rpartition(":")[0]
    if "AZ_BATCHAI_MPI_MASTER_NODE" in environ or not head:
        head = required(environ, "AZ_BATCHAI_MPI_MASTER_NODE", "OMPI_COMM_WORLD_RANK")
    return replace(placement, head_hint=head)
