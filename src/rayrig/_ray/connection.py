"""Connecting this very process to a cluster, whether or not it has imported Ray already."""

import sys
from typing import Any

from rayrig._base.errors import RayrigError
from rayrig._ray import hooks
from rayrig._ray.hooks.init_request import reread_environment as reread_environment


def is_connected() -> bool:
    return "ray" in sys.modules and bool(sys.modules["ray"].is_initialized())


def address() -> str:
    return str(sys.modules["ray"].get_runtime_context().gcs_address)


def connect(address: str, **options: Any) -> Any:
    """The cluster's variables must be in os.environ."""
    hooks.install()
    reread_environment()
    import ray

    try:
        return ray.init(address, **options)
    except ConnectionError as error:
        raise RayrigError(f"cannot connect to Ray at {address}: {error}") from error


def cut_off(error: Exception) -> None:
    """The cluster has gone. Until we disconnect, each call to Ray raises this, where it would wait for ever."""

    def refuse() -> None:
        raise error.with_traceback(None)

    if worker := sys.modules.get("ray._private.worker"):
        worker.global_worker.check_connected = refuse


def disconnect() -> None:
    if worker := sys.modules.get("ray._private.worker"):
        vars(worker.global_worker).pop("check_connected", None)
        sys.modules["ray"].shutdown()
