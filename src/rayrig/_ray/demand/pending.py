"""What waits in Ray's scheduler, and whether any node could ever run it."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from typing import Any

from rayrig._base.model.node import Demand, Pending
from rayrig._base.units import count, format_size, listed
from rayrig._ray.demand import packing
from rayrig._ray.demand.requests import IMPLICIT, SLACK, Capacity, Request, Resources, coverage, covers, fits, summed

_LABEL_NOT_IN = 2
_GROWING = "it needs more nodes, which are being asked for"
_TYPE, _HEAD, _NODE_ID = "accelerator_type:", "node:__internal_head__", "ray.io/node-id"


def read_demand(gcs_client: Any, one_more: Resources, max_nodes: int) -> tuple[Demand, list[Capacity]]:
    """Also returns the nodes that there are and could be. `one_more`: what an added node would have."""
    from ray.core.generated import autoscaler_pb2

    reply = autoscaler_pb2.GetClusterResourceStateReply.FromString(gcs_client.get_cluster_resource_state(10))
    state, status = reply.cluster_resource_state, autoscaler_pb2.NodeStatus
    alive = [node for node in state.node_states if node.status != status.DEAD]
    staying = sorted(
        (node for node in alive if node.status != status.DRAINING),
        key=lambda node: (_HEAD not in node.total_resources, node.status == status.IDLE, node.node_id),
    )
    nodes = [Capacity(it.total_resources, getattr(it, "labels", {}), it.available_resources) for it in staying]
    addable = _addable(nodes, one_more, max_nodes)
    queue = _queue_of(state)
    pending = [judge([request], "", nodes, number, addable) for request, number in queue.singles]
    verdicts = [judge(bundles, strategy, nodes, 1, addable) for bundles, strategy in queue.groups]
    pending += [dataclasses.replace(group, count=number) for group, number in Counter(verdicts).items()]
    possible = [group for group, verdict in zip(queue.groups, verdicts, strict=True) if not verdict.impossible]
    idle = {number: node for number, node in enumerate(staying) if node.status == status.IDLE}
    needed = packing.spoken_for(queue, nodes) if idle else set()
    demand = Demand(
        pending=tuple(sorted(pending, key=lambda it: not it.impossible)[:100]),
        busy=bool(pending) or any(_in_use(node, name) for node in alive for name in ("CPU", "GPU")),
        dead_nodes=tuple(node.node_id.hex() for node in state.node_states if node.status == status.DEAD),
        reserved_gpus={node.node_id.hex(): _in_use(node, "GPU") for node in alive},
        nodes_wanted=packing.nodes_wanted(queue._replace(groups=possible), nodes, addable) if addable else 0,
        busy_nodes=tuple(it.node_id.hex() for at, it in enumerate(staying) if at not in idle or at in needed),
        idle_nodes={it.node_id.hex(): it.idle_duration_ms / 1000 for at, it in idle.items() if at not in needed},
    )
    return demand, [*nodes, *addable]


def judge(
    bundles: Sequence[Request],
    strategy: str,
    nodes: Sequence[Capacity],
    waiting: int = 1,
    addable: Sequence[Capacity] = (),
) -> Pending:
    """One task or actor, or with a strategy, the bundles of a placement group."""
    bundles = [bundle._replace(resources=wanted_of(bundle.resources)) for bundle in bundles]
    whole = Request(summed(bundle.resources for bundle in bundles))
    described = _describe(bundles[0])
    if strategy:
        described = f"a placement group of {count(len(bundles), 'bundle')}, {_describe(whole)} in all"
    parts = [whole] if "STRICT_PACK" in strategy else bundles
    reason, is_impossible = _why_impossible(parts, strategy, nodes), True
    if reason and addable:
        at_the_most = _why_impossible(parts, strategy, [*nodes, *addable])
        reason, is_impossible = f"with --max-nodes, {at_the_most}" if at_the_most else _GROWING, bool(at_the_most)
    return Pending(
        request=described,
        count=waiting,
        reason=reason or _in_use_now(whole, nodes),
        impossible=bool(reason) and is_impossible,
    )


def _addable(nodes: Sequence[Capacity], one_more: Resources, max_nodes: int) -> list[Capacity]:
    """The head is the first of the nodes. Those that only connect a program do not count."""
    room = max_nodes - 1 - sum("CPU" in node.total or "GPU" in node.total for node in nodes[1:])
    if room < 1 or not nodes:
        return []
    types = {name: amount for name, amount in nodes[0].total.items() if name.startswith(_TYPE)}
    return [Capacity({**one_more, **types}, {key: it for key, it in nodes[0].labels.items() if key != _NODE_ID})] * room


def _queue_of(state: Any) -> packing.Queue:
    groups = (group for group in state.pending_gang_resource_requests if group.requests)
    sizes = (it for constraint in state.cluster_resource_constraints for it in constraint.resource_requests)
    return packing.Queue(
        singles=[(_request(it.request), it.count) for it in state.pending_resource_requests],
        groups=[([_request(bundle) for bundle in group.requests], group.details) for group in groups],
        sizes=[(_request(it.request), it.count) for it in sizes],
    )


def _in_use_now(request: Request, nodes: Sequence[Capacity]) -> str:
    free, total = summed(node.free or node.total for node in nodes), summed(node.total for node in nodes)
    short = [name for name, amount in request.resources.items() if free.get(name, 0) < amount - SLACK]
    states = [
        f"{_amount(name, round(free.get(name, 0), 4))} free, of {_amount(name, total.get(name, 0))}" for name in short
    ]
    return ": ".join(filter(None, ["what it needs is in use", "; ".join(states)]))


def _why_impossible(bundles: Sequence[Request], strategy: str, nodes: Sequence[Capacity]) -> str | None:
    if not nodes:
        return None
    for bundle in {repr(bundle): bundle for bundle in bundles}.values():
        if not any(fits(bundle, node) for node in nodes):
            if unknown := _unknown_kind(bundle, nodes):
                return unknown
            largest = max(nodes, key=lambda node: coverage(bundle.resources, node.total))
            has = Request({name: largest.total.get(name, 0) for name in bundle.resources})
            if covers(largest.total, bundle.resources) and bundle.labels:
                return "no node that is large enough has those labels"
            needs = f"one node needs {_describe(bundle)}, and " if strategy else ""
            return f"{needs}the largest node has {_describe(has)}"
    if "STRICT_SPREAD" in strategy and len(bundles) > len(nodes):
        return f"each bundle needs a node of its own, and the cluster has {count(len(nodes), 'node')}"
    wanted, total = summed(bundle.resources for bundle in bundles), summed(node.total for node in nodes)
    if not covers(total, wanted):
        return f"the whole cluster has {_describe(Request({name: total.get(name, 0) for name in wanted}))}"
    if all(bundle == bundles[0] for bundle in bundles) and bundles[0].resources:
        room = sum(int(coverage(bundles[0].resources, node.total) + SLACK) for node in nodes)
        if room < len(bundles):
            return f"the nodes have room for only {count(room, 'such bundle')}"
    return None


def _unknown_kind(request: Request, nodes: Sequence[Capacity]) -> str | None:
    """A type of GPU or the value of a label that no node has, with those that there are."""
    types = {name.removeprefix(_TYPE) for node in nodes for name in node.total if name.startswith(_TYPE)}
    if {name.removeprefix(_TYPE) for name in request.resources if name.startswith(_TYPE)} - types:
        return f"the types here are {listed(sorted(types))}" if types else "no node has a type of accelerator"
    for key, wanted, values in request.labels:
        present = {node.labels[key] for node in nodes if key in node.labels}
        if wanted and present and present.isdisjoint(values):
            return f"no node has those labels; {key} is {listed(sorted(present))} here"
    return None


def wanted_of(resources: Resources) -> Resources:
    """Every node has the implicit ones, and those of a placement group appear once it is placed."""
    kept = (name for name in sorted(resources) if "_group_" not in name and not name.startswith(IMPLICIT))
    return {name: resources[name] for name in kept if resources[name]}


def _request(message: Any) -> Request:
    asked = message.resources_bundle
    resources = {
        **wanted_of(asked),
        **{name: it for name, it in asked.items() if name.startswith(IMPLICIT) and "_group_" not in name},
    }
    # Several selectors are alternatives, and then we cannot be sure that none fits.
    selectors = list(getattr(message, "label_selectors", []))
    constraints = selectors[0].label_constraints if len(selectors) == 1 else ()
    return Request(resources, [(c.label_key, c.operator != _LABEL_NOT_IN, list(c.label_values)) for c in constraints])


def _in_use(node: Any, name: str) -> float:
    return float(round(node.total_resources.get(name, 0) - node.available_resources.get(name, 0), 4))


def _describe(request: Request) -> str:
    parts = [_amount(name, amount) for name, amount in request.resources.items()]
    parts += [f"{key} {'in' if wanted else 'not in'} ({', '.join(values)})" for key, wanted, values in request.labels]
    return ", ".join(parts) or "a place in its placement group"


def _amount(name: str, amount: float) -> str:
    if name in ("CPU", "GPU"):
        return count(amount, name)
    if name.endswith("memory"):
        return f"{format_size(int(amount))} of {name}"
    if name.startswith((_TYPE, "node:")):
        return name if amount else f"no {name}"
    return f"{amount:g} {name}"
