"""Keeping two kinds of task in workers of their own, by a variable in their runtime_env.

Ray shares workers only among tasks with equal runtime_envs. The kinds are:

- GPU tasks in placement groups. Ray keeps workers that have had no GPU apart from those that have, but by the name of
  the resource, which a placement group changes. So such a task could get a worker whose runtime has found no device.
- Tasks and actors that import PyTorch first of all. Only their workers may inherit it; see `first_import.py`.
"""

import copy
import functools
import json
import os
import sys
from typing import Any

from rayrig._adapter.hooks import this_node

IN_GROUP = "_RAYRIG_IN_GROUP"
TORCH = "_RAYRIG_TORCH"  # the file that the submitter has PyTorch from
_VERDICT = "_rayrig_first_import"  # on a remote function or an actor class's metadata
_PLAIN = (type(None), bool, int, float, str, bytes)  # arguments that import nothing as they are unpickled


def keep_apart(ray: Any) -> None:
    function, actor, worker = (
        ray.remote_function.RemoteFunction,
        ray.actor.ActorClass,
        ray._private.worker.global_worker,
    )
    stock_submit, stock_create = function._remote, actor._remote

    def is_in_a_group(options: dict[str, Any]) -> bool:
        if (strategy := options.get("scheduling_strategy")) is not None:
            return hasattr(strategy, "placement_group")
        if options.get("placement_group", "default") != "default" or options.get("placement_group_capture_child_tasks"):
            return True
        return worker.mode == ray.WORKER_MODE and bool(worker.should_capture_child_tasks_in_placement_group)

    @functools.wraps(stock_submit)
    def submit(self: Any, args: Any = None, kwargs: Any = None, **options: Any) -> Any:
        if this_node.VARIABLE in os.environ:
            given = options.get("serialized_runtime_env_info")
            marks = _for_torch(self, self._function, self._function, (args, kwargs), TORCH in (given or ""))
            marks |= {IN_GROUP: "1"} if options.get("num_gpus") and is_in_a_group(options) else {}
            options |= {"serialized_runtime_env_info": _marked(given, *marks.items())} if marks else {}
        return stock_submit(self, args, kwargs, **options)

    @functools.wraps(stock_create)
    def create(self: Any, args: Any = None, kwargs: Any = None, **options: Any) -> Any:
        if this_node.VARIABLE in os.environ:
            meta, given = self.__ray_metadata__, options.get("runtime_env") or {}
            users, variables = getattr(meta.modified_class, "__ray_actor_class__", None), given.get("env_vars") or {}
            init = users.__init__ if users and users.__new__ is object.__new__ else None
            if marks := _for_torch(meta, meta.modified_class, init, (args, kwargs), TORCH in variables):
                options["runtime_env"] = copy.copy(given) or sys.modules["ray.runtime_env"].RuntimeEnv()
                options["runtime_env"]["env_vars"] = variables | marks
        return stock_create(self, args, kwargs, **options)

    function._remote, actor._remote = submit, create


def _for_torch(holder: Any, definition: Any, body: Any, arguments: tuple[Any, Any], is_marked: bool) -> dict[str, str]:
    """A task inherits its parent's runtime_env, so one that has no right to the mark must empty it."""
    torch, (args, kwargs) = getattr(sys.modules.get("torch"), "__dict__", {}).get("__file__"), arguments
    if torch:
        if _VERDICT not in vars(holder):
            setattr(holder, _VERDICT, _when_torch_is_first(definition, body))
        when = getattr(holder, _VERDICT)
        values = (*(args or ()), *(kwargs or {}).values()) if when == "running" else ()
        if when and all(type(it) in _PLAIN for it in values):
            return {TORCH: torch}
    return {TORCH: ""} if is_marked or os.environ.get(TORCH) else {}


def _when_torch_is_first(definition: Any, body: Any) -> str | None:
    from rayrig._adapter.hooks.first_import import First, in_loading, in_running

    if (first := in_loading(definition)) is not First.NOTHING:
        return "loading" if first is First.TORCH else None
    return "running" if hasattr(body, "__code__") and in_running(body.__code__) is First.TORCH else None


@functools.lru_cache(256)
def _marked(serialized: str | None, *marks: tuple[str, str]) -> str:
    info = json.loads(serialized or "{}")
    runtime_env = json.loads(info.get("serializedRuntimeEnv") or "{}")
    runtime_env["env_vars"] = {**runtime_env.get("env_vars", {}), **dict(marks)}
    return json.dumps(info | {"serializedRuntimeEnv": json.dumps(runtime_env, sort_keys=True)})
