"""Which workers are forked, and from which server. See `_ray/forking/preload.py`."""

import contextlib
import os
import socket
import sys
from collections.abc import Mapping
from typing import IO, Any

from rayrig._ray.hooks import job
from rayrig._ray.hooks.this_node import BOOT

SERVERS, PRELOAD = "_RAYRIG_WORKER_SERVERS", "_RAYRIG_PRELOAD"  # how their sockets' paths begin; what --preload names
TORCH = "_RAYRIG_TORCH"  # in the runtime_env of a task that may inherit PyTorch: the file that its submitter has
OFF = "_RAYRIG_NO_FORK"
WITH_TORCH = "t"  # ends the path of the server that another has forked, and that has imported PyTorch
_MOST_SERVERS = 4  # of one job on one node, for workers whose variables differ
_SETUP_HOOK = "__RAY_WORKER_PROCESS_SETUP_HOOK_ENV_VAR"


def stand_in_for_a_fork() -> None:
    """Returns if this worker has to start the plain way."""
    job_id = os.environ.get("RAY_JOB_ID")
    if not job_id or SERVERS not in os.environ or (_is_customized() and PRELOAD not in os.environ):
        return
    is_declined = __import__("_rayrig_proxy").is_declined
    for number in range(_MOST_SERVERS):
        start_server(path := server_path(os.environ[SERVERS], job_id, number), os.environ)
        if torch := os.environ.get(TORCH):
            is_declined(path, sys.argv, torch=torch)  # it starts the next one, if need be
            is_declined(path + WITH_TORCH, sys.argv, torch=torch)
        if not is_declined(path, sys.argv):
            return


def server_path(beginning: str, job_id: str, number: int = 0) -> str:
    return f"{beginning}{job_id}-{number}"


def start_server(path: str, environ: Mapping[str, str]) -> IO[bytes] | None:
    """Returns its output, if we are the first to ask."""
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            listener.bind(path)
        except OSError:
            return None
        listener.listen(1024)
        import subprocess

        command = [sys.executable, "-m", "rayrig._ray.forking.preload", str(listener.fileno())]
        pipes: Any = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "pass_fds": [listener.fileno()]}
        starter = subprocess.Popen(command, env=environ, start_new_session=True, **pipes)
        starter.wait(240)
        return starter.stdout


def ask_for_a_spare(worker: Any) -> None:
    """A worker seldom gets a second GPU task, so the next one starts now."""
    if SERVERS in os.environ and (job_id := os.environ.get("RAY_JOB_ID")):
        with contextlib.suppress(OSError, ValueError, AttributeError):
            job.ask("start_a_spare", job_id, worker.core_worker.get_current_runtime_env())


def tell_of_a_lost_server() -> None:
    """Its workers have died with it, so a failure of the program may follow that is not the program's own."""
    with contextlib.suppress(OSError, ValueError, KeyError):
        job.ask("note_a_lost_server")


def _is_customized() -> bool:
    """By code of the user's that expects to run in each new process, before any library. Debian's own does not."""
    files = (getattr(sys.modules.get(name), "__file__", None) for name in ("sitecustomize", "usercustomize"))
    is_users = any(it and os.path.dirname(it) not in (BOOT, os.path.dirname(os.__file__)) for it in files)
    return is_users or bool(sys.gettrace()) or _SETUP_HOOK in os.environ
