"""Keeping two kinds of task in workers of their own, by a variable in their runtime_env.

Ray shares workers only among tasks with equal runtime_envs. The kinds are:

- GPU tasks in placement groups. Ray keeps workers that have had no GPU apart from those that have, but by the name of
  the resource, which a placement group changes. So such a task could get a worker whose runtime has found no device.
- Tasks and actors that import heavy libraries first of all. Only their workers may inherit those; see
  `first_import.py`.
"""

import contextvars
import copy
import functools
import itertools
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from importlib.machinery import PathFinder
from typing import Any

from rayrig._ray.hooks import this_node
from rayrig._ray.hooks.first_import import OTHER_CODE, Trace, in_loading, in_running, joined
from rayrig._ray.hooks.forking import OFF
from rayrig._ray.hooks.startup import IN_GROUP, INHERITED

_sent_next = contextvars.ContextVar[Any]("sent_next", default=None)  # a Trace, for the actors that are being made
_TRACES = "_rayrig_first_imports"  # on a remote function, an actor class's metadata, or Train's function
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
            marks = _mark(lambda: first_in_a_task(self, _values(args, kwargs)), is_marked=INHERITED in (given or ""))
            marks |= {IN_GROUP: "1"} if options.get("num_gpus") and is_in_a_group(options) else {}
            options |= {"serialized_runtime_env_info": _marked(given, *marks.items())} if marks else {}
        return stock_submit(self, args, kwargs, **options)

    @functools.wraps(stock_create)
    def create(self: Any, args: Any = None, kwargs: Any = None, **options: Any) -> Any:
        if this_node.VARIABLE in os.environ:
            meta, given = self.__ray_metadata__, options.get("runtime_env") or {}
            variables = given.get("env_vars") or {}
            if marks := _mark(lambda: first_in_an_actor(meta, _values(args, kwargs)), is_marked=INHERITED in variables):
                options["runtime_env"] = copy.copy(given) or sys.modules["ray.runtime_env"].RuntimeEnv()
                options["runtime_env"]["env_vars"] = variables | marks
        return stock_create(self, args, kwargs, **options)

    function._remote, actor._remote = submit, create


def trace_trains_function(util: Any) -> None:
    """In the driver, since the controller only passes a reference on."""
    stock = util.ObjectRefWrapper.__init__

    @functools.wraps(stock)
    def init(wrapper: Any, value: Any) -> None:
        stock(wrapper, value)
        if this_node.VARIABLE in os.environ and callable(value):
            setattr(wrapper, _TRACES, in_loading(value))

    util.ObjectRefWrapper.__init__ = init


def warm_trains_workers(worker_group: Any) -> None:
    """They are made with no arguments, and run only Ray's own code until they get the run's context and function."""
    stock = worker_group.WorkerGroup._create_workers

    @functools.wraps(stock)
    def create_workers(group: Any, *arguments: Any, **options: Any) -> Any:
        context = getattr(group, "_train_run_context", None)
        function = getattr(getattr(group, "_worker_group_context", None), "train_fn_ref", None)
        # Only PyTorch's own backend is known to set nothing but the variables that a fork server looks out for.
        is_known = type(getattr(context, "backend_config", None)).__module__ == "ray.train.torch.config"
        before = _sent_next.set((*in_loading(context), *(getattr(function, _TRACES, ()) if is_known else ())))
        try:
            return stock(group, *arguments, **options)
        finally:
            _sent_next.reset(before)

    worker_group.WorkerGroup._create_workers = create_workers


def _mark(trace: Callable[[], Trace], *, is_marked: bool) -> dict[str, str]:
    """A task inherits its parent's runtime_env, so one that has no right to the mark must empty it."""
    if OFF not in os.environ and (listed := _with_files(trace())):
        return {INHERITED: listed}
    return {INHERITED: ""} if is_marked or os.environ.get(INHERITED) else {}


@functools.lru_cache(256)
def _with_files(trace: Trace) -> str:
    """Each with the file of its package, since a worker may have another of that name."""
    specs = ((it, PathFinder.find_spec(it.partition(".")[0])) for it in filter(None, trace))
    found = list(itertools.takewhile(all, ((name, spec and spec.origin) for name, spec in specs)))
    return json.dumps(found) if found else ""


def first_in_a_task(remote: Any, arguments: Iterable[Any]) -> Trace:
    """Tasks are many, so their arguments are not looked into."""
    loading, running = _traces(remote, remote._function, remote._function)
    return running if running != loading and all(type(it) in _PLAIN for it in arguments) else loading


def first_in_an_actor(meta: Any, arguments: Iterable[Any]) -> Trace:
    def steps() -> Iterator[str]:
        users = getattr(meta.modified_class, "__ray_actor_class__", None)
        init = users.__init__ if users and users.__new__ is object.__new__ else None
        loading, running = _traces(meta, meta.modified_class, init)
        yield from loading
        for it in arguments:  # a reference among them is replaced by its value, which we do not have
            yield from [OTHER_CODE] if isinstance(it, sys.modules["ray"].ObjectRef) else in_loading(it)
        yield from running if _sent_next.get() is None else _sent_next.get()

    return joined(steps())


def _traces(holder: Any, definition: Any, body: Any) -> tuple[Trace, Trace]:
    """Of loading it, and of both loading and running it."""
    if _TRACES not in vars(holder):
        running = in_running(body.__code__) if hasattr(body, "__code__") else (OTHER_CODE,)
        setattr(holder, _TRACES, (loading := in_loading(definition), joined([*loading, *running])))
    traces: tuple[Trace, Trace] = getattr(holder, _TRACES)
    return traces


def _values(args: Any, kwargs: Any) -> Iterable[Any]:
    return (*(args or ()), *(kwargs or {}).values())


@functools.lru_cache(256)
def _marked(serialized: str | None, *marks: tuple[str, str]) -> str:
    info = json.loads(serialized or "{}")
    runtime_env = json.loads(info.get("serializedRuntimeEnv") or "{}")
    runtime_env["env_vars"] = {**runtime_env.get("env_vars", {}), **dict(marks)}
    return json.dumps(info | {"serializedRuntimeEnv": json.dumps(runtime_env, sort_keys=True)})
