"""In each worker: show a task exactly the GPUs that Ray assigned, and never reuse a worker on others."""

import contextlib
import functools
import json
import os
from collections.abc import Callable
from typing import Any

from rayrig._adapter.hooks import binding, masking
from rayrig._adapter.hooks.this_node import CUDA, ThisNode

_GPU_RUNTIMES = (b"/libamdhip64", b"/libhsa-runtime64", b"/libcuda.so")


def isolate(node: ThisNode) -> None:
    import ray._private.utils as utils
    from ray._private.accelerators import NvidiaGPUAcceleratorManager
    from ray._private.function_manager import FunctionActorManager
    from ray._private.worker import Worker, global_worker

    # Look everything up before changing anything, so that a misfit leaves Ray as it was.
    stock_ids = Worker.get_accelerator_ids_for_accelerator_resource
    stock_set_ids = utils.set_visible_accelerator_ids
    stock_execution_info = FunctionActorManager.get_execution_info
    lease = _Lease(node, global_worker)

    def get_ids(worker: Any, resource_name: str, resource_regex: str) -> Any:
        return lease.ids() if resource_name == "GPU" else stock_ids(worker, resource_name, resource_regex)

    def set_ids() -> Any:
        to_restore = stock_set_ids()  # other kinds of accelerator
        lease.begin()
        return to_restore and {name: value for name, value in to_restore.items() if name != CUDA}

    def get_execution_info(manager: Any, job_id: Any, descriptor: Any) -> Any:
        info = stock_execution_info(manager, job_id, descriptor)
        if not global_worker.actor_id.is_nil():
            return info
        return _ExecutionInfo(info, lease, functools.partial(manager.get_task_counter, descriptor))

    Worker.get_accelerator_ids_for_accelerator_resource = get_ids
    utils.set_visible_accelerator_ids = set_ids
    FunctionActorManager.get_execution_info = get_execution_info
    NvidiaGPUAcceleratorManager.set_current_process_visible_accelerator_ids = staticmethod(lambda ids: None)


class _Lease:
    """The GPUs of the task or actor that this worker is running."""

    def __init__(self, node: ThisNode, worker: Any) -> None:
        self._node, self._worker = node, worker
        self._mask = masking.choose(node, worker)
        self._held: dict[int, float] = {}
        self._note = os.path.join(node.holders, str(os.getpid()))
        self.spent = False

    def ids(self) -> list[str]:
        return self._mask.ids(sorted(self._assigned()))

    def begin(self) -> None:
        self._held = self._assigned()
        slots = sorted(self._held)
        self._mask.show(slots)
        if slots:
            binding.bind([core for slot in slots for core in self._node.cores[slot]])
            self._write_note()

    def end(self) -> None:
        if not self._held:
            return
        self._held = {}
        with contextlib.suppress(OSError):
            os.unlink(self._note)
        # A runtime reads its mask once, so this process is tied to these GPUs for good.
        self.spent = len(self._node.ids) > 1 and not self._node.pretend and _has_gpu_runtime()

    def _assigned(self) -> dict[int, float]:
        """The fraction of each slot. In a placement group the resource is called GPU_group_..."""
        return {
            slot: fraction
            for resource, slots in self._worker.core_worker.resource_ids().items()
            if resource == "GPU" or resource.startswith("GPU_group_")
            for slot, fraction in slots
        }

    def _write_note(self) -> None:
        note = {
            "kind": "task" if self._worker.actor_id.is_nil() else "actor",
            "name": self._worker.current_task_name.removesuffix(".__init__")[:200],
            "gpus": {self._node.keys[slot]: fraction for slot, fraction in self._held.items()},
        }
        with contextlib.suppress(OSError), open(self._note, "w") as file:
            json.dump(note, file)


class _ExecutionInfo:
    """Ray reads `max_calls` once a task has stored its results, and retires a worker that has reached it.

    That is the one way to retire a worker that costs no task a retry.
    """

    def __init__(self, stock: Any, lease: _Lease, calls_so_far: Callable[[], int]) -> None:
        self.function, self.function_name = stock.function, stock.function_name
        self._stock, self._lease, self._calls_so_far = stock, lease, calls_so_far
        self._last_call = 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stock, name)

    @property
    def max_calls(self) -> int:
        self._lease.end()
        if self._lease.spent and not self._last_call:
            self._last_call = self._calls_so_far() + 1
        return self._last_call or int(self._stock.max_calls)


def _has_gpu_runtime() -> bool:
    try:
        with open("/proc/self/maps", "rb") as file:
            libraries = file.read()
    except OSError:
        return True
    return any(runtime in libraries for runtime in _GPU_RUNTIMES)
