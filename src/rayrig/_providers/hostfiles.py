"""What the schedulers share that run a script on one host and list the others: PBS, LSF, Grid Engine and Flux."""

import json
import shutil
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from msgspec.structs import replace

from rayrig._base.errors import RayrigError
from rayrig._base.host.network import host_name
from rayrig._base.hostlist import same_host
from rayrig._base.model.gpu import CUDA, HIP, ROCR
from rayrig._base.model.placement import Grant, Placement

ENDS_AT = "_RAYRIG_JOB_ENDS_AT"  # from a script that we have submitted
_LARGEST_HOST_FILE = 16 << 20


def placement(
    provider: str, job_id: str, grants: Mapping[str, Grant], environ: Mapping[str, str], **more: Any
) -> Placement:
    """Where the scheduler does not say how many GPUs a host has for the job, it has no more than this one."""
    here = _gpus_in_the_mask(environ)
    grants = {host: replace(it, most_gpus=here) if it.most_gpus is None else it for host, it in grants.items()}
    hosts = tuple(grants)
    if environ.get(ENDS_AT, "").isdecimal():
        more["ends_at"] = float(environ[ENDS_AT])
    return Placement(
        provider=provider,
        key=f"{provider}/{job_id}",
        size=len(hosts),
        hosts=hosts,
        host_grants=grants,
        grant=grants[next((host for host in hosts if same_host(host, host_name())), hosts[0])],
        job_id=job_id,
        **more,
    )


def read_rows(path: str) -> list[list[str]]:
    """The words of each line, of which the first is a host."""
    try:
        with open(path, "rb") as file:
            data = file.read(_LARGEST_HOST_FILE + 1)
    except OSError as error:
        raise RayrigError(f"cannot read the job's host file {path}: {error.strerror}") from None
    if len(data) > _LARGEST_HOST_FILE:
        raise RayrigError(f"the job's host file {path} is larger than 16 MiB")
    text = data.decode(json.detect_encoding(data), errors="replace")
    if rows := [words for line in text.splitlines() if (words := line.partition("#")[0].split())]:
        return rows
    raise RayrigError(f"the job's host file {path} names no host")


def read_slots(path: str) -> Counter[str]:
    """From a file with a line for each."""
    return added_up((words[0], 1) for words in read_rows(path))


def added_up(slots: Iterable[tuple[str, int]]) -> Counter[str]:
    """By host, in its first spelling."""
    spellings: dict[str, str] = {}
    sums: Counter[str] = Counter()
    for host, count in slots:
        sums[spellings.setdefault(host.lower(), host)] += count
    return sums


def has_command(name: str, environ: Mapping[str, str]) -> bool:
    return bool(shutil.which(name, path=environ.get("PATH", "")))


def one_of_many(starter: str) -> RayrigError:
    return RayrigError(
        f"{starter} has started this process, and does not say how many more",
        "Run rayrig once, from the job's script: it starts the other nodes. Or set RANK, WORLD_SIZE and MASTER_ADDR.",
    )


def _gpus_in_the_mask(environ: Mapping[str, str]) -> int | None:
    masks = [environ[name].split(",") for name in (ROCR, HIP, CUDA) if name in environ]
    return min((sum(it.strip() not in ("", "-1", "NoDevFiles") for it in mask) for mask in masks), default=None)
