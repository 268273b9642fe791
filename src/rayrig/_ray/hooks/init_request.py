"""A program tells the head what cluster it wants, before it connects. See `_agent/head/init_server.py`."""

import contextlib
import json
import os
import socket
import sys
from collections.abc import Iterator
from typing import Any

from rayrig._ray.hooks import command, script_masks, this_node, variables, warn
from rayrig._ray.hooks.arguments import FOR_NODES, SIZES
from rayrig._ray.hooks.this_node import PROGRAM, ThisNode

_ANSWER_SECONDS = 3600  # the head has its own, shorter deadline


@contextlib.contextmanager
def granted(
    node: ThisNode,
    ours: command.Command | None,
    asked: dict[str, Any],
    runtime_env: Any,
    *,
    joins: bool,
    wants_it_empty: bool = False,
) -> Iterator[dict[str, Any]]:
    """The head counts us as a user of the cluster until the line closes; from then on, Ray does."""
    if not ours:
        yield {}
        return
    if image := ours.own_image:
        raise ValueError(f"ray.init(): {variables.outside_its_tasks(image)}")
    if overruled := ours.restore_ours():
        reread_environment()
        for name in overruled:
            warn(variables.no_effect(name))
    masks = ours.masks()
    paths = ("object_spilling_directory", "_plasma_directory", "_temp_dir")
    config = {
        "sizes": {name: _whole(name, asked[name]) for name in SIZES if name in asked},
        "resources": {name: float(amount) for name, amount in asked.get("resources", {}).items()},
        "options": {it: os.path.abspath(asked[it]) if it in paths else asked[it] for it in FOR_NODES if it in asked},
        "masks": masks,
        **ours.for_daemons(sys.modules["ray"].__version__, installs=_installs(runtime_env or {})),
    }
    request = {
        "pid": os.getpid(),
        "program": os.environ.get(PROGRAM, ""),
        "config": config,
        "dashboard_port": asked.get("dashboard_port") and int(asked["dashboard_port"]),
        "names_an_address": joins,
        "wants_it_empty": wants_it_empty,
    }
    with socket.socket(socket.AF_UNIX) as head, head.makefile("rb") as lines:
        head.settimeout(_ANSWER_SECONDS)
        head.connect(node.init_socket)
        head.sendall(json.dumps(request).encode() + b"\n")
        if not (line := lines.readline()):
            raise ConnectionError(f"the cluster {node.cluster} has ended")
        answer = json.loads(line)
        if answer["refusal"]:
            raise ValueError(answer["refusal"])
        for text in answer["warnings"]:
            warn(text)
        was_encrypted = os.environ.get("RAY_USE_TLS")
        if this_node.REPEATED in answer["environ"]:  # which comes last, so that ours are not taken for the script's
            os.environ.pop(this_node.REPEATED, None)
        this_node.apply(answer["environ"])
        if os.environ.get("RAY_USE_TLS") != was_encrypted:
            reread_environment()
        this_node.apply(script_masks.note_for(os.environ, masks))
        yield answer


def _installs(runtime_env: Any) -> bool:
    """Ray's agents do that, with their own Python, proxies and credentials."""
    places = [runtime_env.get("working_dir"), *(runtime_env.get("py_modules") or ())]
    return any(runtime_env.get(tool) for tool in ("pip", "uv", "conda")) or any("://" in str(it) for it in places)


def _whole(name: str, amount: float) -> int:
    if amount < 0 or (name.startswith("num_") and amount != int(amount)):
        raise ValueError(f"ray.init({name}={amount}): it must be a whole number, and not negative")
    return int(amount)


def reread_environment() -> None:
    """Ray reads its variables, and loads its token, only once."""
    if "ray" not in sys.modules:
        return
    import ray._raylet as core
    from ray._private import ray_constants

    core.Config.initialize("")
    if hasattr(core, "AuthenticationTokenLoader"):
        core.AuthenticationTokenLoader.instance().reset_cache()
    ray_constants.ENABLE_RAY_CLUSTER = os.environ.get("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "1") == "1"
    ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = os.environ.get("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "1") == "1"
