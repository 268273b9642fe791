"""Under Flux: a task of `flux run`, or the script or shell of an instance, as from `flux batch` and `flux alloc`."""

import os
from collections.abc import Mapping

import msgspec

from rayrig._base.errors import RayrigError
from rayrig._base.host import commands
from rayrig._base.hostlist import expand_hosts
from rayrig._base.model.gpu import CUDA, HIP, ROCR
from rayrig._base.model.placement import Grant, Placement, RemoteStart
from rayrig._providers import hostfiles
from rayrig._providers.variables import rank_and_size, required

_JOB_IDENTITY = ("FLUX_JOB_ID_PATH", "FLUX_ENCLOSING_ID", "FLUX_JOB_ID")  # an id is unique only in its instance


class _Alike(msgspec.Struct):
    """Some hosts that have the same resources, in Flux's JSON."""

    rank: str
    children: dict[str, str]


class _Execution(msgspec.Struct):
    """The hosts and the end of a Flux instance, in its JSON."""

    R_lite: list[_Alike]
    nodelist: list[str]  # in the order of their ranks
    expiration: float = 0


class _Resources(msgspec.Struct):
    """The part of Flux's resource set that we read."""

    execution: _Execution


def in_job(environ: Mapping[str, str]) -> bool:
    return "FLUX_TASK_RANK" in environ or ("FLUX_URI" in environ and "FLUX_JOB_ID" not in environ)


def detect(environ: Mapping[str, str]) -> Placement | None:
    if "FLUX_TASK_RANK" in environ:  # its cores and its mask say what it has
        rank, size = rank_and_size(environ, "FLUX_TASK_RANK", "FLUX_JOB_SIZE")
        key = "/".join(["flux", *(environ.get(name, "") for name in _JOB_IDENTITY)])
        job_id = required(environ, "FLUX_JOB_ID", "FLUX_TASK_RANK")
        return Placement(provider="flux", key=key, rank=rank, size=size, job_id=job_id)
    if "FLUX_ENCLOSING_ID" not in environ and _ask(environ, "getattr", "security.owner") != str(os.getuid()):
        return None  # the whole site's instance, seen from a login node
    if _ask(environ, "getattr", "rank") != "0":
        raise hostfiles.one_of_many("flux exec")
    hosts, ends_at = parse_resources(_ask(environ, "resource", "R"))
    knows_gpus = any(gpus for _, _, gpus in hosts.values())
    return hostfiles.placement(
        "flux",
        environ.get("FLUX_ENCLOSING_ID", "instance"),
        {
            host: Grant(cpus=cores, most_gpus=len(gpus) if knows_gpus else None)
            for host, (_, cores, gpus) in hosts.items()
        },
        environ,
        remote_starts={host: _start(rank, gpus if knows_gpus else None) for host, (rank, _, gpus) in hosts.items()},
        ends_at=ends_at,
    )


def parse_resources(text: str) -> tuple[dict[str, tuple[int, int, list[str]]], float | None]:
    """From a resource set: each host's broker, number of cores and GPUs, and the end of its time."""
    try:
        found = msgspec.json.decode(text.encode(errors="replace"), type=_Resources).execution
        by_rank = {int(rank): it.children for it in found.R_lite for rank in _ids(it.rank)}
        brokers = list(zip(expand_hosts(",".join(found.nodelist)), sorted(by_rank), strict=True))
    except (msgspec.DecodeError, ValueError) as error:
        raise RayrigError(f"cannot read what `flux resource R` says ({error})") from None
    hosts: dict[str, tuple[int, int, list[str]]] = {}
    for host, rank in brokers:  # an instance for tests has several on a host, which all claim the whole of it
        hosts.setdefault(host, (rank, len(_ids(by_rank[rank].get("core"))), _ids(by_rank[rank].get("gpu"))))
    if not hosts:
        raise RayrigError("`flux resource R` names no host")
    return hosts, found.expiration or None


def _start(rank: int, gpus: list[str] | None) -> RemoteStart:
    """`flux exec` takes our variables along, and so our masks."""
    mask = () if gpus is None else ("env", "-u", ROCR, "-u", HIP, f"{CUDA}={','.join(gpus) or -1}")
    return RemoteStart(("flux", "exec", f"--rank={rank}", *mask), "words", keeps_environ=True)


def _ids(text: str | None) -> list[str]:
    return expand_hosts(f"[{text.strip('[]')}]") if text else []


def _ask(environ: Mapping[str, str], *words: str) -> str:
    try:
        return commands.run(["flux", *words], environ=environ)
    except RayrigError as error:
        raise RayrigError(
            f"FLUX_URI is set, and we cannot tell which nodes belong to this Flux job: {error.message}",
            "Start one rayrig on each node with `flux run`, or unset FLUX_URI to run on this machine alone.",
        ) from None
