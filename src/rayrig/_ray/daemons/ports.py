"""The ports of a node's daemons. Ray's fixed ones would keep two clusters from sharing a host."""

import os
from typing import Any

from rayrig._base.host.network import free_ports
from rayrig._base.model.node import NodeSpec

OF_AGENTS = ("metrics_agent_port", "metrics_export_port", "runtime_env_agent_port", "dashboard_agent_listen_port")
_OF_THE_RAYLET = ("node_manager_port", "object_manager_port")
_MOST_FOR_WORKERS = 4000


def choose(spec: NodeSpec) -> dict[str, Any]:
    """By the names in Ray's `RayParams`."""
    names = [*OF_AGENTS, *(_OF_THE_RAYLET if spec.ports else ())]
    chosen: dict[str, Any] = dict.fromkeys(_OF_THE_RAYLET, 0)
    chosen |= zip(names, free_ports(len(names), spec.ports), strict=True)
    if spec.head is None:
        named = spec.gcs_port or int(os.environ.get("RAY_GCS_SERVER_PORT") or 0)
        chosen["gcs_server_port"] = named or free_ports(1, spec.ports)[0]
    if spec.ports:
        rest = [port for port in range(spec.ports[0], spec.ports[1] + 1) if port not in chosen.values()]
        chosen["worker_port_list"] = ",".join(map(str, rest[-_MOST_FOR_WORKERS:]))
    return chosen
