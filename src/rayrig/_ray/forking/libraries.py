"""NumPy, Arrow and PyTorch in a fork. They are loaded already, and must behave as if the program had done that."""

import functools
import os
import sys
from collections.abc import Mapping
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

from rayrig._ray.forking.imports import Import

_SETS_THREADS = ("set_omp_num_threads_if_unset", "set_num_threads_env_vars_if_unset")  # to Ray 2.60, and after


def reseed() -> None:
    """Python reseeds `random` after a fork; these do not."""
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()


class Hidden:
    """Packages that appear when a plain worker would load them, with the threads that Ray has asked for by then."""

    def __init__(self, imports: Mapping[str, Import]) -> None:
        self._imports = imports
        self._modules = {
            package: {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] == package}
            for package in imports
        }
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name) if name in self._modules else None
        if not (spec and spec.loader and spec.origin == self._modules[name][name].__file__):
            return None
        spec.loader.exec_module = functools.partial(self._show, name)  # type: ignore[method-assign]
        return spec

    def _show(self, package: str, _: ModuleType) -> None:
        if package != "numpy" and "numpy" in self._modules:
            __import__("numpy")
        sys.modules.update(self._modules.pop(package))
        os.environ.update(self._imports[package].written)
        if package == "numpy":
            _size_pools("blas", "OPENBLAS_NUM_THREADS")
        elif package == "torch":
            _size_pytorchs_pool()


def size_pools_at_the_first_task() -> None:
    """A plain worker would load the modules of --preload then, after Ray has set OMP_NUM_THREADS."""
    import ray._private.utils as utils

    name = next(name for name in _SETS_THREADS if hasattr(utils, name))
    stock = getattr(utils, name)

    def on_first_task() -> object:
        setattr(utils, name, stock)
        answer = stock()
        _size_pools("blas", "OPENBLAS_NUM_THREADS")
        _size_pools("openmp", "OMP_NUM_THREADS")
        if "torch" in sys.modules:
            _size_pytorchs_pool()
        return answer

    setattr(utils, name, on_first_task)


def _size_pools(kind: str, variable: str) -> None:
    cores = len(os.sched_getaffinity(0))
    if (threads := _asked_for(variable) or cores) > 1:
        sys.modules["threadpoolctl"].threadpool_limits(min(threads, cores) if kind == "blas" else threads, kind)


def _size_pytorchs_pool() -> None:
    """MKL keeps it to one thread for each physical core."""
    if (threads := _asked_for("MKL_NUM_THREADS") or len(os.sched_getaffinity(0))) > 1:
        torch, cores = sys.modules["torch"], sys.modules["psutil"].cpu_count(logical=False) or threads
        torch.set_num_threads(min(threads, cores) if torch.backends.mkl.is_available() else threads)


def _asked_for(variable: str) -> int:
    counts = (os.environ.get(name, "").partition(",")[0].strip() for name in (variable, "OMP_NUM_THREADS"))
    return next((int(it) for it in counts if it.isdecimal() and int(it)), 0)
