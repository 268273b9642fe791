"""What this worker's Python has done as it started, and so whether a change of variables takes another start."""

import os
import sys
from collections.abc import Iterable

from rayrig._ray.hooks.this_node import BOOT

# What `pools.py` adds to a task's runtime_env.
INHERITED = "_RAYRIG_INHERITED"  # the modules that it may inherit, each with its package's file
IN_GROUP = "_RAYRIG_IN_GROUP"  # that it asks for GPUs of a placement group
_READ_BY = {"ray": "RAY_", "torch": "TORCH"}  # a package, and how the names of its variables begin
_SETUP_HOOK = "__RAY_WORKER_PROCESS_SETUP_HOOK_ENV_VAR"


def may_have_read(variables: Iterable[str]) -> bool:
    """Whether the loader, Python or a `.pth` file may have read one of these already."""
    unread = (INHERITED, IN_GROUP, *(prefix for package, prefix in _READ_BY.items() if package not in sys.modules))
    return any(is_customized() or not name.startswith(unread) for name in variables)


def is_customized() -> bool:
    """Whether code of the user's expects to run in each new process, before any library. Debian's own does not."""
    files = (getattr(sys.modules.get(name), "__file__", None) for name in ("sitecustomize", "usercustomize"))
    is_users = any(it and os.path.dirname(it) not in (BOOT, os.path.dirname(os.__file__)) for it in files)
    return is_users or bool(sys.gettrace()) or _SETUP_HOOK in os.environ


def package_folders() -> list[str]:
    """Where packages are installed for this Python, also by a site's module or in the Python that it is built on."""
    return [it for it in sys.path if it.endswith(("site-packages", "dist-packages"))]
