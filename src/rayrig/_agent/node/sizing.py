"""How big a Ray node is: flags win over `ray.init`, that over a scheduler's grant, and that over the host's limits."""

from collections.abc import Mapping
from typing import NamedTuple

from rayrig._base.errors import USAGE_STATUS, RayrigError
from rayrig._base.host.limits import Limits, inner_memory_cgroup
from rayrig._base.model.gpu import Gpu
from rayrig._base.model.node import MemoryLimit
from rayrig._base.model.placement import Grant, Placement
from rayrig._base.model.ray_config import NodeSize, RayConfig
from rayrig._base.settings import Settings
from rayrig._base.units import GIB, MIB, format_size

SMALLEST_STORE = 80 * MIB
_LARGEST_STORE = 200 * GIB
STORE_ON_DISK = 2 * GIB
_RAYS_OWN_MEMORY = GIB
_THREADS_PER_WORKER = 25


class Sized(NamedTuple):
    """A node's size, and the warnings that go with it."""

    size: NodeSize
    warnings: list[str]


def size_node(
    settings: Settings,
    placement: Placement,
    limits: Limits,
    gpus: tuple[Gpu, ...],
    of: int,
    asked: Mapping[str, int] = {},
    environ: Mapping[str, str] = {},
) -> Sized:
    """For one of `of` nodes on this host. `asked` has the sizes from `ray.init` that no flag has overruled."""
    grant, warnings = placement.grant, []
    cpus = max(1, (grant.cpus or limits.cpus) // of) if settings.cpus is None else settings.cpus
    cpus = asked.get("num_cpus", cpus)
    memory = settings.memory or min(grant.memory or limits.memory, limits.memory) // of
    part = _number(environ, "RAY_DEFAULT_OBJECT_STORE_MEMORY_PROPORTION", 0.3)
    largest = _number(environ, "RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES", _LARGEST_STORE)
    named = settings.object_store or asked.get("object_store_memory")
    store = wanted = named or max(SMALLEST_STORE, int(min(memory * part, largest)))
    room = wanted if limits.shared_memory is None else int(limits.shared_memory * 0.95) // of
    if room < wanted and not named:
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
    memory = asked["_memory"] + store if "_memory" in asked else memory
    return Sized(NodeSize(cpus=cpus, memory=max(memory, store), object_store=store, gpus=gpus), warnings)


def unseen_memory_limit(grant: Grant, limits: Limits, environ: Mapping[str, str]) -> MemoryLimit | None:
    """The limit that we guard in the place of Ray's monitor, which knows only the machine's and a container's."""
    if environ.get("RAY_memory_monitor_refresh_ms") == "0":
        return None
    if grant.memory and grant.memory_counted_as:
        return MemoryLimit(size=grant.memory, counted_as=grant.memory_counted_as)
    if cgroup := inner_memory_cgroup():
        return MemoryLimit(size=cgroup[1], counted_as=str(cgroup[0]))
    if grant.memory and grant.memory < 0.9 * limits.memory:  # the rest of the host is other jobs'
        return MemoryLimit(size=grant.memory, counted_as="pss", is_enforced=False)
    return None


def temp_parent(config: RayConfig, inherited: Mapping[str, str]) -> str | None:
    """Where a program's own variables would have had Ray put its files."""
    return config.environ.get("RAY_TMPDIR") or (None if "RAY_TMPDIR" in inherited else config.environ.get("TMPDIR"))


def _number(environ: Mapping[str, str], name: str, default: float) -> float:
    try:
        return float(environ.get(name, default))
    except ValueError:
        raise RayrigError(f"{name} is {environ[name][:40]!r}, where a number belongs", status=USAGE_STATUS) from None
