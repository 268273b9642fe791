"""Probes of Ray's that must not run in our clusters."""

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
