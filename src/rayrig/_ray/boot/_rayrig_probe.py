"""What rayrig must know of a Python. Run as a script it prints that as JSON, in any Python 3."""

import importlib.util
import json
import os
import platform
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def describe() -> "dict[str, Any]":
    found = {"path": sys.executable, "version": platform.python_version(), "folders": sys.path[1:]}
    spec = importlib.util.find_spec("ray")
    if spec is None or not spec.origin:
        return found
    folder, names = os.path.dirname(spec.origin), {"__name__": "ray._version"}
    with open(os.path.join(folder, "_version.py")) as file:
        exec(file.read(), names)  # importing it would import all of Ray
    has_bytecode = os.path.exists(importlib.util.cache_from_source(spec.origin))
    return dict(found, ray_version=names["version"], ray_folder=folder, has_bytecode=has_bytecode)


if __name__ == "__main__":
    print("\n" + json.dumps(describe()))
