"""preload FD: the fork server for one job's workers, on a listening socket. Its first line of output is its verdict."""

import sys

if __name__ == "__main__":
    _USERS_FOLDER = sys.path.pop(0)  # it may hold a `random.py`

import contextlib
import importlib
import json
import os
import re
import site
import socket
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from importlib.machinery import PathFinder
from pathlib import Path
from typing import NoReturn

if __name__ == "__main__":
    if os.fork():  # a worker's children end with it
        os._exit(0)
    _VERDICT_LINE = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    importlib.import_module("rayrig._ray.hooks").install()
    _RAY = importlib.import_module("rayrig._ray.forking.imports").of_ray()

from rayrig._ray import needs
from rayrig._ray.forking import entropy, forkserver, libraries
from rayrig._ray.forking.imports import READ_AT_LOADING, READ_BY_LIBRARIES, THREAD_COUNTS, Import
from rayrig._ray.hooks.forking import PRELOAD, UNFORKABLE, branch_path
from rayrig._ray.hooks.standing import Standing
from rayrig._ray.hooks.startup import package_folders

_FIRST_SECONDS, _IDLE_SECONDS = 120, 20  # without a worker, after which its job has probably ended
_OF_RAYS_FIRST_TASK = (
    *(f"ray.{home}.{it}" for home in ("_common", "_private") for it in ("pydantic_compat", "usage.usage_lib")),
    "ray._private.arrow_serialization",
    "ray.dag.compiled_dag_node",
    "pydantic.v1",
    "starlette.datastructures",
)
# Train sets these in each worker before it loads the user's function.
_SET_BY_TRAIN = ("RANK", "LOCAL_RANK", "NODE_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")
Verdict = dict[str, str]  # empty, or why the run is `refused` or its workers are `plain`


class Server:
    """Imports what a job's workers all need, and forks one for each proxy that would have imported the same."""

    def __init__(self, listener: socket.socket, of_ray: Import) -> None:
        self._listener, self._shown = listener, [of_ray]
        self._hidden: dict[str, Import] = {}
        self._first_path = listener.getsockname()
        self._modules: list[Sequence[str]] = []  # those that we have branched for
        self._is_a_guess = False  # until a real worker has asked for them too
        self._pools_of_all: frozenset[str] = frozenset()  # the native libraries that every worker has
        self._folder, self._package_folders = os.getcwd(), [*package_folders(), site.getusersitepackages()]
        self._packages = _state_of(self._package_folders)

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
        while True:
            try:
                request = self._serve()
                break
            except forkserver.BranchedError:
                forkserver.take_over(self._listener)
                self._load_for_a_branch(*self._modules[-1])
        importlib.invalidate_caches()
        for imported in self._shown:
            os.environ.update(imported.written)
        libraries.reseed()
        if PRELOAD in os.environ:
            libraries.size_pools_at_the_first_task()
        for module, file in request.late:
            self._import_ahead(module, file)
        if self._hidden:
            libraries.Hidden(self._hidden, self._pools_of_all)
        forkserver.run_script(request)
        sys.exit()

    def _serve(self) -> forkserver.Request:
        return forkserver.serve(self._listener, self._accepts, (_FIRST_SECONDS, _IDLE_SECONDS))

    def _accepts(self, request: forkserver.Request) -> bool:
        if _state_of(self._package_folders) != self._packages:  # the next worker starts a server that sees them
            return self._retire()
        is_path_relative = not all(map(os.path.isabs, request.environ.get("PYTHONPATH", "/").split(os.pathsep)))
        if request.python != sys.executable or (is_path_relative and request.folder != self._folder):
            return False
        if any(it.differing(request.environ) for it in (*self._shown, *self._hidden.values())):
            return self._retire() if self._is_a_guess and not request.is_a_guess else False
        self._is_a_guess &= request.is_a_guess
        if not Standing.ours().can_become(Standing(*request.standing)):
            return False
        if len(request.modules) > len(self._modules):
            self._branch(request)
        return list(request.modules) == self._modules

    def _branch(self, request: forkserver.Request) -> None:
        """Our own forks must stay without the next module, so a fork of ours imports it, and serves those that may."""
        modules = list(request.modules[: len(self._modules) + 1])
        if os.path.exists(path := branch_path(self._first_path, modules)) or not _is_at_hand(request, *modules[-1]):
            return
        listener = forkserver.bind(path)
        if os.fork():
            listener.close()
            return
        self._listener, self._modules, self._is_a_guess = listener, modules, request.is_a_guess
        os.environ.clear()
        os.environ.update(request.environ)
        for imported in self._hidden.values():
            os.environ.update(imported.written)
        raise forkserver.BranchedError

    def _load_for_a_branch(self, module: str, file: str) -> None:
        """If that makes us unfit to fork, we end. The socket's file stays, so that no worker has it tried again."""
        if module in sys.modules:
            return
        if _obstacle_to_libraries():
            os._exit(0)
        self._pools_of_all = self._pools_of_all or libraries.pools()
        before = _what_forks_would_share()
        with _found_at(module, file):
            self._hidden[module], verdict = _import_all([module], READ_BY_LIBRARIES)
        is_set_by_train = module.startswith("transformers") and self._hidden[module].has_read(_SET_BY_TRAIN)
        if verdict or is_set_by_train or _what_forks_would_share() - before:
            if not (is_set_by_train or "refused" in verdict):
                Path(self._listener.getsockname() + UNFORKABLE).touch()
            elif self._is_a_guess:  # the import may work once the command has prepared for it
                self._retire()
            os._exit(0)

    def _import_ahead(self, module: str, file: str) -> None:
        """In a fork. A spare worker does this while the task before its own is still running."""
        environ, self._pools_of_all = dict(os.environ), self._pools_of_all or libraries.pools()
        with _found_at(module, file):
            self._hidden[module], _ = _import_all([module], READ_BY_LIBRARIES)
        os.environ.clear()
        os.environ.update(environ)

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
        """Make room for another server."""
        os.unlink(self._listener.getsockname())
        self._listener.close()
        return False


def _obstacle_to_libraries() -> str | None:
    if needs.missing(needs.PRELOAD):
        return "does not fit this release of Ray"
    try:
        libraries.threadpoolctl()
    except Exception as error:  # it was installed for another Python
        return f"cannot load rayrig's threadpoolctl ({error!r})"
    return None


def _is_at_hand(request: forkserver.Request, module: str, file: str) -> bool:
    """Whether the worker would import that very package: from the Python's own, or from its working folder."""
    specs = (PathFinder.find_spec(module.partition(".")[0], path) for path in (None, [request.folder]))
    return any(spec and spec.origin == file for spec in specs)


@contextlib.contextmanager
def _found_at(module: str, file: str) -> Iterator[None]:
    spec, folder = PathFinder.find_spec(module.partition(".")[0]), os.path.dirname(file.removesuffix("/__init__.py"))
    in_front = [] if spec and spec.origin == file else [folder]
    sys.path[:0] = in_front
    yield
    for added in in_front:
        sys.path.remove(added)


def _what_forks_would_share() -> set[object]:
    """Open files, and temporary folders, which the first fork to end would remove."""
    opened = {os.path.realpath(it) for it in Path("/proc/self/fd").iterdir()}
    finalizers = (it.peek() for it in list(weakref.finalize._registry))  # type: ignore[attr-defined]
    folders = {it[0].name for it in finalizers if it and isinstance(it[0], tempfile.TemporaryDirectory)}
    return {it for it in opened if not re.fullmatch(r"/proc/\d+/fd/\d+|/dev/(null|u?random)", it)} | folders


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


def _state_of(folders: Iterable[str]) -> list[int]:
    """It changes when a package is installed there, or removed."""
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
