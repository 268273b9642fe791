"""A task whose worker `_ray/daemons/memory.py` has killed fails with Ray's OutOfMemoryError."""

import contextlib
import functools
import os
from typing import Any

from rayrig._ray.hooks.this_node import NAMESPACE, ThisNode

PREFIX = b"evicted/"
_TASK, _ACTOR = slice(0, 48), slice(16, 48)  # of an object's id, in hex


def note_tasks(node: ThisNode) -> None:
    """In a worker: a file named after its pid says what it is running."""
    import ray._private.utils as utils
    from ray._private.worker import global_worker as worker

    note = os.open(os.path.join(node.workers, str(os.getpid())), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
    stock = utils.set_visible_accelerator_ids

    def as_a_task_begins() -> Any:
        running = worker.current_task_id if worker.actor_id.is_nil() else worker.actor_id
        with contextlib.suppress(OSError):
            os.pwrite(note, running.hex().ljust(_TASK.stop).encode(), 0)
        return stock()

    utils.set_visible_accelerator_ids = as_a_task_begins


def explain_deaths(ray: Any) -> None:
    context, errors = ray._private.serialization.SerializationContext, ray.exceptions
    stock, deaths = context._deserialize_object, (errors.WorkerCrashedError, errors.ActorDiedError)

    @functools.wraps(stock)
    def deserialize(self: Any, data: Any, metadata: Any, reference: Any, *more: Any, **options: Any) -> Any:
        value = stock(self, data, metadata, reference, *more, **options)
        if type(value) in deaths:
            key = PREFIX + reference.hex()[_TASK if type(value) is deaths[0] else _ACTOR].encode()
            with contextlib.suppress(Exception):  # the GCS may be what has gone
                if why := ray.experimental.internal_kv._internal_kv_get(key, namespace=NAMESPACE):
                    return errors.OutOfMemoryError(why.decode())
        return value

    context._deserialize_object = deserialize
