"""Comparing the nodes of one cluster with each other. What is good differs from site to site, so there is no norm."""

import statistics
from collections import Counter
from collections.abc import Mapping
from typing import TypeVar

Node = TypeVar("Node")
_FAR_BELOW = 1 / 3  # of its peers' median. A busy neighbour can halve a short measurement


def ports_down(ports: Mapping[Node, Mapping[str, bool]]) -> dict[Node, list[str]]:
    """For each node, the ports that are down there and up on most of the others that have one of that name."""
    having = Counter(name for own in ports.values() for name in own)
    up = Counter(name for own in ports.values() for name, is_up in own.items() if is_up)
    usual = {name for name in up if 2 * up[name] > having[name] - 1}
    down = {node: sorted(name for name in usual if own.get(name) is False) for node, own in ports.items()}
    return {node: names for node, names in down.items() if names}


def far_below(speeds: Mapping[Node, float]) -> dict[Node, float]:
    """The nodes that are far slower than their peers, each with its speed as a part of theirs."""
    usual = statistics.median_high(speeds.values()) if speeds else 0
    return {node: speed / usual for node, speed in speeds.items() if speed < usual * _FAR_BELOW}
