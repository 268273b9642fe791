"""How big a Ray node is: flags win over a scheduler's grant, and that over the host's own limits."""

from typing import NamedTuple

from rayrig._host.limits import Limits
from rayrig._model.gpu import Gpu
from rayrig._model.node import NodeSize
from rayrig._model.placement import Placement
from rayrig._settings import Settings
from rayrig._units import GIB, MIB, format_size

SMALLEST_STORE = 80 * MIB
_LARGEST_STORE = 200 * GIB
STORE_ON_DISK = 2 * GIB
_RAYS_OWN_MEMORY = GIB
_THREADS_PER_WORKER = 25


class Sized(NamedTuple):
    size: NodeSize
    warnings: list[str]


def size_node(settings: Settings, placement: Placement, limits: Limits, gpus: tuple[Gpu, ...], of: int) -> Sized:
    """For one of `of` nodes on this host."""
    grant, warnings = placement.grant, []
    cpus = max(1, (grant.cpus or limits.cpus) // of) if settings.cpus is None else settings.cpus
    memory = settings.memory or min(grant.memory or limits.memory, limits.memory) // of
    store = wanted = settings.object_store or max(SMALLEST_STORE, min(int(memory * 0.3), _LARGEST_STORE))
    room = wanted if limits.shared_memory is None else int(limits.shared_memory * 0.95) // of
    if room < wanted and not settings.object_store:
        store = room if room >= 4 * SMALLEST_STORE else min(wanted, STORE_ON_DISK)
    if room < store or room < wanted / 2:
        effect = (
            "is on disk, which is slow" if room < store else f"gets {format_size(store)}, not {format_size(wanted)}"
        )
        remedy = "set the job's shm_size" if placement.provider == "azureml" else "in a container, raise --shm-size"
        free = format_size(limits.shared_memory or 0)
        warnings.append(f"/dev/shm has only {free} free, so the object store {effect}; {remedy}")
    if memory < _RAYS_OWN_MEMORY:
        warnings.append(f"{format_size(memory)} of memory is less than Ray itself needs; ask for more (--memory)")
    if limits.threads and limits.threads < cpus * of * _THREADS_PER_WORKER:
        warnings.append(
            f"the limit of {limits.threads} threads leaves room for about {limits.threads // _THREADS_PER_WORKER} "
            f"workers at once, on {cpus * of} CPUs; raise `ulimit -u` or pids.max, or give tasks more CPUs each"
        )
    return Sized(NodeSize(cpus=cpus, memory=max(memory, store), object_store=store, gpus=gpus), warnings)
