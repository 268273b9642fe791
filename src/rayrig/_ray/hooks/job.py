"""The first thing a worker does: take on the variables, folder, limits and Python of its job's driver."""

import contextlib
import json
import os
import socket
import sys
from typing import Any

from rayrig._ray.hooks import startup, this_node
from rayrig._ray.hooks.standing import Standing

JOB_SERVER, ENTERED = "_RAYRIG_JOBS", "_RAYRIG_JOB"
PYTHON, IN_PLACE_OF, WARNING = "_RAYRIG_JOB_PYTHON", "_RAYRIG_NODE_PYTHON", "_RAYRIG_JOB_WARNING"
SUBMITTED = "_RAYRIG_SUBMITTED"  # in the runtime_env of a Ray job, which has no id yet when its variables are stored
NODES_PATH = "_RAYRIG_NODE_PYTHONPATH"
EARLIER_JOB, EARLIER_VARIABLES = "earlier", "_RAYRIG_EARLIER_VARIABLES"  # see `_ray/forking/prewarm.py`
CONTEXT = "--serialized-runtime-env-context="
Entry = tuple[dict[str, str | None], str | None, Any]  # changes to the environment, the folder, and a Standing


def enter_before_the_runtime_env() -> None:
    """Ray's agent has put a working_dir in front of the node's PYTHONPATH, where the job's own belongs."""
    position = next((at for at, word in enumerate(sys.argv) if word.startswith(CONTEXT)), None)
    context = json.loads(sys.argv[position].removeprefix(CONTEXT)) if position else {}
    env_vars = context.get("env_vars") or {}
    enter(env_vars.get(SUBMITTED), env_vars)
    if position and (of_the_node := os.environ.get(NODES_PATH)) and of_the_node in env_vars.get("PYTHONPATH", ""):
        env_vars["PYTHONPATH"] = env_vars["PYTHONPATH"].replace(of_the_node, os.environ["PYTHONPATH"])
        sys.argv[position] = CONTEXT + json.dumps(context)


def enter(job: str | None = None, env_vars: dict[str, str] | None = None) -> None:
    """It may start this script anew, since loaders and Python itself read their variables only once."""
    job, has_changed = job or os.environ.get(SUBMITTED) or os.environ.get("RAY_JOB_ID"), False
    if job and JOB_SERVER in os.environ and os.environ.get(ENTERED) != job:
        changes, folder, standing = ask("entry_of", job, env_vars or {})
        this_node.apply({**changes, ENTERED: job})
        has_changed = (bool(standing) and Standing(*standing).adopt()) or startup.may_have_read(changes)
        with contextlib.suppress(OSError):  # it has been removed since
            before = os.getcwd()
            os.chdir(folder or os.curdir)
            has_changed |= os.getcwd() != before  # a relative PYTHONPATH starts from there
    # A runtime_env may have chosen a third Python, which then stays.
    python = os.environ[PYTHON] if os.environ.get(IN_PLACE_OF) == sys.executable else sys.executable
    if has_changed or python != sys.executable:
        os.execv(python, [python, *sys.orig_argv[1:]])


def ask(*question: object) -> Any:
    """Put a question to this node's job server; see `_ray/jobs.py`."""
    with socket.socket(socket.AF_UNIX) as node, node.makefile("rb") as answer:
        node.settimeout(300)
        node.connect(os.environ[JOB_SERVER])
        node.sendall(json.dumps(question).encode() + b"\n")
        return json.load(answer)
