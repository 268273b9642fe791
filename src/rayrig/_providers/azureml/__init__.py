"""Inside an Azure ML job, under its PyTorch or MPI distribution or none; and on a compute instance."""

import json
import re
import socket
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from rayrig._base.model.placement import Placement
from rayrig._providers import ranks
from rayrig._providers.variables import optional_number, required

INSTANCE_FILE = Path("/mnt/azmnt/.nbvm")
_LARGEST_FILE = 1 << 16
_IPV4 = re.compile(r"[0-9]+(\.[0-9]+){3}")


def detect(environ: Mapping[str, str]) -> Placement | None:
    run_id = environ.get("AZUREML_RUN_ID", "").strip()
    if not run_id:
        return None
    # NODE_RANK alone would give all of a node's MPI processes one rank.
    placement = (None if "RANK" in environ else _mpi(environ)) or ranks.torchrun(environ) or _alone(environ)
    return replace(
        placement,
        provider="azureml",
        key=f"azureml/{run_id}",
        job_id=run_id,
        has_own_hosts=True,
        lasting_folder="outputs",
    )


def has_tracking(environ: Mapping[str, str]) -> bool:
    return {"MLFLOW_TRACKING_URI", "MLFLOW_TRACKING_TOKEN"} <= environ.keys()


def running_ray(environ: Mapping[str, str]) -> str | None:
    """The address of a cluster that the service has started for this job."""
    if not environ.get("AZUREML_RUN_ID", "").strip():
        return None
    if named := environ.get("RAY_ADDRESS", "").strip():
        return None if named == "local" else named
    # The service may set no variable, but `ray start` always leaves this note, even once it has gone.
    address = _text_of(Path(environ.get("RAY_TMPDIR") or environ.get("TMPDIR") or "/tmp", "ray/ray_current_cluster"))
    host, _, port = address.strip().rpartition(":")
    try:
        socket.create_connection((host, int(port)), timeout=3).close()
    except (OSError, ValueError, OverflowError):
        return None
    return address.strip()


def published_url(environ: Mapping[str, str], port: int) -> str | None:
    """Where a compute instance's proxy shows one of its ports."""
    lines = _text_of(INSTANCE_FILE).splitlines() if environ.get("CI_NAME") else []
    about = {name.strip().lower(): value.strip() for name, _, value in (line.partition("=") for line in lines)}
    instance, suffix = about.get("instance") or environ.get("CI_NAME"), about.get("domainsuffix")
    return f"https://{instance}-{port}.{suffix}" if suffix else None


def _mpi(environ: Mapping[str, str]) -> Placement | None:
    placement = ranks.open_mpi(environ)
    if placement is None or placement.size == 1:
        return placement
    named = [environ.get(name, "") for name in ("AZ_BATCHAI_MPI_MASTER_NODE", "AZ_BATCH_MASTER_NODE")]
    hosts = [host for text in named if (host := text.partition(":")[0].strip())]
    # An address beats a name, which a container may not be able to look up.
    head = next(filter(_IPV4.fullmatch, hosts), hosts[0] if hosts else None)
    return replace(placement, head_hint=head or required(environ, "AZ_BATCHAI_MPI_MASTER_NODE", "OMPI_COMM_WORLD_RANK"))


def _alone(environ: Mapping[str, str]) -> Placement:
    if (optional_number(environ, "WORLD_SIZE") or 1) > 1:
        required(environ, "RANK", "WORLD_SIZE")
    notice = "this Azure ML job has no MPI or PyTorch distribution, so the cluster is this one node"
    return Placement(rank=0, notices=(notice,))


def _text_of(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(_LARGEST_FILE)
    except OSError:
        return ""
    return data.decode(json.detect_encoding(data), errors="replace")
