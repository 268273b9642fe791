"""Import the rayrig that this file belongs to, even in a Python where it is not installed."""

import os
import sys
from importlib.machinery import PathFinder


def load_rayrig() -> None:
    if "rayrig" in sys.modules:
        return
    spec = PathFinder.find_spec("rayrig", [os.path.abspath(os.path.join(__file__, *[os.pardir] * 4))])
    if spec and spec.loader:
        from importlib.util import module_from_spec

        sys.modules["rayrig"] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules["rayrig"])
