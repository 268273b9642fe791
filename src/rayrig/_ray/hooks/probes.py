"""Probes of Ray's that must not run in our clusters."""

import contextlib
from importlib import import_module
from typing import Any


def leave_amd_to_us(amd_gpu: Any) -> None:
    """Ray's AMD support crashes on a broken amdsmi and raises under ROCR; we set the masks ourselves."""
    manager = amd_gpu.AMDGPUAcceleratorManager
    manager.stock_count = manager.get_current_node_num_accelerators
    manager.get_current_node_num_accelerators = staticmethod(lambda: 0)


def skip_cloud_metadata(usage_lib: Any) -> None:
    """The dashboard asks three clouds' metadata services where it is, even with statistics off."""
    if not hasattr(usage_lib, "get_cloud_from_metadata_requests"):
        raise AttributeError("get_cloud_from_metadata_requests")
    usage_lib.get_cloud_from_metadata_requests = lambda: "unknown"


def ask_the_gcs_about_actors(state_util: Any) -> None:
    """Train asks the dashboard whether its controller lives, which would start that for every job."""
    stock, tables = getattr(state_util, "is_actor_alive", None), import_module("ray._private.state")
    if not stock:  # an older Train does not ask
        return

    def is_actor_alive(actor_id: str, timeout: int) -> bool:
        with contextlib.suppress(Exception):  # Train knows what to make of the dashboard's errors
            return bool(tables.actors(actor_id)["State"] != "DEAD")
        return bool(stock(actor_id, timeout))

    state_util.is_actor_alive = is_actor_alive
