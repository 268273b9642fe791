"""Who an environment variable is for."""

import re
from collections.abc import Mapping

# What describes a host, a login or a job step, and is wrong anywhere else.
OF_ONE_HOST = re.compile(
    r"HOST(NAME)?|TMP(DIR)?|TEMP|DISPLAY|TERM|SHLVL|_|(OLD)?PWD|(SSH|XDG_RUNTIME|XDG_SESSION|DBUS)_.*|KRB5CCNAME"
    r"|[A-Z]+_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|ZE_AFFINITY_MASK|VLLM_HOST_IP|(SLURMD|SLINGSHOT)_.*"
    r"|SLURM_((NODE|PROC|LOCAL|STEP_?)ID|.*_ON_NODE|(JOB|STEP)_GPUS|TOPOLOGY_.*|TASK_PID|CPU_BIND.*)"
)
# Sites export these for MPI ranks, which each have cores of their own. Every worker would bind itself to the same core.
THREAD_BINDING = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")
# What decides which Python runs, and what it can import.
OF_THE_PYTHON = re.compile(r"PATH|LD_LIBRARY_PATH|PYTHON(PATH|HOME|USERBASE|NOUSERSITE)|VIRTUAL_ENV|CONDA_PREFIX")

# Ray's own, in three kinds. One that is in none is taken to be for the daemons, which honours it in any case.
RAY_IN_PROGRAMS = re.compile(
    r"RAY_((AIR|CGRAPH|CHDIR|CLIENT|DATA|DEDUP|EXPERIMENTAL|RLLIB|SERVE|TQDM|TRAIN|TUNE|DAG|VLLM)_.*|DEBUG(_.*)?"
    r"|ACCEL_ENV_VAR_OVERRIDE_ON_ZERO|COLOR_PREFIX|DASHBOARD_ADDRESS|DISABLE_(IMPORT_WARNING|WORKER_LOG_PREFIX)"
    r"|ENABLE_(AUTO_CONNECT|UV_RUN_RUNTIME_ENV|RECORD_ACTOR_TASK_LOGGING|ZERO_COPY_TORCH_TENSORS)|FLUSH_DRIVER_LOGS"
    r"|IGNORE_UNHANDLED_ERRORS|JOB_(CONFIG_JSON_ENV_VAR|HEADERS|ID|SUBMIT_HOOK)|LOGG(ER_LEVEL|ING_CONFIG_ENCODING)"
    r"|LOG_TO_DRIVER(_EVENT_LEVEL)?|MAX_APPLICATION_ERROR_LENGTH|NAMESPACE|OVERRIDE_(DASHBOARD_URL|JOB_RUNTIME_ENV)"
    r"|PICKLE_VERBOSE_DEBUG|PROFILING|RUNTIME_ENV(_HOOK|_IGNORE_GITIGNORE)?|SCHEDULER_EVENTS|START_HOOK|USE_UVLOOP"
    r"|WARN_BLOCKING_GET_INSIDE_ASYNC|WORKER_PROCESS_SETUP_HOOK_LOAD_TIMEOUT|NIXL_.*|NUM_THREADS_ENV_VARS"
    r"|DISABLE_FAILURE_SIGNAL_HANDLER|OVERRIDE_RUNTIME_ENV_DEFAULT_EXCLUDES|RAYLET_PID)"
)
RAY_IN_DAEMONS = re.compile(
    r"RAY_([a-z]\w*|(BACKEND_LOG|DASHBOARD|DEFAULT|EXPORT|GCS|GRACEFUL_SHUTDOWN|JEMALLOC|LOG_MONITOR"
    r"|REDIS|ROTATION|RUNTIME_ENV|TLS|TPU)_.*|DISABLE_DASHBOARD_LOG_INFO|ENABLE_(GCS_LEADER_ELECTION|MAC_.*)"
    r"|HEALTHCHECK_EXPIRATION_S|LD_PRELOAD(_ON_WORKERS)?|LOG_TO_STDERR|NUM_REDIS_GET_RETRIES|TMPDIR|USE_TLS"
    r"|OBJECT_STORE_ALLOW_SLOW_STORAGE|OVERRIDE_(LABELS|RESOURCES|NODE_ID_FOR_TESTING)"
    r"|CLOUD_INSTANCE_ID|ENABLE_PYTHON_RAY_EVENT_TYPES|INTERNAL_MEM_PROFILE_.*)"
)
_TOKEN = "each cluster has a token of its own"
RAY_OVERRULED = {
    "RAY_AUTH_MODE": _TOKEN,
    "RAY_AUTH_TOKEN": _TOKEN,
    "RAY_AUTH_TOKEN_PATH": _TOKEN,
    "RAY_ADDRESS": "the command gets the address of its own cluster",
    "RAY_API_SERVER_ADDRESS": "the command gets the address of its own cluster",
    "RAY_USAGE_STATS_ENABLED": "rayrig sends no statistics",
    "RAY_USE_MULTIPROCESSING_CPU_COUNT": "--cpus sets the number of CPUs",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "--interface chooses the network",
    "RAY_enable_pipe_based_agent_to_parent_health_check": "Ray's agents need it as rayrig starts them",
}


def is_for_daemons(name: str) -> bool:
    is_rays = name.startswith("RAY_") or name == "TMPDIR"
    return is_rays and name not in RAY_OVERRULED and not RAY_IN_PROGRAMS.fullmatch(name)


def no_effect(name: str) -> str:
    return f"{name} has no effect: {RAY_OVERRULED[name]}"


def image_in(environ: Mapping[str, str]) -> str | None:
    """The image of the Apptainer or Singularity container that a process with these variables is in."""
    return environ.get("APPTAINER_CONTAINER") or environ.get("SINGULARITY_CONTAINER")


def outside_its_tasks(image: str) -> str:
    wrap = f"--wrap 'apptainer exec {image}'"
    return f"the program is in the container {image}, and its tasks would run outside it. Give rayrig {wrap}"
