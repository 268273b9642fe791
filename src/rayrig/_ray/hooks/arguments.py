"""What becomes of each argument of `ray.init`. A contract test fails when Ray has one that is not here."""

from typing import NamedTuple


class Size(NamedTuple):
    """The Ray resource and the setting of ours that one argument of `ray.init` stands for."""

    resource: str
    setting: str  # ours, which wins


SIZES = {
    "num_cpus": Size("CPU", "cpus"),
    "num_gpus": Size("GPU", "gpus"),
    "_memory": Size("memory", "memory"),
    "object_store_memory": Size("object_store_memory", "object_store"),
}
# Each node's Ray is started with these. The values are the names in Ray's `RayParams`.
FOR_NODES = {
    "labels": "labels",
    "object_spilling_directory": "object_spilling_directory",
    "proxy_server_url": "proxy_server_url",
    "_enable_object_reconstruction": "enable_object_reconstruction",
    "_metrics_export_port": "metrics_export_port",
    "_node_name": "node_name",
    "_plasma_directory": "plasma_directory",
    "_system_config": "_system_config",
    "_temp_dir": "temp_dir",
    "_tracing_startup_hook": "tracing_startup_hook",
}
FOR_THE_HEAD = ("resources", "dashboard_port")
# Ray takes these as ever. Those about Redis mean nothing without one, and the dashboard starts when it is used.
FOR_THE_DRIVER = (
    *("address", "namespace", "runtime_env", "job_config", "ignore_reinit_error", "local_mode", "include_dashboard"),
    *("configure_logging", "logging_level", "logging_format", "logging_config", "log_to_driver"),
    *("_driver_object_store_memory", "_redis_username", "_redis_password", "_skip_env_hook"),
)
_CGROUPS = "rayrig leaves cgroups to the scheduler"
WITHOUT_EFFECT = {
    "dashboard_host": "the dashboard stays on loopback, and `rayrig dashboard` reaches it",
    "_node_ip_address": "--interface chooses the network",
    "enable_resource_isolation": _CGROUPS,
    "cgroup_path": _CGROUPS,
    "_cgroup_path": _CGROUPS,
    "system_reserved_cpu": _CGROUPS,
    "system_reserved_memory": _CGROUPS,
}
FOR_A_CLUSTER = (*SIZES, *FOR_NODES, *FOR_THE_HEAD, *WITHOUT_EFFECT)
