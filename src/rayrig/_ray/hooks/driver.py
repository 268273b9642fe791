"""`ray.init()` gets the cluster that it would have made on stock Ray, or is told what differs."""

import functools
import json
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable
from typing import Any

from rayrig._ray.hooks import arguments, command, init_request, stack_dumps, this_node, warn
from rayrig._ray.hooks.arguments import SIZES, WITHOUT_EFFECT
from rayrig._ray.hooks.job import ENTERED
from rayrig._ray.hooks.this_node import BOOT, JOBS, NAMESPACE, ThisNode

_RAYS_USUAL_PORT = 6379
_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_joined: set[str] = set()  # the addresses at which this process has been connected


def adapt_init(ray: Any) -> None:
    stock_init = ray.init

    @functools.wraps(stock_init)
    def init(address: str | None = None, **options: Any) -> Any:
        node, ours = this_node.read(), command.current()
        target = _target(address, node, ours) if node else None
        if not (node and target):
            return stock_init(address, **_for_a_daemon(node) | options)
        asked = _for_the_cluster(options, node)
        if ray.is_initialized():
            return stock_init(target, **options)
        joins = address != "local" and (address is not None or bool(ours and ours.has_run_ray_start))
        is_new = not joins and (address == "local" or bool(_joined))
        with init_request.granted(
            node, ours, asked, options.get("runtime_env"), joins=joins, wants_it_empty=is_new
        ) as answer:
            if answer.get("own_ray"):
                context = _start_own_ray(stock_init, node, answer["own_ray"] | options)
            else:
                here = {"_node_ip_address": node.address, "_temp_dir": this_node.ray_temp(node.folder)}
                context = stock_init(target, **options | here)
                _tell_the_workers(ray, ours)
        _end_quietly()
        stack_dumps.offer(node)
        _joined.add(target)
        try:
            _account_for({name: it for name, it in asked.items() if name not in answer.get("settled", ())}, ray)
        except ValueError:
            ray.shutdown()
            raise
        return context

    ray.init = init


def _target(address: str | None, node: ThisNode, ours: command.Command | None) -> str | None:
    """Our cluster's address, unless the program means another."""
    in_environ = os.environ.get("RAY_ADDRESS")
    own = ours.ray_address if ours else in_environ or "auto"
    meant = (in_environ if address in (None, "auto") else address) or "auto"
    if meant in ("auto", "local", own, *_joined):
        return own
    host, _, port = meant.rpartition(":")  # as in a script that used to run `ray start --head` first
    our_names = (*_LOOPBACK, node.address, socket.gethostname(), socket.gethostname().partition(".")[0])
    if host.strip("[]") in our_names and port == str(_RAYS_USUAL_PORT):
        with socket.socket(socket.AF_INET6 if ":" in node.address else socket.AF_INET) as probe:
            if probe.connect_ex((node.address, _RAYS_USUAL_PORT)):
                warn(f"nothing listens at {meant}, so ray.init() joins this cluster; leave the address out")
                return own
    return None


def _for_a_daemon(node: ThisNode | None) -> dict[str, str]:
    """Ray's job agent connects too, and in 2.48 would look for this node's files in the head's temp folder."""
    if node and "".join(sys.argv[:1]).endswith("/ray/dashboard/agent.py"):
        return {"_temp_dir": this_node.ray_temp(node.folder)}
    return {}


def _for_the_cluster(options: dict[str, Any], node: ThisNode) -> dict[str, Any]:
    """Takes them out of the options, and leaves out those that say nothing."""
    taken = {name: options.pop(name) for name in arguments.FOR_A_CLUSTER if name in options}
    is_ours = {"dashboard_host": _LOOPBACK, "_node_ip_address": (*_LOOPBACK, node.address, socket.gethostname())}
    return {
        name: os.fspath(value) if isinstance(value, os.PathLike) else value
        for name, value in taken.items()
        if (value or (name in SIZES and value is not None)) and value not in is_ours.get(name, ())
    }


def _start_own_ray(stock_init: Callable[..., Any], node: ThisNode, options: dict[str, Any]) -> Any:
    """As stock Ray does, but with our workers."""
    from ray._private import parameter

    stock_parameters = parameter.RayParams
    parameter.RayParams = functools.partial(stock_parameters, worker_path=os.path.join(BOOT, "_rayrig_worker.py"))
    try:
        context = stock_init("local", **{"_temp_dir": os.path.join(node.folder, "own"), **options})
    finally:
        parameter.RayParams = stock_parameters
    os.environ["RAY_ADDRESS"] = context.address_info["gcs_address"]
    _joined.add(os.environ["RAY_ADDRESS"])
    return context


def _tell_the_workers(ray: Any, ours: command.Command | None) -> None:
    """Not through a runtime_env, which would put the values into command lines and logs."""
    store = ray.experimental.internal_kv
    if ours:
        told = json.dumps(ours.for_workers()).encode()
    else:  # a task's child passes on those of the task
        told = store._internal_kv_get(JOBS + os.environ.get(ENTERED, "").encode(), namespace=NAMESPACE)
    if told:
        store._internal_kv_put(JOBS + ray.get_runtime_context().get_job_id().encode(), told, namespace=NAMESPACE)


def _account_for(left: dict[str, Any], ray: Any) -> None:
    """The arguments that the cluster has not taken on. Raises ValueError if it is too small for them."""
    sizes = [(f"{name}={left[name]}", left[name], *SIZES[name]) for name in SIZES if name in left]
    for resource, amount in left.get("resources", {}).items():
        sizes.append((f"resources[{resource!r}]={amount}", amount, resource, f"resources {resource}=N"))
    totals = ray.cluster_resources() if sizes else {}
    for argument, amount, resource, setting in sizes:
        if amount > (total := totals.get(resource, 0)):
            raise ValueError(
                f"ray.init({argument}) asks for more than this cluster has, which is {total:.15g}. "
                f"Ask for less, or give rayrig more with --{setting.replace('_', '-')}."
            )
    if smaller := [argument for argument, amount, resource, _ in sizes if amount < totals.get(resource, 0)]:
        warn(f"ray.init({', '.join(smaller)}) joins the whole cluster, which has more")
    for name in left.keys() - {*SIZES, "resources"}:
        warn(f"ray.init({name}=) has no effect: {WITHOUT_EFFECT.get(name, 'the cluster is already up')}")


def _end_quietly() -> None:
    """Ray's C++ takes SIGTERM for a crash and prints its stack, before it calls Python's handler, which will do."""
    if (
        threading.current_thread() is threading.main_thread()
        and (handler := signal.getsignal(signal.SIGTERM)) is not None
    ):
        signal.signal(signal.SIGTERM, handler)
