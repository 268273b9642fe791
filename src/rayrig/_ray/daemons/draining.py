"""Taking nodes out of Ray's hands."""

import time
import traceback
from typing import Any

from rayrig._base.model.node import Drain, Drained

_ALL_SECONDS = 60  # well before the head stops waiting, after which a node's end would be a loss


def drain(gcs_client: Any, order: Drain) -> Drained:
    give_up_at, refusals = time.monotonic() + _ALL_SECONDS, dict.fromkeys(order.node_ids, "Ray has not answered")
    try:
        nodes = {it.node_id.hex(): it for it in gcs_client.get_all_node_info(timeout=10).values()}
        for together in [order.node_ids] if order.as_one else [(it,) for it in order.node_ids]:
            needs = (_unseen_need(nodes[it]) for it in together if not order.ends_at and time.monotonic() < give_up_at)
            refusal = next(filter(None, needs), None)
            for node_id in together if time.monotonic() < give_up_at else ():
                refusals[node_id] = refusal = refusal or _ask_to_drain(gcs_client, node_id, order.ends_at)
    except Exception:
        traceback.print_exc()
    return Drained(order.node_ids, {node_id: why for node_id, why in refusals.items() if why})


def _ask_to_drain(gcs_client: Any, node_id: str, ends_at: float | None) -> str:
    """Returns why Ray refuses."""
    from ray.core.generated import autoscaler_pb2

    if ends_at:
        reason, why = autoscaler_pb2.DRAIN_NODE_REASON_PREEMPTION, "its job is about to end"
    else:
        reason, why = autoscaler_pb2.DRAIN_NODE_REASON_IDLE_TERMINATION, "it is given back"
    is_accepted, _ = gcs_client.drain_node(node_id, reason, why, int(1000 * (ends_at or 0)))
    return "" if is_accepted else "it has a task, an actor, a placement group or the only copy of an object"


def _unseen_need(node: Any) -> str | None:
    """Ray calls such a node idle. But objects and actors end with the worker that made them, wherever they are."""
    from ray._private.internal_api import node_stats
    from ray.core.generated.common_pb2 import DRIVER

    workers = node_stats(node.node_manager_address, node.node_manager_port, False).core_workers_stats
    if any(it.worker_type == DRIVER for it in workers):
        return "a program is connected through it"
    if any(it.num_owned_objects or it.num_owned_actors or it.num_pending_tasks for it in workers):
        return "a task that ran there has made objects, actors or tasks that are still in use"
    return None
