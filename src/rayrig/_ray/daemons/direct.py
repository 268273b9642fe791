"""Starting Ray's daemons for one node, through the classes that `ray start` itself uses."""

import contextlib
import functools
import os
import subprocess
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import ray._private.node as ray_node
import ray._private.services as services
import ray._raylet as core
from ray._private.accelerators import NvidiaGPUAcceleratorManager
from ray._private.node import Node
from ray._private.parameter import RayParams
from ray.core.generated import node_manager_pb2
from ray.core.generated.gcs_pb2 import GcsNodeInfo

from rayrig._base.host.network import LOOPBACK, free_ports, with_port
from rayrig._base.model.node import NodeSpec, NodeUp
from rayrig._ray.daemons import ports, starting
from rayrig._ray.hooks import this_node

_SESSION_KEY = b"head_session_dir"
_SPARE_SECONDS = 60
_FORKED_DAEMONS = ("log_monitor", "dashboard")
_PROXY = os.path.join(this_node.BOOT, "_rayrig_proxy.py")


class _Node(Node):  # type: ignore[misc]
    """Ray's own Node, changed where it would wait or start what we do not need."""

    def __init__(self, parameters: Any, *, head: bool, gcs_is_up: Callable[[Any], None]) -> None:
        self._gcs_is_up = gcs_is_up
        # In later releases a worker node polls for the head's raylet, only to learn its folders.
        if hasattr(ray_node, "get_all_node_info_until_retrieved"):
            ray_node.get_all_node_info_until_retrieved = _heads_folders
        super().__init__(parameters, head=head, shutdown_at_exit=False, spawn_reaper=False)

    def start_head_processes(self) -> None:
        super().start_head_processes()
        self.get_gcs_client().internal_kv_put(_SESSION_KEY, self.get_session_dir_path().encode(), True, b"rayrig")
        self._gcs_is_up(self)

    def start_raylet(self, *arguments: Any, **options: Any) -> None:
        """It waits 15 s at most for its agents to write down their ports. We chose those, so we write them."""
        for name in ports.OF_AGENTS if hasattr(core, "persist_port") else ():
            file = getattr(core, f"{name.upper()}_NAME")
            core.persist_port(self.get_session_dir_path(), self.node_id, file, getattr(self._ray_params, name))
        super().start_raylet(*arguments, **options)

    def start_api_server(self, *_: Any, **__: Any) -> None:
        """The dashboard is a dozen processes that most jobs never use; see `start_dashboard`."""


def _heads_folders(gcs_client: Any, **_: Any) -> list[Any]:
    session = gcs_client.internal_kv_get(_SESSION_KEY, b"rayrig", 60).decode()
    return [GcsNodeInfo(is_head_node=True, session_dir=session, temp_dir=os.path.dirname(session))]


class Daemons:
    """Starts a node's daemons from this process, which has imported Ray already."""

    def __init__(self, spec: NodeSpec, fork_server: str | None) -> None:
        self._spec = spec
        self._proxy = [sys.executable, "-I", "-S", _PROXY, fork_server] if fork_server else []
        self.names: dict[int, str] = {}  # by pid
        self._stock_start = services.start_ray_process
        services.start_ray_process = self._start_process

    @property
    def gcs_client(self) -> Any:
        return self._node.get_gcs_client()

    def start(self, gcs_is_up: Callable[[str], None], raylet_is_started: Callable[[int], None]) -> NodeUp:
        def on_gcs(node: Any) -> None:
            self._node = node
            self._advertise_dashboard()
            # With this, `ray status` asks the GCS, and not the autoscaler that we leave out.
            self.gcs_client.internal_kv_put(b"__autoscaler_v2_enabled", b"1", True, b"__autoscaler")
            gcs_is_up(node.gcs_address)

        spec, self._raylet_is_started = self._spec, raylet_is_started
        self._node = _Node(self._parameters(), head=spec.head is None, gcs_is_up=on_gcs)
        client_port = None
        if spec.head is None and spec.client_port is not None:
            client_port = spec.client_port or free_ports(1, spec.ports)[0]
            self._node._ray_params.ray_client_server_port = client_port
            self._node.start_ray_client_server()
        return NodeUp(self._node.node_id, self._node.gcs_address, client_port)

    def start_dashboard(self, port: int) -> None:
        self._node._ray_params.dashboard_port = port
        self._node.all_processes.pop("dashboard", None)  # one that has died
        Node.start_api_server(self._node, include_dashboard=True, raise_on_failure=True)
        self._advertise_dashboard()

    def start_worker(self, job: str, runtime_env: str) -> None:
        """One that waits for the job's next task. Without it, that task merely starts its own."""
        with contextlib.suppress(Exception):
            request = node_manager_pb2.PrestartWorkersRequest(
                job_id=bytes.fromhex(job), num_workers=1, keep_alive_duration_secs=_SPARE_SECONDS
            )
            request.runtime_env_info.serialized_runtime_env = runtime_env
            self._raylet.PrestartWorkers(request, timeout=10)

    @functools.cached_property
    def _raylet(self) -> Any:
        from ray.core.generated.node_manager_pb2_grpc import NodeManagerServiceStub

        home = "ray._private.grpc_utils" if find_spec("ray._private.grpc_utils") else "ray._private.utils"
        channel = import_module(home).init_grpc_channel(with_port(self._spec.address, self._node.node_manager_port))
        return NodeManagerServiceStub(channel)

    def _advertise_dashboard(self) -> None:
        """The agent listens at this address, and has the dashboard started when someone first calls."""
        for key in (b"dashboard", b"webui:url"):
            self.gcs_client.internal_kv_put(key, f"{LOOPBACK}:{self._spec.dashboard_port}".encode(), True, b"dashboard")

    def _parameters(self) -> Any:
        spec = self._spec
        if spec.gpus is not None:
            NvidiaGPUAcceleratorManager.get_current_node_accelerator_type = staticmethod(lambda: None)
        # Releases of Ray shorten some names differently.
        rays_name = spec.nvidia_model and NvidiaGPUAcceleratorManager._gpu_name_to_accelerator_type(spec.nvidia_model)
        ours = {
            "node_ip_address": spec.address,
            "node_name": spec.address,
            "gcs_address": spec.head,
            "num_cpus": spec.cpus,
            "num_gpus": spec.gpus,
            "memory": spec.memory,
            "object_store_memory": spec.object_store,
            "resources": starting.resources(spec) | ({f"accelerator_type:{rays_name}": 1} if rays_name else {}),
            "temp_dir": this_node.ray_temp(spec.temp_dir),
            "dashboard_host": LOOPBACK,
            "no_monitor": True,  # the autoscaler has nothing to scale
        }
        return RayParams(**ours | ports.choose(spec) | starting.parameters(spec))

    def _start_process(self, command: list[str], process_type: str, *arguments: Any, **options: Any) -> Any:
        if process_type == "raylet":
            command = [self._raylet_option(word) for word in command]
        elif process_type in _FORKED_DAEMONS:
            command = self._forked(command)
        elif process_type == "ray_client_server":
            # It forks for each client only to exec, and gRPC's fork handlers sometimes crash that child.
            options["env_updates"] = {**(options.get("env_updates") or {}), "GRPC_ENABLE_FORK_SUPPORT": "0"}
        if process_type == "dashboard":  # it is killed, and would leave multiprocessing's folder
            options["env_updates"] = {**(options.get("env_updates") or {}), "TMPDIR": self._spec.temp_dir}
        if "fate_share" in options and process_type != "dashboard":  # whose thread does not last
            options["fate_share"] = sys.platform == "linux"
        started = self._stock_start(command, process_type, *arguments, **options)
        self.names[started.process.pid] = process_type
        if process_type == "raylet":
            self._raylet_is_started(started.process.pid)
        return started

    def _forked(self, command: list[str]) -> list[str]:
        python, *rest = (word for word in command if word != "-u")
        is_script = python == sys.executable and rest[0].endswith(".py")
        return [*self._proxy, *rest] if self._proxy and is_script else command

    def _raylet_option(self, word: str) -> str:
        name, _, value = word.partition("=")
        if name == "--num_prestart_python_workers":
            # One that starts before its job could not take on the job's variables. Stock Ray starts one for
            # each CPU at once, which also exhausts a big node's threads.
            return f"{name}=0"
        if name == "--maximum_startup_concurrency":
            return f"{name}={self._spec.start_concurrency}"
        plain = subprocess.list2cmdline([sys.executable, "-u"]) + " "
        if name.endswith("_agent_command") and self._proxy and value.startswith(plain):
            return f"{name}={subprocess.list2cmdline(self._proxy)} {value.removeprefix(plain)}"
        return word
