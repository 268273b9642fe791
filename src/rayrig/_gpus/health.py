"""What makes GPUs unfit for a job. The doctor reports it, and the preflight before each attempt acts on it."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from rayrig._base.host import lineage
from rayrig._base.model.gpu import Gpu
from rayrig._base.units import GIB, format_size, listed
from rayrig._gpus import meters

# An idle MI300X has about 300 MiB in use, and a desktop takes somewhat more.
_OCCUPIED = GIB


class Fault(NamedTuple):
    gpus: list[Gpu]
    details: list[str]  # for each


def uncorrectable_errors(gpus: Sequence[Gpu], root: Path) -> Fault | None:
    errors = {gpu: number for gpu in gpus if (number := meters.uncorrectable_errors(gpu, root))}
    return Fault(list(errors), [f"{number} on {named(gpu)}" for gpu, number in errors.items()]) if errors else None


def occupied_memory(gpus: Sequence[Gpu], root: Path) -> Fault | None:
    used = {gpu: meters.meter_of(gpu, root)().memory_used or 0 for gpu in gpus if not gpu.integrated}
    if not (occupied := [gpu for gpu in used if used[gpu] >= _OCCUPIED]):
        return None
    tenants = meters.tenants_of(occupied, root)

    def described(gpu: Gpu) -> str:
        pids = [f"pid {pid} ({it.name})" if (it := lineage.living(pid)) else f"pid {pid}" for pid in tenants[gpu.key]]
        return f"{format_size(used[gpu])} on {named(gpu)}" + (f" by {listed(pids, 2)}" if pids else "")

    return Fault(occupied, list(map(described, occupied)))


def named(gpu: Gpu) -> str:
    return f"GPU {gpu.index} ({gpu.pci})"
