"""Causes outside Ray for which it fails or waits. Ray itself then guesses wrongly, or says nothing."""

import contextlib
import os
import re
import resource
import time
from pathlib import Path

import psutil

from rayrig._base.host import limits
from rayrig._base.log import passed_over
from rayrig._base.units import GIB, MIB, format_size, listed
from rayrig._ray.hooks.this_node import log_folder, ray_temp

_LEAST_ON_DISK = 64 * MIB
_STALLED_SECONDS, _LOOK_SECONDS = 20, 5
_INSTALLING = re.compile(r"\b(pip|uv|conda|mamba)\b.* (install|create)\b")
_FEW_FILES = 1024
_ADDRESS_SPACE = 32 * GIB  # that is ample beside the object store


class Shortages:
    """Looks at what one start of Ray needs of its host. Each shortage is told once."""

    def __init__(self, scratch: Path, object_store: int) -> None:
        self._scratch, self._object_store = scratch, object_store
        self._raylet: psutil.Process | None = None
        self._store_file: str | None = None
        self._told: set[object] = set()
        self._installs: dict[psutil.Process, tuple[float, int]] = {}  # since when each has done only that much
        self._look_at = 0.0

    def watch(self, raylet: int) -> None:
        with passed_over(OSError, psutil.Error):
            self._raylet = psutil.Process(raylet)
            handles = map(str, Path(f"/proc/{raylet}/fd").iterdir())
            self._store_file = next((it for it in handles if os.path.realpath(it).startswith("/dev/shm/plasma")), None)

    def news(self, *, after_a_failure: bool = False) -> list[str]:
        """A limit that has done no harm yet is named only after a failure."""
        looks = [self._shared_memory, self._temp_folder]
        looks += [self._address_space, _open_files, _threads] if after_a_failure else [self._stalled_install]
        news = []
        for look in looks:
            with passed_over(OSError, psutil.Error):
                if look not in self._told and (text := look()):
                    self._told.add(look)
                    news.append(text)
        return news

    def _shared_memory(self) -> str | None:
        """The object store takes its pages only as they are written, and a process that gets none dies of SIGBUS."""
        if not self._store_file:
            return None
        room, untaken = os.statvfs("/dev/shm"), self._object_store - os.stat(self._store_file).st_blocks * 512
        if room.f_bavail * room.f_frsize >= min(untaken - MIB, GIB):
            return None
        return (
            "something else has filled /dev/shm, so Ray's object store lacks room there, and a program that stores "
            "an object may die of SIGBUS; free some, or lower --object-store"
        )

    def _temp_folder(self) -> str | None:
        room = os.statvfs(folder := Path(ray_temp(self._scratch)).resolve())
        if (room.f_blocks and room.f_bavail * room.f_frsize < _LEAST_ON_DISK) or (room.f_files and not room.f_favail):
            place = folder.parent.parent
            return f"{place} is full, and Ray keeps its logs and spilled objects there; --temp-dir names another"
        return None

    def _address_space(self) -> str | None:
        size = resource.getrlimit(resource.RLIMIT_AS)[0]
        if size == resource.RLIM_INFINITY or size >= self._object_store + _ADDRESS_SPACE:
            return None
        return (
            f"`ulimit -v` allows each process {format_size(size)} of address space, and Ray's processes map far more "
            "than they use; raise it"
        )

    def _stalled_install(self) -> str | None:
        """Ray shows an installer's output only once it has ended, which takes pip minutes without an index."""
        now = time.monotonic()
        if now < self._look_at or not self._raylet:
            return None
        self._look_at, earlier, self._installs = now + _LOOK_SECONDS, self._installs, {}
        if not any(Path(log_folder(self._scratch)).glob("runtime_env_setup*")):
            return None
        for process in (self._raylet.parent() or self._raylet).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                if not (tool := _installer_in(process)):
                    continue
                work = _work_of(process)
                since = earlier[process][0] if process in earlier and earlier[process][1] == work else now
                self._installs[process] = since, work
                if now - since >= _STALLED_SECONDS:
                    calls = sorted({f"{it.raddr.ip}:{it.raddr.port}" for it in process.net_connections() if it.raddr})
                    return (
                        f"tasks wait for a runtime_env, whose {tool} has got nothing from "
                        f"{listed(calls) if calls else 'its package index'} for {_STALLED_SECONDS} s; if the nodes "
                        "cannot reach the index, install the packages before the job"
                    )
        return None


def _installer_in(process: psutil.Process) -> str | None:
    """Its name, if Ray is running one there for a runtime_env. One that a task runs has a job's id."""
    tool = _INSTALLING.search(" ".join(process.cmdline()))
    return tool[1] if tool and not process.children() and "RAY_JOB_ID" not in process.environ() else None


def _work_of(process: psutil.Process) -> int:
    """A number that grows while it downloads or computes, and not while it only tries again."""
    written = process.io_counters().write_chars if psutil.LINUX else 0
    return written // MIB + int(sum(process.cpu_times()[:2]))


def _open_files() -> str | None:
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    is_few = 0 <= files < _FEW_FILES
    return f"`ulimit -n` allows each process only {files} open files, and Ray needs more; raise it" if is_few else None


def _threads() -> str | None:
    if not (most := limits.read_limits().threads):
        return None
    every = (it.info for it in psutil.process_iter(["uids", "num_threads"]))
    ours = sum(it["num_threads"] or 0 for it in every if it["uids"] and it["uids"].real == os.getuid())
    is_near = ours > 0.8 * most
    return f"your processes are at the limit of {most} threads; raise `ulimit -u` or pids.max" if is_near else None
