"""Libraries in a fork. They are loaded already, and must behave as if the program had done that."""

import functools
import os
import sys
from collections.abc import Collection, Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec, spec_from_file_location
from types import ModuleType

from rayrig._ray.forking.imports import Import
from rayrig._ray.hooks.first_import import LIBRARIES
from rayrig._ray.hooks.forking import PRELOAD, THREADPOOLCTL

_OF_ALL_WORKERS = {"numpy", "pyarrow"}
_SETS_THREADS = ("set_omp_num_threads_if_unset", "set_num_threads_env_vars_if_unset")  # to Ray 2.60, and after


def reseed() -> None:
    """Python reseeds `random` after a fork; these do not."""
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()


@functools.cache
def threadpoolctl() -> ModuleType:
    """rayrig's own, since the job's Python may have none. It has a name of its own, and leaves no variable set."""
    spec, environ = spec_from_file_location("_rayrig_pools", os.environ.get(THREADPOOLCTL, "")), dict(os.environ)
    if not (spec and spec.loader):
        raise ImportError
    module = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    for name in os.environ.keys() - environ.keys():
        del os.environ[name]
    return module


def pools() -> frozenset[str]:
    """The files of the loaded libraries that have a pool of threads."""
    return frozenset(it["filepath"] for it in threadpoolctl().threadpool_info())


class Hidden:
    """Packages that appear when a plain worker would load them, with the threads that Ray has asked for by then.

    Those that the task has been found to import all appear with the first of them, since they refer to each other.
    """

    def __init__(self, imports: Mapping[str, Import], pools_of_all: frozenset[str]) -> None:
        self._imports, self._pools_of_all = imports, pools_of_all
        of_the_task = LIBRARIES if imports.keys() - _OF_ALL_WORKERS else ()
        self._modules: dict[str, dict[str, ModuleType]] = {}
        for package in (it for it in (*imports, *of_the_task) if it in (*_OF_ALL_WORKERS, *LIBRARIES)):
            if package in sys.modules and package not in os.environ.get(PRELOAD, "").split(","):
                names = [name for name in sys.modules if f"{name}.".startswith(f"{package}.")]
                self._modules[package] = {name: sys.modules.pop(name) for name in names}
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in self._modules else None
        if not (spec and spec.loader and spec.origin == self._modules[name][name].__file__):
            return None
        spec.loader.exec_module = functools.partial(self._show, name)  # type: ignore[method-assign]
        return spec

    def _show(self, package: str, _: ModuleType) -> None:
        if package != "numpy" and "numpy" in self._modules:
            __import__("numpy")
        if package in _OF_ALL_WORKERS:
            sys.modules.update(self._modules.pop(package))
            os.environ.update(self._imports[package].written)
            if package == "numpy":
                _size_pools("blas", "OPENBLAS_NUM_THREADS", self._pools_of_all or None)
            return
        shown = [it for it in self._modules if it not in _OF_ALL_WORKERS]
        if "pyarrow" in self._modules and shown != ["torch"]:
            __import__("pyarrow")
        for name in shown:
            sys.modules.update(self._modules.pop(name))
        for imported in (it for name, it in self._imports.items() if name not in _OF_ALL_WORKERS):
            os.environ.update(imported.written)
        if "torch" in shown:
            _size_pytorchs_pool()
        if shown != ["torch"]:  # such as SciPy's
            others = {it for it in pools() - self._pools_of_all if "/torch/" not in it}
            _size_pools("blas", "OPENBLAS_NUM_THREADS", others)
            _size_pools("openmp", "OMP_NUM_THREADS", others)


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


def _size_pools(kind: str, variable: str, only: Collection[str] | None = None) -> None:
    cores = len(os.sched_getaffinity(0))
    if (threads := _asked_for(variable) or cores) > 1:
        for pool in threadpoolctl().ThreadpoolController().select(user_api=kind).lib_controllers:
            if only is None or pool.filepath in only:
                pool.set_num_threads(min(threads, cores) if kind == "blas" else threads)


def _size_pytorchs_pool() -> None:
    """MKL keeps it to one thread for each physical core."""
    if (threads := _asked_for("MKL_NUM_THREADS") or len(os.sched_getaffinity(0))) > 1:
        torch, cores = sys.modules["torch"], sys.modules["psutil"].cpu_count(logical=False) or threads
        torch.set_num_threads(min(threads, cores) if torch.backends.mkl.is_available() else threads)


def _asked_for(variable: str) -> int:
    counts = (os.environ.get(name, "").partition(",")[0].strip() for name in (variable, "OMP_NUM_THREADS"))
    return next((int(it) for it in counts if it.isdecimal() and int(it)), 0)
