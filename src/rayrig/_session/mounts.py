"""Ray Data on a job's mounts. Only its nodes have them, and Ray Data lists and samples files in the driver."""

import contextlib
import functools
import inspect
import io
import os
import threading
from collections.abc import Callable, Collection, Iterator
from importlib import import_module
from pathlib import PurePath
from typing import Any

import pyarrow
import ray
from pyarrow import fs
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rayrig._base.errors import RayrigError
from rayrig._base.units import MIB

_READ_AHEAD = 4 * MIB
_elsewhere: set[str] = set()  # the mounts of the cluster that this program is connected to
_in_turn = threading.Lock()  # or each of Ray Data's threads would have a worker process started


@contextlib.contextmanager
def known_to_ray_data(mounts: tuple[str, ...]) -> Iterator[None]:
    """Its readers and writers get our file system for a path in a mount."""
    data = import_module("ray.data")  # late, since the tasks below import this module too
    filesystem = fs.PyFileSystem(_Mounted(mounts))
    with contextlib.ExitStack() as undo:
        _elsewhere.update(mounts)
        undo.callback(_elsewhere.difference_update, mounts)
        for owner, verb in ((data, "read_"), (data.Dataset, "write_")):
            for name in (name for name in dir(owner) if name.startswith(verb)):
                stock = getattr(owner, name)
                if inspect.isfunction(stock) and "filesystem" in inspect.signature(stock).parameters:
                    setattr(owner, name, _defaulting_to(filesystem, stock))
                    undo.callback(setattr, owner, name, stock)
        yield


def is_elsewhere(path: Any) -> bool:
    """Whether this is in a mount that the job's nodes have, and this machine lacks."""
    if not isinstance(path, str | os.PathLike):
        return False
    return any(map(PurePath(str(path).removeprefix("file://")).is_relative_to, _elsewhere))


def _defaulting_to(filesystem: Any, stock: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(stock)
    def call(*arguments: Any, **options: Any) -> Any:
        given = inspect.signature(stock).bind_partial(*arguments, **options).arguments
        paths = given.get("paths", given.get("path"))
        if given.get("filesystem") is None and any(map(is_elsewhere, paths if isinstance(paths, list) else [paths])):
            options["filesystem"] = filesystem
        return stock(*arguments, **options)

    return call


def _passed_on(method: str) -> Callable[..., Any]:
    return lambda self, *paths: self.do(lambda disk: getattr(disk, method)(*paths))


class _Mounted(fs.FileSystemHandler):  # type: ignore[misc]
    """A file system that is the local disk on the job's nodes. Elsewhere, each operation is a task on one of them."""

    def __init__(self, mounts: tuple[str, ...]) -> None:
        self._mounts = mounts

    def do(self, operation: Callable[[Any], Any]) -> Any:
        if self._has_mounts:
            return operation(fs.LocalFileSystem())
        if isinstance(outcome := _on_a_job_node(operation, self._mounts), OSError):
            raise outcome
        return outcome

    @property
    def _has_mounts(self) -> bool:
        return _are_here(self._mounts)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Mounted)

    def get_type_name(self) -> str:
        return "azureml-mounts"

    def normalize_path(self, path: str) -> str:
        return path

    def get_file_info(self, paths: list[str]) -> list[Any]:
        return self._infos(lambda: paths)

    def get_file_info_selector(self, selector: Any) -> list[Any]:
        parts = selector.base_dir, selector.allow_not_found, selector.recursive
        return self._infos(lambda: fs.FileSelector(*parts))

    def _infos(self, wanted: Callable[[], Any]) -> list[Any]:
        """Neither Arrow's selectors nor its answers can be pickled."""
        found = self.do(lambda disk: [(it.path, it.type, it.size, it.mtime_ns) for it in disk.get_file_info(wanted())])
        return [fs.FileInfo(path, kind, size=size, mtime_ns=changed) for path, kind, size, changed in found]

    def create_dir(self, path: str, recursive: bool) -> None:
        self.do(lambda disk: disk.create_dir(path, recursive=recursive))

    def delete_dir_contents(self, path: str, missing_dir_ok: bool = False) -> None:
        self.do(lambda disk: disk.delete_dir_contents(path, missing_dir_ok=missing_dir_ok))

    delete_dir = _passed_on("delete_dir")
    delete_file = _passed_on("delete_file")
    move = _passed_on("move")
    copy_file = _passed_on("copy_file")

    def delete_root_dir_contents(self) -> None:
        raise PermissionError("the root of a node's disk is not a mount")

    def open_input_file(self, path: str) -> Any:
        if self._has_mounts:
            return pyarrow.OSFile(path)
        return pyarrow.PythonFile(io.BufferedReader(_FarFile(self, path), _READ_AHEAD), mode="r")

    open_input_stream = open_input_file

    def open_output_stream(self, path: str, metadata: Any, mode: str = "wb") -> Any:
        return pyarrow.OSFile(path, mode) if self._has_mounts else pyarrow.PythonFile(_Parcel(self, path, mode), "w")

    def open_append_stream(self, path: str, metadata: Any) -> Any:
        return self.open_output_stream(path, metadata, "ab")


class _FarFile(io.RawIOBase):
    """A file on a job's mount, read through tasks."""

    def __init__(self, mounted: _Mounted, path: str) -> None:
        self._mounted, self._path, self._at = mounted, path, 0
        self._size: int = mounted.do(lambda _: os.path.getsize(path))

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._at, os.SEEK_END: self._size}[whence]
        return self._at

    def readinto(self, buffer: Any) -> int:
        path, start, length = self._path, self._at, min(len(buffer), self._size - self._at)
        data = self._mounted.do(lambda disk: disk.open_input_file(path).read_at(length, start)) if length > 0 else b""
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)


class _Parcel(io.BytesIO):
    """A file that is sent whole as it is closed, since mounted storage is slow to append to."""

    def __init__(self, mounted: _Mounted, path: str, mode: str) -> None:
        self._mounted, self._path, self._mode = mounted, path, mode

    def close(self) -> None:
        if self.closed:
            return
        path, mode, data = self._path, self._mode, self.getvalue()
        super().close()

        def write(_: Any) -> None:
            with open(path, mode) as file:
                file.write(data)

        self._mounted.do(write)


def _are_here(mounts: Collection[str]) -> bool:
    """They are links. A folder of that name may have been made anywhere."""
    return all(map(os.path.islink, mounts))


def _on_a_job_node(operation: Callable[[Any], Any], mounts: Collection[str]) -> Any:
    """The nodes of other notebooks and of jobs that have joined lack the mounts too."""
    here = ray.get_runtime_context().get_node_id()
    others = [node for node in ray.nodes() if node["Alive"] and node["NodeID"] != here]
    for node in sorted(others, key=lambda it: (not it["Resources"].get("CPU"), it["NodeID"])):
        there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        with _in_turn:
            outcome = ray.get(_attempt_there.options(scheduling_strategy=there).remote(operation, mounts))
        if outcome is not NotImplemented:
            return outcome
    raise RayrigError("none of the job's nodes is up, and only they have its mounts")


def _attempt(operation: Callable[[Any], Any], mounts: Collection[str]) -> Any:
    """Arrow and Ray Data act on the kind of an error, which Ray would wrap."""
    if not _are_here(mounts):
        return NotImplemented
    try:
        return operation(fs.LocalFileSystem())
    except OSError as error:
        return error


_attempt_there = ray.remote(num_cpus=0)(_attempt)
