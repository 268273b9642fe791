"""Starting a node through `ray start`, for a Ray that our shortcuts in `daemons.py` do not fit."""

import json
import os
from collections.abc import Callable
from typing import Any

import psutil

from rayrig._base.host.network import LOOPBACK, free_ports, with_port
from rayrig._base.model.node import NodeSpec, NodeUp
from rayrig._ray import needs
from rayrig._ray.daemons import ports, starting
from rayrig._ray.hooks import this_node

_FLAGS = {"gcs_server_port": "port", "metrics_agent_port": "dashboard-agent-grpc-port"}
_beyond_the_flags: dict[str, Any] = {}


class PlainDaemons:
    """Starts a node's daemons through `ray start`."""

    def __init__(self, spec: NodeSpec) -> None:
        self._spec = spec
        self.names: dict[int, str] = {}  # by pid
        self.gcs_client: Any = None

    def start(self, gcs_is_up: Callable[[str], None], raylet_is_started: Callable[[int], None]) -> NodeUp:
        from ray.scripts.scripts import cli

        spec, chosen = self._spec, ports.choose(self._spec)
        flags = {_FLAGS.get(name, name.replace("_", "-")): port for name, port in chosen.items()} | self._flags()
        dashboard, client = (None, None) if spec.head else free_ports(2, spec.ports)
        if not spec.head:
            client = spec.client_port or client
            flags |= {"dashboard-host": LOOPBACK, "dashboard-port": dashboard, "ray-client-server-port": client}
        _beyond_the_flags.update(starting.parameters(spec))
        # A worker that starts before its job does could not take on the job's variables.
        os.environ.update(RAY_enable_worker_prestart="0", RAY_prestart_worker_first_driver="0")
        os.environ["RAY_START_HOOK"] = f"{__name__}.before_the_start"
        words = [f"--{flag}={value}" for flag, value in flags.items() if value is not None]
        cli.main(["start", f"--address={spec.head}" if spec.head else "--head", *words], standalone_mode=False)
        address = spec.head or with_port(spec.address, chosen["gcs_server_port"])
        if not needs.missing(needs.JOBS):
            from ray._raylet import GcsClient

            self.gcs_client = GcsClient(address=address)
        node_id = self._find_daemons()
        if not spec.head:
            gcs_is_up(address)
        return NodeUp(node_id, address, None if spec.client_port is None else client, running_dashboard=dashboard)

    def start_dashboard(self, port: int) -> None:
        raise RuntimeError("the dashboard that `ray start` made has died, and cannot be started again")

    def _flags(self) -> dict[str, Any]:
        spec = self._spec
        return {
            "node-ip-address": spec.address,
            "num-cpus": spec.cpus,
            "num-gpus": spec.gpus,
            "memory": spec.memory,
            "object-store-memory": spec.object_store,
            "resources": json.dumps(starting.resources(spec)),
            "temp-dir": this_node.ray_temp(spec.temp_dir),
            "min-worker-port": None if spec.ports else 0,
            "max-worker-port": None if spec.ports else 0,
        }

    def _find_daemons(self) -> str:
        """Returns the node's id, if the raylet tells it."""
        daemons = {it.name(): it for it in psutil.Process().children() if it.name() in ("raylet", "gcs_server")}
        self.names = {process.pid: name for name, process in daemons.items()}
        options = dict(word.partition("=")[::2] for word in daemons["raylet"].cmdline())
        return options.get("--node_id", "")


def before_the_start(parameters: Any, is_head: bool) -> None:
    """Ray calls this, for what `ray start` has no flags for."""
    vars(parameters).update(_beyond_the_flags)
