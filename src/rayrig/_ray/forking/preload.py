"""preload FD: the fork server for one job's workers, on a listening socket. Its first line of output is its verdict."""

import contextlib
import importlib
import json
import os
import site
import socket
import sys
import threading
from collections.abc import Iterable
from importlib.machinery import PathFinder
from pathlib import Path
from typing import NoReturn

if __name__ == "__main__":
    _USERS_FOLDER = sys.path.pop(0)  # it may hold a `random.py`, so Ray comes first
    if os.fork():  # a worker's children end with it
        os._exit(0)
    _VERDICT_LINE = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    importlib.import_module("rayrig._ray.hooks").install()
    _RAY = importlib.import_module("rayrig._ray.forking.imports").of_ray()

from rayrig._ray import needs
from rayrig._ray.forking import entropy, forkserver, libraries
from rayrig._ray.forking.imports import READ_AT_LOADING, READ_BY_LIBRARIES, THREAD_COUNTS, Import
from rayrig._ray.hooks.forking import PRELOAD, WITH_TORCH
from rayrig._ray.hooks.standing import Standing

_FIRST_SECONDS, _IDLE_SECONDS = 120, 20  # without a worker, after which its job has probably ended
_OF_RAYS_FIRST_TASK = (
    *(f"ray.{home}.{it}" for home in ("_common", "_private") for it in ("pydantic_compat", "usage.usage_lib")),
    "ray._private.arrow_serialization",
    "ray.dag.compiled_dag_node",
    "pydantic.v1",
    "starlette.datastructures",
)
Verdict = dict[str, str]  # empty, or why the run is `refused` or its workers are `plain`


class Server:
    """Imports what a job's workers all need, and forks one for each proxy that would have imported the same."""

    def __init__(self, listener: socket.socket, of_ray: Import) -> None:
        self._listener, self._shown = listener, [of_ray]
        self._hidden: dict[str, Import] = {}
        self._folder, self._packages = os.getcwd(), _state_of_packages()

    def preload(self, modules: Iterable[str], users_folder: str) -> Verdict:
        if obstacle := _obstacle_to_libraries():
            return {"plain": f"--preload {obstacle}, so workers start the plain way"}
        sys.path.insert(0, users_folder)
        imported, verdict = _import_all(modules, READ_BY_LIBRARIES)
        sys.path.remove(users_folder)
        self._shown.append(imported)
        return verdict

    def run(self) -> NoReturn:
        forkserver.take_over(self._listener)
        self._load_what_all_workers_do()
        try:
            request = self._serve()
        except forkserver.BranchedError:
            forkserver.take_over(self._listener)
            if not self._load_hidden("torch", READ_BY_LIBRARIES):
                os._exit(0)  # the socket's file stays, so that no worker has it tried again
            request = self._serve()
        importlib.invalidate_caches()
        for imported in self._shown:
            os.environ.update(imported.written)
        libraries.reseed()
        if PRELOAD in os.environ:
            libraries.size_pools_at_the_first_task()
        if self._hidden:
            libraries.Hidden(self._hidden)
        forkserver.run_script(request)
        sys.exit()

    def _serve(self) -> forkserver.Request:
        return forkserver.serve(self._listener, self._accepts, (_FIRST_SECONDS, _IDLE_SECONDS))

    def _accepts(self, request: forkserver.Request) -> bool:
        if _state_of_packages() != self._packages:  # the next worker starts a server that sees them
            os.unlink(self._listener.getsockname())
            return self._retire()
        is_path_relative = not all(map(os.path.isabs, request.environ.get("PYTHONPATH", "/").split(os.pathsep)))
        if request.python != sys.executable or (is_path_relative and request.folder != self._folder):
            return False
        if any(it.differing(request.environ) for it in (*self._shown, *self._hidden.values())):
            return False
        if not Standing.ours().can_become(Standing(*request.standing)):
            return False
        if request.torch and "torch" not in sys.modules:
            self._branch_for_torch(request)
            return False
        return "torch" not in self._hidden or request.torch == sys.modules["torch"].__file__

    def _branch_for_torch(self, request: forkserver.Request) -> None:
        """Our own forks must stay without it, so a fork of ours imports it, and serves those that may inherit it."""
        path, spec = self._listener.getsockname() + WITH_TORCH, PathFinder.find_spec("torch")
        if os.path.exists(path) or not spec or spec.origin != request.torch:
            return
        listener = forkserver.bind(path)
        if os.fork():
            listener.close()
            return
        self._listener = listener
        os.environ.clear()
        os.environ.update(request.environ)
        raise forkserver.BranchedError

    def _load_what_all_workers_do(self) -> None:
        """Ray imports these before a worker's first task begins: NumPy only through Arrow."""
        native = ("numpy", "pyarrow") if PathFinder.find_spec("pyarrow") else ()
        if not all(self._load_hidden(package, READ_AT_LOADING) for package in native):
            os._exit(0)
        if "numpy" in sys.modules or not native:  # or they would import it, and its threads with it
            with Import(()).watched() as imported, entropy.left_unseeded():
                for module in _OF_RAYS_FIRST_TASK:
                    with contextlib.suppress(ImportError):
                        importlib.import_module(module)
            self._shown.append(imported)
        if entropy.is_seeded():
            os._exit(0)

    def _load_hidden(self, package: str, read_natively: tuple[str, ...]) -> bool:
        """Returns whether we are still fit to fork."""
        if package in sys.modules or not PathFinder.find_spec(package) or _obstacle_to_libraries():
            return True
        self._hidden[package], verdict = _import_all([package], read_natively)
        return not verdict

    def _retire(self) -> bool:
        self._listener.close()
        return False


def _obstacle_to_libraries() -> str | None:
    if needs.missing(needs.PRELOAD):
        return "does not fit this release of Ray"
    try:
        environ = dict(os.environ)
        importlib.import_module("threadpoolctl")
    except ImportError:
        return f"needs threadpoolctl in {sys.executable}"
    for name in os.environ.keys() - environ.keys():
        del os.environ[name]
    return None


def _import_all(modules: Iterable[str], read_natively: tuple[str, ...]) -> tuple[Import, Verdict]:
    os.environ.update(dict.fromkeys(THREAD_COUNTS, "1"))  # pools of threads do not survive a fork
    with Import(read_natively).watched() as imported, entropy.left_unseeded():
        return imported, next(filter(None, map(_import, modules)), {})


def _import(module: str) -> Verdict:
    try:
        importlib.import_module(module)
    except Exception as error:
        return {"refused": f"--preload cannot import {module}: {error!r}"}
    if _holds_a_gpu_open():
        return {"refused": f"--preload refuses {module}: importing it starts a GPU runtime, which forks would share"}
    if _has_other_threads():
        return {"plain": f"importing {module} starts threads, so workers start the plain way, without --preload"}
    if entropy.is_seeded():
        return {"plain": f"importing {module} draws ids from Ray, so workers start the plain way, without --preload"}
    return {}


def _holds_a_gpu_open() -> bool:
    devices = (os.path.realpath(handle) for handle in Path("/proc/self/fd").iterdir())
    return any(device.startswith(("/dev/kfd", "/dev/nvidia", "/dev/dri/")) for device in devices)


def _has_other_threads() -> bool:
    names = [path.read_text() for path in Path("/proc/self/task").glob("*/comm")]
    # jemalloc, which pyarrow brings, looks after its own thread across a fork.
    return threading.active_count() > 1 or sum(not name.startswith("jemalloc") for name in names) > 1


def _state_of_packages() -> list[int]:
    """It changes when one is installed or removed."""
    folders = [*site.getsitepackages(), site.getusersitepackages()]
    return [os.stat(folder).st_mtime_ns for folder in folders if os.path.isdir(folder)]


def main() -> None:
    listener = socket.socket(fileno=int(sys.argv[1]))
    listener.set_inheritable(False)
    server, modules = Server(listener, _RAY), os.environ.get(PRELOAD)
    verdict = _import("ray") or (server.preload(modules.split(","), _USERS_FOLDER) if modules else {})
    with contextlib.suppress(OSError), _VERDICT_LINE:
        print(json.dumps(verdict), file=_VERDICT_LINE)
    if verdict:
        os._exit(0)  # the socket's file stays, so that no worker starts another server
    server.run()


if __name__ == "__main__":
    main()
