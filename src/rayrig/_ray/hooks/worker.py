"""In each worker: show a task exactly the GPUs that Ray assigned, and never reuse a worker on others."""

import contextlib
import functools
import glob
import json
import os
import sys
from collections.abc import Callable
from typing import Any

from rayrig._ray import needs
from rayrig._ray.hooks import (
    binding,
    evictions,
    forking,
    masking,
    report_incompatibility,
    stack_dumps,
    status_lines,
    this_node,
    warn,
)
from rayrig._ray.hooks.job import WARNING
from rayrig._ray.hooks.startup import IN_GROUP
from rayrig._ray.hooks.this_node import BOOT, COMMAND, CUDA, ThisNode

_GPU_RUNTIMES = (b"/libamdhip64", b"/libhsa-runtime64", b"/libcuda.so")
_OPENED_BY_RUNTIMES = ("/dev/kfd", "/dev/nvidia-uvm")


def prepare(argv: list[str]) -> None:
    """Just before Ray's own script runs."""
    address = dict(word.partition("=")[::2] for word in argv).get("--gcs-address")
    this_node.apply({COMMAND: None, "RAY_ADDRESS": os.environ.get("RAY_ADDRESS") or address, "ip_head": address})
    if BOOT not in os.environ.get("PYTHONPATH", "").split(os.pathsep):  # a task's children need the hooks too
        os.environ["PYTHONPATH"] = this_node.with_boot(os.environ.get("PYTHONPATH"))
    if text := os.environ.pop(WARNING, None):
        warn(text)
    if node := this_node.read():
        stack_dumps.offer(node)
    if node and (node.vendor or node.pretend):
        if name := needs.missing(needs.ISOLATION):  # the node has checked its own Ray, and a runtime_env has another
            warn(f"this worker is shown no GPU, since GPU isolation needs {name}, which its Ray lacks")
            this_node.apply(node.mask([], this_node.ROCR if node.vendor == "amd" else CUDA))
        else:
            _isolate(node)
    if this_node.HEARS_SILENCE in os.environ and not needs.missing(needs.STATUS_LINES):
        status_lines.mark_redraws(sys.modules["ray._private.utils"])
    if node and node.guards_memory:
        try:
            evictions.note_tasks(node)
        except (AttributeError, ImportError) as error:
            report_incompatibility(needs.EVICTIONS, error)


def _isolate(node: ThisNode) -> None:
    import ray._private.utils as utils
    from ray._private.accelerators import NvidiaGPUAcceleratorManager
    from ray._private.function_manager import FunctionActorManager
    from ray._private.runtime_env import setup_hook
    from ray._private.worker import Worker, global_worker

    stock_ids = Worker.get_accelerator_ids_for_accelerator_resource
    stock_set_ids = utils.set_visible_accelerator_ids
    stock_execution_info = FunctionActorManager.get_execution_info
    stock_set_up = setup_hook.load_and_execute_setup_hook
    lease = _Lease(node, global_worker)

    def set_up_later(key: str) -> None:
        """The user's hook may start a GPU runtime, so it waits until the worker has its GPUs."""
        lease.set_up = functools.partial(stock_set_up, key)

    def get_ids(worker: Any, resource_name: str, resource_regex: str) -> Any:
        return lease.ids() if resource_name == "GPU" else stock_ids(worker, resource_name, resource_regex)

    def set_ids() -> Any:
        to_restore = stock_set_ids()  # other kinds of accelerator
        lease.begin()
        return to_restore and {name: value for name, value in to_restore.items() if name != CUDA}

    def get_execution_info(manager: Any, job_id: Any, descriptor: Any) -> Any:
        info = stock_execution_info(manager, job_id, descriptor)
        if not global_worker.actor_id.is_nil():
            return info._replace(function=lease.refuse) if lease.refusal else info
        return _ExecutionInfo(info, lease, functools.partial(manager.get_task_counter, descriptor))

    Worker.get_accelerator_ids_for_accelerator_resource = get_ids
    utils.set_visible_accelerator_ids = set_ids
    setup_hook.load_and_execute_setup_hook = set_up_later
    FunctionActorManager.get_execution_info = get_execution_info
    NvidiaGPUAcceleratorManager.set_current_process_visible_accelerator_ids = staticmethod(lambda ids: None)


class _Lease:
    """The GPUs of the task or actor that this worker is running."""

    def __init__(self, node: ThisNode, worker: Any) -> None:
        self._node, self._worker = node, worker
        self._mask = masking.choose(node, worker)
        self._held: dict[int, float] = {}
        self._note = os.path.join(node.holders, str(os.getpid()))
        self._last_slots: list[int] = []
        self._has_had_gpus = False
        self._is_marked = IN_GROUP in os.environ
        self.set_up: Callable[[], str | None] | None = None  # returns its error
        self.refusal: str | None = None
        self.spent = False

    def ids(self) -> list[str]:
        return self._mask.ids(sorted(self._assigned()))

    def begin(self) -> None:
        self._held = self._assigned()
        slots = sorted(self._held)
        is_masked = not (self._node.pretend or isinstance(self._mask, masking.WholeNode))
        if is_masked and slots and slots != self._last_slots and _has_started_a_runtime():
            self.refusal = (
                "rayrig cannot give this task its GPU: something had started a GPU runtime in the worker before, "
                "and a runtime looks for GPUs only once. Look at sitecustomize and RAY_preload_python_modules."
            )
        if slots and not self._has_had_gpus and self._worker.actor_id.is_nil():
            forking.ask_for_a_spare(self._worker)
        self._last_slots, self._has_had_gpus = slots, self._has_had_gpus or bool(slots)
        self._mask.show(slots)
        if slots:
            binding.bind([core for slot in slots for core in self._node.cores[slot]])
            self._write_note()
        if set_up := self.set_up:
            self.set_up = None
            self.refusal = self.refusal or set_up()

    def refuse(self, *_: Any, **__: Any) -> None:
        raise RuntimeError(self.refusal)

    def end(self) -> None:
        could_get_others = self._is_marked or (bool(self._held) and len(self._node.ids) > 1)
        if self._held:
            self._held = {}
            with contextlib.suppress(OSError):
                os.unlink(self._note)
        # A runtime reads its mask once, and a child keeps the one that it inherited.
        is_tied = could_get_others and not self._node.pretend and (_has_gpu_runtime() or _has_children())
        self.spent = self.spent or is_tied or bool(self.refusal)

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
    """A function's execution info, through which a worker can be retired after its present task.

    Ray reads `max_calls` once a task has stored its results, and retires a worker that has reached it.

    That is the one way to retire a worker that costs no task a retry.
    """

    def __init__(self, stock: Any, lease: _Lease, calls_so_far: Callable[[], int]) -> None:
        self.function_name = stock.function_name
        self._stock, self._lease, self._calls_so_far = stock, lease, calls_so_far
        self._last_call = 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stock, name)

    @property
    def function(self) -> Any:
        return self._lease.refuse if self._lease.refusal else self._stock.function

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


def _has_started_a_runtime() -> bool:
    opened = (os.path.realpath(handle) for handle in glob.iglob("/proc/self/fd/*"))
    return any(device in _OPENED_BY_RUNTIMES for device in opened) and _has_gpu_runtime()


def _has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True
