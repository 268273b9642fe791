"""Keeping two kinds of task in workers of their own, by a variable in their runtime_env.

Ray shares workers only among tasks with equal runtime_envs. The kinds are:

- GPU tasks in placement groups. Ray keeps workers that have had no GPU apart from those that have, but by the name of
  the resource, which a placement group changes. So such a task could get a worker whose runtime has found no device.
- Tasks and actors that import PyTorch first of all. Only their workers may inherit it; see `first_import.py`.
"""

import contextvars
import copy
import functools
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from rayrig._ray.hooks import this_node
from rayrig._ray.hooks.first_import import First, first_of, in_loading, in_running
from rayrig._ray.hooks.forking import OFF, TORCH

IN_GROUP = "_RAYRIG_IN_GROUP"
_sent_next = contextvars.ContextVar[Any]("sent_next", default=None)  # to the actors that are being made
_VERDICTS = "_rayrig_first_import"  # on a remote function or an actor class's metadata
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
            marks = _mark(lambda: is_first_in_a_task(self, _values(args, kwargs)), is_marked=TORCH in (given or ""))
            marks |= {IN_GROUP: "1"} if options.get("num_gpus") and is_in_a_group(options) else {}
            options |= {"serialized_runtime_env_info": _marked(given, *marks.items())} if marks else {}
        return stock_submit(self, args, kwargs, **options)

    @functools.wraps(stock_create)
    def create(self: Any, args: Any = None, kwargs: Any = None, **options: Any) -> Any:
        if this_node.VARIABLE in os.environ:
            meta, given = self.__ray_metadata__, options.get("runtime_env") or {}
            variables = given.get("env_vars") or {}
            if marks := _mark(lambda: is_first_in_an_actor(meta, _values(args, kwargs)), is_marked=TORCH in variables):
                options["runtime_env"] = copy.copy(given) or sys.modules["ray.runtime_env"].RuntimeEnv()
                options["runtime_env"]["env_vars"] = variables | marks
        return stock_create(self, args, kwargs, **options)

    function._remote, actor._remote = submit, create


def warm_trains_workers(worker_group: Any) -> None:
    """They are made with no arguments, and run only Ray's own code until they get the run's context."""
    stock = worker_group.WorkerGroup._create_workers

    @functools.wraps(stock)
    def create_workers(group: Any, *arguments: Any, **options: Any) -> Any:
        before = _sent_next.set(getattr(group, "_train_run_context", None))
        try:
            return stock(group, *arguments, **options)
        finally:
            _sent_next.reset(before)

    worker_group.WorkerGroup._create_workers = create_workers


def _mark(is_first: Callable[[], bool], *, is_marked: bool) -> dict[str, str]:
    """A task inherits its parent's runtime_env, so one that has no right to the mark must empty it."""
    torch = getattr(sys.modules.get("torch"), "__file__", None)
    if torch and OFF not in os.environ and is_first():
        return {TORCH: torch}
    return {TORCH: ""} if is_marked or os.environ.get(TORCH) else {}


def is_first_in_a_task(remote: Any, arguments: Iterable[Any]) -> bool:
    """Tasks are many, so their arguments are not looked into."""
    loading, running = _verdicts(remote, remote._function, remote._function)
    if loading is First.NOTHING and running is First.TORCH:
        return all(type(it) in _PLAIN for it in arguments)
    return loading is First.TORCH


def is_first_in_an_actor(meta: Any, arguments: Iterable[Any]) -> bool:
    def steps() -> Iterator[First]:
        users = getattr(meta.modified_class, "__ray_actor_class__", None)
        init = users.__init__ if users and users.__new__ is object.__new__ else None
        loading, running = _verdicts(meta, meta.modified_class, init)
        yield loading
        for it in arguments:  # a reference among them is replaced by its value, which we do not have
            yield First.OTHER_CODE if isinstance(it, sys.modules["ray"].ObjectRef) else in_loading(it)
        yield running if _sent_next.get() is None else in_loading(_sent_next.get())

    return first_of(steps()) is First.TORCH


def _verdicts(holder: Any, definition: Any, body: Any) -> Any:
    """What comes first in loading it, and in running it."""
    if _VERDICTS not in vars(holder):
        running = in_running(body.__code__) if hasattr(body, "__code__") else First.OTHER_CODE
        setattr(holder, _VERDICTS, (in_loading(definition), running))
    return getattr(holder, _VERDICTS)


def _values(args: Any, kwargs: Any) -> Iterable[Any]:
    return (*(args or ()), *(kwargs or {}).values())


@functools.lru_cache(256)
def _marked(serialized: str | None, *marks: tuple[str, str]) -> str:
    info = json.loads(serialized or "{}")
    runtime_env = json.loads(info.get("serializedRuntimeEnv") or "{}")
    runtime_env["env_vars"] = {**runtime_env.get("env_vars", {}), **dict(marks)}
    return json.dumps(info | {"serializedRuntimeEnv": json.dumps(runtime_env, sort_keys=True)})
