"""What work asks for, what a node has, and whether the one fits the other."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

Resources = Mapping[str, float]
SLACK = 1e-6
IMPLICIT = "node:__internal_implicit"  # every node has one of each resource whose name begins so


class Capacity(NamedTuple):
    """The resources and labels of one node, and how much of it is free."""

    total: Resources
    labels: Mapping[str, str]
    free: Resources | None = None


class Request(NamedTuple):
    """The resources and labels that one task, actor or bundle needs."""

    resources: Resources
    labels: Sequence[tuple[str, bool, Sequence[str]]] = ()  # key, whether it must be among the values, values


def fits(request: Request, node: Capacity) -> bool:
    labelled = all((node.labels.get(key) in values) == wanted for key, wanted, values in request.labels)
    return labelled and covers(node.total, request.resources)


def covers(total: Resources, wanted: Resources) -> bool:
    return coverage(wanted, total) >= 1 - SLACK


def coverage(wanted: Resources, total: Resources) -> float:
    explicit = ((name, amount) for name, amount in wanted.items() if not name.startswith(IMPLICIT))
    return min((total.get(name, 0) / amount for name, amount in explicit), default=1)


def summed(many: Iterable[Resources]) -> dict[str, float]:
    total: dict[str, float] = {}
    for resources in many:
        for name, amount in resources.items():
            total[name] = total.get(name, 0) + amount
    return total
