"""A runtime_env of only variables and folders, applied without the import of Ray that Ray's own script takes."""

import json
import os
import re
import runpy
import shlex
import sys

from rayrig._ray.hooks import forking, startup
from rayrig._ray.hooks.job import CONTEXT, IN_PLACE_OF

_LANGUAGE = "--language=PYTHON"


def become_the_worker_if_simple() -> None:
    """Apply such a runtime_env, and run the worker. Returns for any other, which may change the Python or wrap it."""
    context = json.loads(next((it.removeprefix(CONTEXT) for it in sys.argv if it.startswith(CONTEXT)), "{}"))
    variables, prefix = context.pop("env_vars", None) or {}, context.pop("command_prefix", None) or []
    python = context.pop("py_executable", None)
    is_simple = prefix[::2] in ([], ["cd", "&&"]) and len(prefix) < 4 and not any(context.values())
    is_simple &= python == os.environ.get(IN_PLACE_OF, sys.executable) and _LANGUAGE in sys.argv
    if not (is_simple and forking.SERVERS in os.environ):
        os.environ.pop(forking.SERVERS, None)
        return
    set_variables(variables)
    arguments = [it for it in sys.argv[1:] if it != _LANGUAGE and not it.startswith(CONTEXT)]
    has_flags_for_python = arguments[0].startswith("-")
    if not (prefix or has_flags_for_python or startup.may_have_read(variables)):
        sys.argv = arguments
        runpy.run_path(arguments[0], run_name="__main__")
        sys.exit()
    os.execvp("bash", ["bash", "-c", " ".join([*prefix, "exec", python, shlex.join(arguments)])])


def set_variables(env_vars: dict[str, str]) -> None:
    """As Ray does, which expands `${NAME}`."""
    for name, value in env_vars.items():
        os.environ[name] = re.sub(r"\$\{[A-Z0-9_]+\}", "", os.path.expandvars(value))
