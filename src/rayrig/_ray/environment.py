"""The environment that Ray's processes and the user's command get. Nothing here imports Ray."""

import os
from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from pathlib import Path

import rayrig
from rayrig._base.environ import Changes
from rayrig._base.errors import RayrigError
from rayrig._base.host import files, network
from rayrig._base.host.limits import allowed_cores, cores_near
from rayrig._base.host.network import LOOPBACK, interfaces
from rayrig._base.model.gpu import CUDA, MASK_VARIABLES, Gpu, Vendor
from rayrig._base.settings import Settings
from rayrig._ray import interpreter, tls
from rayrig._ray.hooks import forking, job, startup, this_node, variables
from rayrig._ray.hooks.masking import has_noset
from rayrig._ray.interpreter import OLDEST_RAY as OLDEST_RAY
from rayrig._ray.interpreter import Python

FIRST_RAY_WITH_TOKENS = (2, 52)
_LARGE_CLUSTER = 100


def ray_folder() -> Path:
    return Path(_with_ray().ray_folder)


def ray_version() -> str:
    return _with_ray().ray_version


def versions(python: Python) -> dict[str, str]:
    """What must be the same on all nodes."""
    return {"Ray": python.ray_version, "Python": python.version, "rayrig": rayrig.__version__}


def token_file(folder: Path) -> Path:
    return folder / "token"


def sockets_in(folder: Path) -> list[Path]:
    """Those of the raylet and its object store."""
    found = Path(this_node.ray_temp(folder)).glob("session_[0-9]*/sockets/*")  # each worker makes session_latest anew
    return [path for path in found if path.name.startswith(("raylet", "plasma_store"))]


def for_access(environ: Mapping[str, str], folder: Path, python: Python) -> Changes:
    """What any client of the cluster needs."""
    return {
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN_PATH": str(token_file(folder)),
        "RAY_AUTH_TOKEN": None,
        "RAYRIG_SECRET": None,
        "RAY_USAGE_STATS_ENABLED": "0",
        **for_encryption(environ, folder, python),
    }


def for_encryption(environ: Mapping[str, str], folder: Path, python: Python) -> Changes:
    """TLS keeps other users out of a Ray that has no tokens. Certificates of the user's own do that as well."""
    is_users = environ.get("RAY_USE_TLS", "").lower() in ("1", "true") and this_node.VARIABLE not in environ
    return {} if is_users or python.ray_release >= FIRST_RAY_WITH_TOKENS else tls.variables(folder)


def write_credentials(folder: Path, token: str, python: Python, *addresses: str) -> None:
    """The files that `for_access` names. `addresses` are those at which others call this node."""
    files.write_private(token_file(folder), token.encode())
    if python.ray_release < FIRST_RAY_WITH_TOKENS:
        tls.write_certificates(folder, token, [*addresses, *interfaces().values()])


def for_import(environ: Mapping[str, str], folder: Path, python: Python, *, nodes: int, loopback: bool) -> Changes:
    """What Ray reads as it is imported, so all that is known before the nodes have met."""
    cores = len(allowed_cores())
    defaults = {
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # our workers already run in the right environment
        "RAY_gcs_rpc_server_reconnect_timeout_s": "300",  # outlast a paused head
        "RAY_agent_register_timeout_ms": "120000",
        "RAY_worker_register_timeout_seconds": "300",  # imports from a busy shared file system
        # A raylet that is ready before its object store otherwise sleeps a whole second.
        "RAY_raylet_client_connect_timeout_milliseconds": "20",
        "RAY_raylet_client_num_connect_attempts": "1500",
    }
    if cores > 16:  # Ray sizes these pools by the machine, in every one of its processes
        defaults |= {"RAY_worker_num_grpc_internal_threads": "2", "RAY_num_server_call_thread": "4"}
    if nodes >= _LARGE_CLUSTER:  # the head's work on these grows with the square of the nodes
        defaults |= {
            "RAY_raylet_report_resources_period_milliseconds": str(min(nodes, 1000)),
            "RAY_health_check_period_ms": "10000",
            "RAY_task_events_report_interval_ms": "5000",
        }
    return {
        **{name: environ.get(name, value) for name, value in defaults.items()},
        **for_access(environ, folder, python),
        **_bytecode_cache(environ, python),
        "PYTHONPATH": this_node.with_boot(environ.get("PYTHONPATH")),
        "_RAYRIG_BOOT": this_node.BOOT,  # for rayrig.pth, where a script replaces PYTHONPATH
        forking.THREADPOOLCTL: getattr(find_spec("threadpoolctl"), "origin", None),
        # Off, this keeps Ray from swapping 127.0.0.1 for an address that others can reach.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0" if loopback else "1",
        # A forked agent of Ray's is not the raylet's child, so it watches a pipe instead of its parent.
        "RAY_enable_pipe_based_agent_to_parent_health_check": "1",
        "RAY_ADDRESS": None,
        "RAY_API_SERVER_ADDRESS": None,
        # Those of a cluster that we are started in.
        **dict.fromkeys((this_node.VARIABLE, this_node.COMMAND, job.ENTERED, job.SUBMITTED, job.IN_PLACE_OF)),
        **dict.fromkeys((forking.SERVERS, forking.PRELOAD, startup.INHERITED)),
    }


def for_workers_alone(environ: Mapping[str, str], settings: Settings, *, is_in_a_job: bool) -> Changes:
    """What keeps a site's provisions for MPI programs from harming Ray's workers. The command itself keeps them.

    An mpirun in a task would read the job's layout, and start its ranks on the first node.
    """
    changes: Changes = {name: None for name in variables.THREAD_BINDING if name not in settings.env}
    local_ranks = {
        "PRTE_MCA_ras": "^slurm,pbs,lsf,gridengine",  # Open MPI 5
        "OMPI_MCA_ras": "^slurm,tm,lsf,gridengine",  # and 4
        "HYDRA_RMK": "user",  # MPICH
        "I_MPI_HYDRA_RMK": "user",
    }
    return changes | {name: environ.get(name, value) for name, value in local_ranks.items() if is_in_a_job}


def for_collectives(environ: Mapping[str, str], address: str, *, is_chosen: bool) -> Changes:
    """Give Gloo and RCCL the network on which this node has reached the others. Gloo would go by the host's name."""
    if not (ports := network.ports_like(address)) or (network.is_loopback(address) and not is_chosen):
        return {}
    changes: Changes = {"GLOO_SOCKET_IFNAME": environ.get("GLOO_SOCKET_IFNAME", ports[0])}
    if is_chosen or network.is_fabric(ports[0]) or not any(map(network.is_fabric, interfaces())):
        changes["NCCL_SOCKET_IFNAME"] = environ.get("NCCL_SOCKET_IFNAME", ",".join(ports))
    return changes


def for_hearing_silence(environ: Mapping[str, str], stall: float | None) -> Changes:
    """Output must not wait in a buffer, and Ray's libraries must not fill the silence with their own."""
    if not stall:
        return {}
    intervals = (f"RAY_TRAIN_{it}_WARN_INTERVAL_S" for it in ("COLLECTIVE", "CHECKPOINT_UPLOAD", "REPORT_BARRIER"))
    defaults = {"PYTHONUNBUFFERED": "1", **dict.fromkeys(intervals, str(int(2 * stall + 60)))}
    return {**{name: environ.get(name) or value for name, value in defaults.items()}, this_node.HEARS_SILENCE: "1"}


def overruled(environ: Mapping[str, str], changes: Changes) -> Iterator[str]:
    """Warnings about the variables of Ray's that the user has set, and we cannot honour."""
    for name in variables.RAY_OVERRULED:
        if environ.get(name) and environ[name] != changes.get(name) and this_node.VARIABLE not in environ:
            yield variables.no_effect(name)


def this_node_of(
    settings: Settings, cluster: str, folder: Path, address: str, vendor: Vendor | None
) -> this_node.ThisNode:
    """Without GPUs yet. `vendor` is that of the machine's real ones."""
    return this_node.ThisNode(cluster, address, str(folder), vendor, CUDA, (), (), (), bool(settings.rehearse))


def for_node(
    environ: Mapping[str, str], settings: Settings, node: this_node.ThisNode, gpus: tuple[Gpu, ...], head_address: str
) -> Changes:
    """What depends on the node's share."""
    address, vendor = node.address, node.vendor
    node = node._replace(
        variable=MASK_VARIABLES[settings.gpu_env] if (gpus[0].vendor if gpus else vendor) == "amd" else CUDA,
        ids=_mask_ids(gpus),
        keys=[gpu.key for gpu in gpus],
        cores=[_near_cores(gpu) if settings.bind_cores else [] for gpu in gpus],
    )
    changes: Changes = {
        this_node.VARIABLE: node.encode(),
        "_RAYRIG_NOSET": "1" if has_noset(environ) else None,
        forking.OFF: None if settings.fork else "1",
        "VLLM_HOST_IP": address,
        **bypassing_proxies(environ, address, head_address),
    }
    if vendor or node.pretend:
        changes |= {**node.mask(node.ids), "GPU_DEVICE_ORDINAL": None}
    if vendor == "amd":
        changes[this_node.INHERITED_ROCR] = environ.get(this_node.ROCR)
    if vendor == "nvidia":
        changes["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
    return changes | for_collectives(environ, address, is_chosen=bool(settings.interface))


def for_drivers(environ: Mapping[str, str], ray_address: str, dashboard_port: int) -> Changes:
    return {
        "RAY_ADDRESS": ray_address,
        "RAY_DASHBOARD_ADDRESS": f"http://{LOOPBACK}:{dashboard_port}",  # for `serve`
        # Ray's own template for Slurm has taught many scripts to read these.
        "ip_head": ray_address,
        "redis_password": environ.get("redis_password", ""),
    }


def bypassing_proxies(environ: Mapping[str, str], *addresses: str) -> Changes:
    if not any(name.lower() in ("http_proxy", "https_proxy", "all_proxy", "grpc_proxy") for name in environ):
        return {}
    listed = f"{environ.get('no_proxy', '')},{environ.get('NO_PROXY', '')}".split(",")
    direct = dict.fromkeys(filter(None, [*map(str.strip, listed), "localhost", LOOPBACK, *addresses]))
    return dict.fromkeys(("no_proxy", "NO_PROXY"), "*" if "*" in direct else ",".join(direct))


def has_bytecode() -> bool:
    return _with_ray().has_bytecode


def _with_ray() -> Python:
    if not (python := interpreter.ours()).ray_version:
        raise RayrigError("Ray is not installed in this Python", "Install it: pip install 'ray[default]'")
    return python


def _bytecode_cache(environ: Mapping[str, str], python: Python) -> Changes:
    """Without cached bytecode every process compiles Ray anew, which doubles the work of starting."""
    can_write = os.access(python.ray_folder, os.W_OK) and not environ.get("PYTHONDONTWRITEBYTECODE")
    if python.has_bytecode or can_write:
        return {}
    cache = Path(environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "rayrig", "bytecode")
    return {"PYTHONDONTWRITEBYTECODE": None, "PYTHONPYCACHEPREFIX": environ.get("PYTHONPYCACHEPREFIX", str(cache))}


def _mask_ids(gpus: tuple[Gpu, ...]) -> list[str]:
    # CUDA can name a MIG instance only by its UUID.
    by_uuid = any(gpu.vendor == "nvidia" and gpu.partition is not None for gpu in gpus)
    return [gpu.uuid if by_uuid and gpu.uuid else str(gpu.index) for gpu in gpus]


def _near_cores(gpu: Gpu) -> list[int]:
    if gpu.numa_node is None:
        return []
    return sorted(cores_near(gpu.numa_node) & allowed_cores() or allowed_cores())
