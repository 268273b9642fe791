"""Ray Train hears that the job is about to end, without a drain: a drained node would refuse the tasks that save."""

from typing import Any

from rayrig._ray.hooks.this_node import NAMESPACE

DEADLINE, HEARD = b"notice/deadline", b"notice/heard"  # in the GCS


def tell_train(preemption: Any) -> None:
    stock = preemption._get_draining_nodes

    def draining_nodes() -> dict[str, int]:
        import ray

        store = ray.experimental.internal_kv
        if not (milliseconds := store._internal_kv_get(DEADLINE, namespace=NAMESPACE)):
            return dict(stock())
        store._internal_kv_put(HEARD, b"", namespace=NAMESPACE)
        return {node["NodeID"]: int(milliseconds) for node in ray.nodes()} | dict(stock())

    preemption._get_draining_nodes = draining_nodes
