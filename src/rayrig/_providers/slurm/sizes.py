"""What to ask Slurm for. GPUs bring their share of a node, where neither the user nor the site has a word to say."""

import math
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from rayrig._base.errors import USAGE_STATUS, RayrigError
from rayrig._base.hostlist import expand_hosts
from rayrig._base.log import passed_over
from rayrig._base.say import warn
from rayrig._base.settings import Settings
from rayrig._base.units import MIB, listed
from rayrig._providers.slurm import parse_fields

Request = dict[str, str | int | None]  # sbatch's options; an empty text is a switch
_NAMES_GPUS = re.compile(r"--gres[= ](\S*,)?(gres[:/])?gpu|--gpus(-per-\w+)?[= ]|(^| )-G")
_GPUS_OF_A_NODE = re.compile(
    r"(?:--gres[= ](?:\S*,)?(?:gres[:/])?gpu:|--gpus-per-node[= ])(?:([^:,\s]+):)?([0-9]{1,6})(?![^,\s])"
)
_NAMES_CPUS = re.compile(r"--(cpus-per-|mincpus|exclusive|ntasks)|(^| )-[cn]")
_NAMES_MEMORY = re.compile(r"--mem(-per-\w+)?[= ]")
_FIELDS = "--format=%P|%G|%c|%m|%N"
_MOST_KINDS = 32


class Kind(NamedTuple):
    """One kind of node, with what a job can have of it."""

    partition: str
    gpus: dict[str, int]  # by type
    cores: int
    threads: int  # of each
    megabytes: int


class Site(NamedTuple):
    """The kinds of node that a job may get, and the site's rules for handing them out."""

    kinds: tuple[Kind, ...] = ()  # those with GPUs, where the job may go
    rules: str = ""  # its settings and those of the partitions, as scontrol prints them
    hands_out_gpus: bool = True
    is_hidden: bool = False  # Slurm shows us no node, as under PrivateData


def request(settings: Settings, own_options: str, site: Site) -> Request:
    """`own_options` are the user's for sbatch."""
    gpus, gpu_type = gpus_wanted(settings, own_options)
    asked: Request = {
        "cpus-per-task": settings.cpus or None,
        "mem": settings.memory and f"{math.ceil(settings.memory / MIB)}M",
    }
    if not gpus:
        return asked
    if not site.hands_out_gpus:  # so nothing else would keep other jobs off them
        return asked | ({} if settings.cpus or _NAMES_CPUS.search(own_options) else {"exclusive": ""})
    if not _NAMES_GPUS.search(own_options):
        asked["gpus-per-node"] = f"{gpu_type}:{gpus}" if gpu_type else gpus
    if site.is_hidden and not (settings.cpus or _NAMES_CPUS.search(own_options)):
        warn(
            "Slurm does not show its nodes, so the GPUs' share of a node's CPUs and memory is unknown, and the job "
            "gets the site's defaults. --cpus and --memory ask for more."
        )
    if not (kinds := _fitting(site.kinds, gpus, gpu_type)):
        return asked
    cores = min(max(1, kind.cores * gpus // sum(kind.gpus.values())) for kind in kinds)
    cores = min([cores, *_limits(site.rules, "MaxCPUsPerNode")])
    if not (settings.cpus or _NAMES_CPUS.search(own_options) or "DefCpuPerGPU" in site.rules):
        asked["cpus-per-task"] = cores
        if any(kind.threads > 1 for kind in kinds) and not re.search("--hint|--threads-per", own_options):
            asked["threads-per-core"] = 1  # sites differ in whether a CPU is a core or a thread
    if not (settings.memory or _NAMES_MEMORY.search(own_options) or "DefMemPerGPU" in site.rules):
        share = min(kind.megabytes * gpus // sum(kind.gpus.values()) for kind in kinds)
        by_cpu = (most * (settings.cpus or cores) for most in _limits(site.rules, "MaxMemPerCPU"))
        megabytes = min([share, *_limits(site.rules, "MaxMemPerNode"), *by_cpu])
        asked["mem"] = f"{megabytes}M" if megabytes > 1 else None  # 1 is that of a site that counts no memory
    return asked


def gpus_wanted(settings: Settings, own_options: str) -> tuple[int, str | None]:
    """Of each node, and their type."""
    if found := _GPUS_OF_A_NODE.findall(own_options):
        return int(found[-1][1]), found[-1][0] or None
    return 0 if settings.rehearse else settings.gpus or 0, settings.gpu_type


def survey(ask: Callable[..., str], partitions: Sequence[str], hosts: Sequence[str]) -> Site:
    """Without partitions, of the default one. What Slurm will not say is left to its defaults."""
    with passed_over(RayrigError, ValueError, KeyError):
        nodes = [f"--nodes={','.join(hosts)}"] if hosts else []
        rows = [row.split("|") for row in ask("sinfo", "--noheader", "--exact", "--all", *nodes, _FIELDS).splitlines()]
        with_gpus = [row for row in rows if parse_gpu_types(row[1])]
        if not with_gpus:
            return Site(hands_out_gpus=not rows, is_hidden=not rows)
        ours = [row for row in with_gpus if (row[0].rstrip("*") in partitions if partitions else row[0].endswith("*"))]
        kinds = tuple(
            kind_of(partition.rstrip("*"), parse_fields(ask("scontrol", "show", "node", expand_hosts(names)[0])))
            for partition, *_, names in ours[:_MOST_KINDS]
        )
        rules = [ask("scontrol", "show", "partition", name) for name in {kind.partition for kind in kinds}]
        return Site(kinds, "\n".join([*rules, ask("scontrol", "show", "config")]))
    return Site(is_hidden=True)


def kind_of(partition: str, node: dict[str, str]) -> Kind:
    threads = int(node.get("ThreadsPerCore", 1))
    cpus, cores = int(node.get("CPUEfctv", node["CPUTot"])), int(node["Sockets"]) * int(node["CoresPerSocket"])
    threads = threads if int(node["CPUTot"]) > cores else 1  # otherwise Slurm counts its cores as the CPUs
    megabytes = int(node["RealMemory"]) - int(node.get("MemSpecLimit", 0))
    return Kind(partition, parse_gpu_types(node["Gres"]), cpus // threads, threads, megabytes)


def parse_gpu_types(gres: str) -> dict[str, int]:
    found = re.findall(r"(?:^|,)gpu(?::([^:,(]+))?:([0-9]{1,6})(?=[,(]|$)", gres)
    return {name: int(number) for name, number in found if int(number)}


def _fitting(kinds: Sequence[Kind], gpus: int, gpu_type: str | None) -> list[Kind]:
    if gpu_type and kinds and not any(gpu_type in kind.gpus for kind in kinds):
        names = sorted({name for kind in kinds for name in kind.gpus if name})
        remedy = f"It has: {listed(names)}." if names else "Its GPUs have no type; leave out --gpu-type."
        raise RayrigError(f"the partition has no GPUs of the type {gpu_type}", remedy, status=USAGE_STATUS)
    return [it for it in kinds if gpus <= (it.gpus.get(gpu_type, 0) if gpu_type else sum(it.gpus.values()))]


def _limits(rules: str, name: str) -> list[int]:
    return [number for text in re.findall(rf"\b{name} *= *([0-9]+)", rules) if (number := int(text))]
