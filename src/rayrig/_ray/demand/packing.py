"""How many more nodes the waiting work could use, and which idle ones it will need."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rayrig._ray.demand.requests import IMPLICIT, SLACK, Capacity, Request, fits, summed


class Queue(NamedTuple):
    """The work that waits: single requests, placement groups, and sizes that were asked for."""

    singles: Sequence[tuple[Request, int]] = ()  # tasks and actors, and how many of each
    groups: Sequence[tuple[Sequence[Request], str]] = ()  # the bundles of placement groups, and their strategy
    sizes: Sequence[tuple[Request, int]] = ()  # what `request_resources` wants the cluster to hold, in use or not


def nodes_wanted(queue: Queue, nodes: Sequence[Capacity], addable: Sequence[Capacity]) -> int:
    for_work = _Bins([*(node._replace(total=node.free or {}) for node in nodes), *addable])
    for bundles, strategy in queue.groups:
        if "STRICT_PACK" in strategy:
            bundles = [Request(summed(it.resources for it in bundles), bundles[0].labels)]
        taken: set[int] = set()
        for bundle in bundles:
            taken |= for_work.place(bundle, 1, apart_from=taken if "STRICT_SPREAD" in strategy else set())
    for_work.place_all(queue.singles)
    for_size = _Bins([*nodes, *addable])
    for_size.place_all(queue.sizes)
    return max(sum(number >= len(nodes) for number in bins.used) for bins in (for_work, for_size))


def spoken_for(queue: Queue, nodes: Sequence[Capacity]) -> set[int]:
    """Their places in `nodes`, which has the busy ones first."""
    for_size = _Bins(nodes)
    for_size.place_all(queue.sizes)
    waiting = [*(it for it, _ in queue.singles), *(it for bundles, _ in queue.groups for it in bundles)]
    shapes = [it for it in {repr(it): it for it in waiting}.values() if it.resources]
    return for_size.used | {number for number, node in enumerate(nodes) if any(fits(it, node) for it in shapes)}


class _Bins:
    """Nodes that are being filled. Each request goes on the first that has room."""

    def __init__(self, nodes: Sequence[Capacity]) -> None:
        self._nodes, self._left = nodes, [dict(node.total) for node in nodes]
        self._full_before: Counter[str] = Counter()  # by request: no earlier node has room for it
        self.used: set[int] = set()

    def place_all(self, requests: Iterable[tuple[Request, int]]) -> None:
        for request, number in sorted(requests, key=lambda it: (-it[0].resources.get("GPU", 0), -len(it[0].resources))):
            self.place(request, number, apart_from=set())

    def place(self, request: Request, number: int, *, apart_from: set[int]) -> set[int]:
        key, taken = repr(request), set()
        for position in range(self._full_before[key], len(self._nodes)) if request.resources else ():
            left = self._left[position]
            has = {name: left.get(name, float(name.startswith(IMPLICIT))) for name in request.resources}
            room = min(math.floor(has[name] / amount + SLACK) for name, amount in request.resources.items())
            if room < 1 or not fits(Request({}, request.labels), self._nodes[position]):
                self._full_before[key] += self._full_before[key] == position
            elif position not in apart_from:
                left.update({name: has[name] - min(room, number) * it for name, it in request.resources.items()})
                taken.add(position)
                if (number := number - room) <= 0:
                    break
        self.used |= taken
        return taken
