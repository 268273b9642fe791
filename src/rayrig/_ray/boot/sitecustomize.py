"""Run by every Python in the cluster as it starts: install our hooks, then run the site's own file."""

import os
import sys
from importlib.machinery import PathFinder


def _install_hooks() -> None:
    if sys.version_info >= (3, 10):  # noqa: UP036 - the command may start any Python
        __import__("_rayrig_locate").load_rayrig()
        from rayrig._ray import hooks

        hooks.install()


def _run_the_one_we_hide() -> None:
    others = [path for path in sys.path if not os.path.exists(os.path.join(path, "_rayrig_locate.py"))]
    spec = PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        from importlib.util import module_from_spec

        sys.modules["sitecustomize"] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules["sitecustomize"])


_install_hooks()
_run_the_one_we_hide()
