"""Telling the arguments of `ray.init` from our own settings."""

from collections.abc import Mapping
from typing import Any

from rayrig._ray.hooks.arguments import FOR_A_CLUSTER, FOR_THE_DRIVER

_SIZES = {"num_cpus": "cpus", "num_gpus": "gpus", "object_store_memory": "object_store"}
_RAYS = {*FOR_A_CLUSTER, *FOR_THE_DRIVER} - {"address", "resources", "dashboard_port"}  # those two are ours too


def split(given: Mapping[str, Any], *, sizes_as_settings: bool = False) -> tuple[dict[str, Any], dict[str, Any]]:
    """Ours and Ray's. A misspelt name counts as ours, where it gets a helpful error."""
    for_ray = {name: value for name, value in given.items() if name in _RAYS or name.startswith("_")}
    ours = {name: value for name, value in given.items() if name not in for_ray}
    if sizes_as_settings:
        ours = {_SIZES[name]: for_ray.pop(name) for name in _SIZES if name in for_ray} | ours
    return ours, for_ray
