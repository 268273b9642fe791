"""Ray on whatever machines you were given, with the right GPU in every task.

Modules whose names start with an underscore are private.
"""

# Every Python process of a cluster imports this file, so it imports nothing until asked.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from rayrig._api import Cluster, attach, cluster, init
    from rayrig._base.errors import RayrigError

__version__ = "0.2.0"
__all__ = ["Cluster", "RayrigError", "attach", "cluster", "init"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'rayrig' has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module("rayrig._base.errors" if name == "RayrigError" else "rayrig._api"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
