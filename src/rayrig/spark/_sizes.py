"""How many executors of what size. RayDP would wait for ever for ones that do not fit."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rayrig._base.errors import RayrigError
from rayrig._base.units import MIB, count, format_size, parse_size

_STRATEGIES = ("PACK", "SPREAD", "STRICT_PACK", "STRICT_SPREAD")
_LEAST_MEMORY = 512 * MIB  # Spark refuses under 450


class Size(NamedTuple):
    executors: int
    cores: int
    mebibytes: int
    strategy: str


def choose(
    nodes: Sequence[Mapping[str, float]],
    executors: int | None = None,
    cores: int | None = None,
    memory: str | int | None = None,
    strategy: str | None = None,
) -> Size:
    """`nodes` are each node's Ray resources. What is None is taken from the smallest that has CPUs."""
    for name, value in (("num_executors", executors), ("executor_cores", cores)):
        if value is not None and (not isinstance(value, int) or value < 1):
            raise RayrigError(f"{name} must be a whole number from 1, not {value!r}")
    if (strategy := str(strategy or "SPREAD").upper()) not in _STRATEGIES:
        raise RayrigError(f"placement_group_strategy must be one of {', '.join(_STRATEGIES)}, not {strategy!r}")
    sizes = [(int(node["CPU"]), int(node.get("memory", 0))) for node in nodes if node.get("CPU", 0) >= 1]
    if not sizes:
        raise RayrigError("this cluster has no CPUs for Spark")
    node_cpus, node_memory = map(min, zip(*sizes, strict=True))
    for_spark = max(1, node_cpus * 3 // 4)
    if executors is None:
        per_node = max(1, for_spark // (cores or for_spark))
        executors = per_node * (1 if strategy == "STRICT_PACK" else len(sizes))
        if strategy == "STRICT_SPREAD":
            executors = len(sizes)
        if executors > 1 and executors * (cores or for_spark) >= sum(cpus for cpus, _ in sizes):
            executors -= 1  # with every CPU taken, no Dataset could be read
    per_node = executors if strategy == "STRICT_PACK" else -(-executors // len(sizes))
    cores = cores or max(1, for_spark // per_node)
    each = max(_LEAST_MEMORY, node_memory // 2 // per_node) if memory is None else _bytes(memory)

    room = [min(cpus // cores, size // each) for cpus, size in sizes]
    fitting = {"STRICT_PACK": max(room), "STRICT_SPREAD": sum(map(bool, room))}.get(strategy, sum(room))
    if fitting < executors:
        raise RayrigError(
            f"this cluster has room for {count(fitting, 'executor')} with {count(cores, 'core')} and "
            f"{format_size(each)}, not {executors}",
            f"It has {count(len(sizes), 'node')}, from {count(node_cpus, 'CPU')} and {format_size(node_memory)} each.",
        )
    return Size(executors, cores, each // MIB, strategy)


def _bytes(memory: str | int) -> int:
    try:
        size = parse_size(str(memory))
    except ValueError as error:
        raise RayrigError(f"executor_memory is {memory!r}: {error}") from None
    if size < 450 * MIB:
        raise RayrigError(f"executor_memory is {memory!r}, and Spark needs at least 450M")
    return size
