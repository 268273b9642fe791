"""Where a cluster's Python processes are at one moment, and the view in which the odd one stands out."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec import Struct

from rayrig._base.model.frames import Frame
from rayrig._base.model.status import GpuUse, NodeStatus
from rayrig._base.text import printable
from rayrig._base.units import count, listed

_MOST_GROUPS, _MOST_NAMED = 20, 8


class Stack(Struct, frozen=True, kw_only=True):
    """The Python stacks of one process's threads."""

    host: str = ""
    pid: int
    name: str  # a worker's task or actor, or a command line
    is_worker: bool
    rank: int | None = None
    threads: tuple[tuple[Frame, ...], ...] = ()  # those in the user's code or its libraries, each outermost call first
    problem: str | None = None  # why there are none


def grouped(stacks: Sequence[Stack], nodes: Sequence[NodeStatus], silent: Sequence[str] = ()) -> str:
    """Drivers come first, and then the smallest group. Workers that are in none of the user's code come last."""
    groups: dict[object, list[Stack]] = defaultdict(list)
    for stack in stacks:
        groups[stack.is_worker, stack.threads, stack.problem].append(stack)
    ordered = sorted(groups.values(), key=lambda it: (it[0].is_worker, not (it[0].threads or it[0].problem), len(it)))
    held: dict[tuple[str, int], list[GpuUse]] = defaultdict(list)
    for node in nodes:
        for gpu in node.gpus:
            for holder in gpu.holders:
                held[node.host, holder.pid].append(gpu)
    lines = [f"no answer from {listed(silent)}"] if silent else []
    lines += [line for group in ordered[:_MOST_GROUPS] for line in _lines_of(group, held)]
    if left := ordered[_MOST_GROUPS:]:
        lines.append(f"and {sum(map(len, left))} more in {count(len(left), 'place')}; --json has all")
    return "\n".join(map(printable, lines)) or "no Python process is at work"


def _lines_of(group: list[Stack], held: dict[tuple[str, int], list[GpuUse]]) -> Iterator[str]:
    first = group[0]
    who = count(len(group), "worker" if first.is_worker else "program")
    yield f"{who}, {first.problem or ('here' if first.threads else 'waiting in Ray')}:"
    for stack in sorted(group, key=lambda it: (it.host, it.pid) not in held)[:_MOST_NAMED]:
        gpus = (f"GPU {gpu.index} {_use(gpu)}" for gpu in held.get((stack.host, stack.pid), ()))
        rank = [] if stack.rank is None else [f"rank {stack.rank}"]
        yield ", ".join([f"  {stack.host} pid {stack.pid} {stack.name}", *rank, *gpus])
    if group[_MOST_NAMED:]:
        yield f"  and {len(group) - _MOST_NAMED} more"
    for number, thread in enumerate(first.threads):
        yield from ["    and in another thread:"] if number else []
        yield from (f'    File "{frame.file}", line {frame.line}, in {frame.function}' for frame in thread)


def _use(gpu: GpuUse) -> str:
    return "(use unknown)" if gpu.busy_percent is None else f"({gpu.busy_percent}% busy)"
