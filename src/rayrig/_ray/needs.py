"""Every private name of Ray's that we rely on, by what it is for. Each node checks them as it starts.

A name is `module:attribute`, with the parameters that we pass in brackets, and alternatives between bars.
"""

import functools
import inspect
import re
from importlib import import_module

FAST_START = "the fast start"
ISOLATION = "GPU isolation"
JOBS = "passing the driver's variables to tasks"
QUEUE = "watching for impossible requests"
ACTIVITY = "watching for stuck and idle programs"
EVICTIONS = "keeping within the job's memory"
OWN_RAY = "starting a second Ray"
REREADING = "changing Ray's variables after its import"
PRELOAD = "--preload"
SPARES = "starting a GPU task's worker ahead of time"
DRAINING = "giving nodes back"
METRICS = "asking for the token on the metrics port"
DASHBOARD_METRICS = "asking for the token on the dashboard's metrics port"
NO_PROBES = "keeping Ray from asking cloud metadata services"
COMMANDS = "catching `ray start` and `ray stop`"
CLIENTS = "finding the dashboard"
SUBMITTING = "passing the script's variables to a Ray job"
STOCK_VIEW = "comparing stock Ray's sizes with the real limits"
TUNE_LINE = "counting GPUs by type in Tune"
TUNE_TABLE = "keeping Tune's table from hiding a stall"
STATUS_LINES = "keeping a worker's status line from hiding a stall"
NOTICE = "giving Ray Train notice"
HTTP_GUARD = "keeping other users from Ray's HTTP servers"
PACKAGES = "telling a task's files from its working_dir"
STORAGE = "checking the default storage_path"
WARM_TRAIN = "giving Train's workers their libraries"
TUNE_NAMES = "naming Tune's trials"
DEBUGGER = "keeping other users from a breakpoint"

_NODE, _WORKER, _UTILS, _CORE = "ray._private.node", "ray._private.worker", "ray._private.utils", "ray._raylet"
_AMD = "ray._private.accelerators.amd_gpu:AMDGPUAcceleratorManager"
_NVIDIA = "ray._private.accelerators.nvidia_gpu:NvidiaGPUAcceleratorManager"
_PARAMETERS, _KV = "ray._private.parameter:RayParams", "ray.experimental.internal_kv"
_TABLES, _MESSAGES = f"{_CORE}:GlobalStateAccessor", "ray.core.generated"

NEEDS = {
    FAST_START: (
        f"{_NODE}:Node(head, shutdown_at_exit, spawn_reaper)",
        *(f"{_NODE}:Node.{it}" for it in ("start_head_processes", "start_ray_client_server", "get_gcs_client")),
        *(f"{_NODE}:Node.{it}" for it in ("start_raylet", "get_session_dir_path", "gcs_address", "node_id")),
        f"{_NODE}:Node.start_api_server(include_dashboard, raise_on_failure)",
        "ray._private.services:start_ray_process(command, process_type, fate_share, env_updates)",
        f"{_PARAMETERS}(node_ip_address, node_name, gcs_address, num_cpus, num_gpus, memory, object_store_memory)",
        f"{_PARAMETERS}(resources, labels, temp_dir, dashboard_host, no_monitor, worker_port_list, gcs_server_port)",
        f"{_PARAMETERS}(node_manager_port, object_manager_port, metrics_agent_port, metrics_export_port)",
        f"{_PARAMETERS}(runtime_env_agent_port, dashboard_agent_listen_port, worker_path, setup_worker_path)",
        f"{_NVIDIA}._gpu_name_to_accelerator_type",
        f"{_NVIDIA}.get_current_node_accelerator_type",
        f"{_CORE}:Config.initialize",
        f"{_CORE}:ActorClassID.from_random",
        f"{_CORE}:InnerGcsClient.internal_kv_put",
        f"{_MESSAGES}.gcs_pb2:GcsNodeInfo",
    ),
    ISOLATION: (
        f"{_PARAMETERS}(worker_path)",
        f"{_WORKER}:Worker.get_accelerator_ids_for_accelerator_resource",
        *(f"{_WORKER}:Worker.{it}" for it in ("actor_id", "current_task_name")),
        f"{_WORKER}:Worker.should_capture_child_tasks_in_placement_group",
        f"{_WORKER}:global_worker",
        f"{_UTILS}:set_visible_accelerator_ids",
        "ray._private.function_manager:FunctionActorManager.get_execution_info",
        "ray._private.function_manager:FunctionActorManager.get_task_counter",
        "ray._private.function_manager:FunctionExecutionInfo(function, function_name, max_calls)",
        "ray._private.runtime_env.setup_hook:load_and_execute_setup_hook",
        "ray.remote_function:RemoteFunction._remote(serialized_runtime_env_info)",
        "ray.actor:ActorClass._remote",
        f"{_CORE}:CoreWorker.resource_ids",
        f"{_CORE}:CoreWorker.get_job_config",
        f"{_NVIDIA}.set_current_process_visible_accelerator_ids",
        f"{_AMD}.get_current_node_num_accelerators",
    ),
    JOBS: (
        f"{_PARAMETERS}(worker_path, setup_worker_path)",
        f"{_KV}:_internal_kv_put",
        f"{_KV}:_internal_kv_get",
        f"{_CORE}:GcsClient",
        f"{_CORE}:InnerGcsClient.internal_kv_get",
    ),
    QUEUE: (
        *(f"{_CORE}:InnerGcsClient.{it}" for it in ("get_cluster_resource_state", "get_all_node_info")),
        *(f"{_CORE}:InnerGcsClient.internal_kv_{it}" for it in ("put", "exists")),
        f"{_MESSAGES}.autoscaler_pb2:GetClusterResourceStateReply",
        f"{_MESSAGES}.autoscaler_pb2:NodeStatus",
    ),
    ACTIVITY: (
        "ray._private.internal_api:node_stats",
        f"{_WORKER}:_post_init_hooks",
        *(f"{_KV}:_internal_kv_{it}" for it in ("put", "exists")),
        *(f"{_CORE}:InnerGcsClient.internal_kv_{it}" for it in ("keys", "multi_get", "del")),
        f"{_CORE}:InnerGcsClient.get_all_job_info",
        f"{_CORE}:GcsClientOptions.create",
        *(f"{_TABLES}.get_{it}" for it in ("node_table", "actor_table", "placement_group_table", "task_events")),
        *(f"{_MESSAGES}.gcs_pb2:{it}" for it in ("ActorTableData", "PlacementGroupTableData", "TaskEvents")),
        f"{_MESSAGES}.common_pb2:PlacementStrategy",
    ),
    EVICTIONS: (
        "ray._private.serialization:SerializationContext._deserialize_object(data, metadata, object_ref)",
        f"{_WORKER}:Worker.current_task_id",
        f"{_UTILS}:set_visible_accelerator_ids",
    ),
    OWN_RAY: (f"{_PARAMETERS}(worker_path)",),
    REREADING: (f"{_CORE}:Config.initialize", "ray._private.ray_constants:ENABLE_RAY_CLUSTER"),
    PRELOAD: (f"{_UTILS}:set_omp_num_threads_if_unset | {_UTILS}:set_num_threads_env_vars_if_unset",),
    SPARES: (
        f"{_MESSAGES}.node_manager_pb2:PrestartWorkersRequest",
        f"{_MESSAGES}.node_manager_pb2_grpc:NodeManagerServiceStub",
        f"{_CORE}:CoreWorker.get_current_runtime_env",
        f"ray._private.grpc_utils:init_grpc_channel | {_UTILS}:init_grpc_channel",
    ),
    DRAINING: (
        f"{_CORE}:InnerGcsClient.drain_node",
        f"{_MESSAGES}.autoscaler_pb2:DRAIN_NODE_REASON_IDLE_TERMINATION",
        f"{_MESSAGES}.common_pb2:DRIVER",
    ),
    METRICS: ("ray._private.prometheus_exporter:PrometheusStatsExporter.serve_http",),
    DASHBOARD_METRICS: ("ray.dashboard.head:prometheus_client",),
    NO_PROBES: (
        "ray._common.usage.usage_lib:get_cloud_from_metadata_requests"
        " | ray._private.usage.usage_lib:get_cloud_from_metadata_requests",
    ),
    COMMANDS: ("ray.scripts.scripts:cli",),
    CLIENTS: ("ray.dashboard.modules.dashboard_sdk:get_job_submission_client_cluster_info(address)",),
    SUBMITTING: ("ray.dashboard.modules.job.sdk:JobSubmissionClient.submit_job(runtime_env)",),
    STOCK_VIEW: ("ray._common.utils:get_system_memory", f"{_UTILS}:get_num_cpus"),
    TUNE_LINE: ("ray.tune.execution.tune_controller:TuneController._used_resources_string",),
    STATUS_LINES: (f"{_UTILS}:Unbuffered.write",),
    TUNE_TABLE: tuple(
        f"ray.tune.experimental.output:ProgressReporter.{it}" for it in ("print_heartbeat(force)", "_heartbeat_freq")
    ),
    # A Ray without `get_preemption_info` has only the second.
    NOTICE: (
        "ray.train.v2._internal.execution.preemption:_get_draining_nodes | ray._private.state:state.get_draining_nodes",
    ),
    HTTP_GUARD: ("ray.dashboard.modules.job.job_head:JobAgentSubmissionClient",),
    PACKAGES: ("ray._private.runtime_env.packaging:download_and_unpack_package",),
    STORAGE: ("ray.tune.execution.tune_controller:TuneController(storage)",),
    WARM_TRAIN: (
        "ray.train.v2._internal.execution.worker_group.worker_group:WorkerGroup._create_workers",
        "ray.train.v2._internal.util:ObjectRefWrapper",
    ),
    TUNE_NAMES: ("ray.tune.trainable.trainable:Trainable.reset",),
    DEBUGGER: ("ray.util.rpdb:_RemotePdb.listen",),
}
# The others are in modules that few processes import, and are checked by each that does.
AT_THE_START = (FAST_START, ISOLATION, JOBS, QUEUE, ACTIVITY, EVICTIONS)


def missing(purpose: str) -> str | None:
    """The first name for this purpose that the installed Ray lacks."""
    return next((name for name in NEEDS[purpose] if not any(map(_exists, name.split(" | ")))), None)


def parts_of(name: str) -> tuple[str, list[str], list[str]]:
    """The module, the attributes on the way, and the parameters."""
    module, path, *parameters = filter(None, re.split(r"[:(), ]+", name))
    return module, path.split("."), parameters


def _exists(name: str) -> bool:
    module, path, parameters = parts_of(name)
    try:
        found = functools.reduce(getattr, path, import_module(module))
    except (ImportError, AttributeError):
        return False
    return not parameters or {*parameters} <= {*inspect.signature(found).parameters}  # type: ignore[arg-type]
