"""Which workers are forked, and from which server. See `_ray/forking/preload.py`."""

import contextlib
import itertools
import json
import os
import socket
import sys
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, Any

from rayrig._ray.hooks import job
from rayrig._ray.hooks.startup import INHERITED, is_customized, package_folders

SERVERS, PRELOAD = "_RAYRIG_WORKER_SERVERS", "_RAYRIG_PRELOAD"  # how their sockets' paths begin; what --preload names
OFF = "_RAYRIG_NO_FORK"
THREADPOOLCTL = "_RAYRIG_THREADPOOLCTL"  # the file of that module, where rayrig is installed
UNFORKABLE = "!"  # ends the name of a file that says: that server's import is harmless, but cannot be forked
_MOST_SERVERS = 4  # of one job on one node, for workers whose variables differ


def stand_in_for_a_fork() -> None:
    """Returns if this worker has to start the plain way."""
    is_declined, modules = __import__("_rayrig_proxy").is_declined, json.loads(os.environ.get(INHERITED) or "[]")
    for chain in _chains(modules):
        # Each server forks the next, which imports one more. The last takes us, unless one of them cannot be had.
        # It is usually there already. On the way back from it, those that were a wrong guess make room.
        for link in (*reversed(chain), *chain[1:]) if modules else ():
            is_declined(link, sys.argv, modules)
        for length in reversed(range(len(modules))):
            late = modules[length : length + 1] if os.path.exists(chain[length + 1] + UNFORKABLE) else []
            is_declined(chain[length], sys.argv, modules[:length], late) if length or late else None
        if not is_declined(chain[0], sys.argv):
            return


def ask_for_branches() -> None:
    """Have the servers made that a worker like us would be forked from. No script goes with the request.

    It stops at a library outside site-packages, since a server would not see the command change that.
    """
    is_declined, packages = __import__("_rayrig_proxy").is_declined, tuple(package_folders())
    modules = list(itertools.takewhile(lambda it: it[1].startswith(packages), json.loads(os.environ[INHERITED])))
    for chain in _chains(modules) if modules else ():
        answers = [is_declined(link, [], modules) for link in chain[:-1]]
        if os.path.exists(chain[1]) or not answers[0]:  # or that server has found that none can fork
            return


def _chains(modules: Sequence[Sequence[str]]) -> Iterator[list[str]]:
    """For each of the job's servers, started if need be: its socket, and those of its branches for these modules."""
    job_id = os.environ.get("RAY_JOB_ID")
    if not job_id or SERVERS not in os.environ or (is_customized() and PRELOAD not in os.environ):
        return
    for number in range(_MOST_SERVERS):
        start_server(path := server_path(os.environ[SERVERS], job_id, number), os.environ)
        yield [branch_path(path, modules[:length]) for length in range(len(modules) + 1)]


def branch_path(first: str, modules: Sequence[Sequence[str]]) -> str:
    """That of the server which descends from the first, and has these modules."""
    return f"{first}-{zlib.crc32(json.dumps(modules).encode()):x}" if modules else first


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
