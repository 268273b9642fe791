"""Kernel caches that are on the node's own disk during a job, and in the state folder between jobs.

Compilers write their cache's path into its files, so that path is the same in all jobs of one user and one stack. Jobs
that share a node share the folder, as those caches allow. Each holds a shared lock on it, and the last one removes it.
"""

import asyncio
import fcntl
import hashlib
import os
import platform
import re
import shutil
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from rayrig._agent.process.agent import Agent
from rayrig._base.environ import Changes
from rayrig._base.errors import RayrigError
from rayrig._base.host import files
from rayrig._base.host.threads import in_thread
from rayrig._base.log import passed_over
from rayrig._base.model.gpu import Gpu
from rayrig._gpus import kernel_archive, torch_build
from rayrig._ray.interpreter import Python
from rayrig._run import records

_CACHES = {
    "MIOPEN_USER_DB_PATH": "miopen/db",
    "MIOPEN_CUSTOM_CACHE_DIR": "miopen/cache",
    "TRITON_CACHE_DIR": "triton",
    "TORCHINDUCTOR_CACHE_DIR": "inductor",
    "VLLM_CACHE_ROOT": "vllm",
    "TORCH_EXTENSIONS_DIR": "extensions",
}
_PREFIX = f"/tmp/rayrig-kernels-{os.getuid()}-"
_RESTORING_SECONDS, _SAVING_SECONDS = 60, 15
_LOOK_SECONDS = 30


class Kernels:
    """The caches of one node. Whatever goes wrong with them costs time to compile, and nothing else."""

    def __init__(self, agent: Agent, environ: Mapping[str, str]) -> None:
        self._agent, self._environ = agent, environ
        self._folder: Path | None = None
        self._saved: dict[str, kernel_archive.Stamp] = {}
        self._last_save: asyncio.Future[None] | None = None

    async def open(self, gpus: Sequence[Gpu], python: Python) -> Changes:
        """Before each attempt. Returns the variables for those caches that the user has not placed."""
        placed = {*self._environ} | ({"TRITON_CACHE_DIR"} if "TRITON_HOME" in self._environ else set())
        spec, ours = self._agent.spec, [name for name in _CACHES if name not in placed]
        if not (ours and spec.placement.job_id) or spec.placement.lasting_folder or spec.role == "driver":
            return {}
        with passed_over(OSError, RayrigError):
            if not self._folder:
                self._folder = _held(Path(_PREFIX + _key(gpus, python, self._environ)))
                self._agent.in_background(self._keep_saving(self._folder))
            await asyncio.wait([in_thread(self._restore, self._folder)], timeout=_RESTORING_SECONDS)
            return {name: str(self._folder / _CACHES[name]) for name in ours}
        return {}

    def begin_last_save(self) -> None:
        """Once Ray has ended."""
        if self._folder and not self._last_save:
            self._last_save = in_thread(self._save, self._folder, 0)

    async def saved(self) -> None:
        if self._last_save:
            await asyncio.wait([self._last_save], timeout=_SAVING_SECONDS)

    async def _keep_saving(self, folder: Path) -> None:
        """A job may be killed without notice."""
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            await in_thread(self._save, folder, _LOOK_SECONDS)

    def _restore(self, folder: Path) -> None:
        left = kernel_archive.stamps(folder)  # by an earlier attempt or another job, and perhaps not saved
        kernel_archive.mend(folder)
        kernel_archive.restore(_archive_of(folder), folder)
        self._saved |= {name: it for name, it in kernel_archive.stamps(folder).items() if name not in left}
        for inner in _CACHES.values():  # MIOpen's ranks race to make theirs
            with passed_over(OSError):
                (folder / inner).mkdir(parents=True, exist_ok=True)

    def _save(self, folder: Path, quiet_for: float) -> None:
        with passed_over(OSError, RayrigError, ValueError):
            if not quiet_for:
                kernel_archive.mend(folder)
            found = kernel_archive.stamps(folder)
            changed = {name for name, it in found.items() if self._saved.get(name) != it}
            if changed and (not quiet_for or max(found.values()).modified / 1e9 < time.time() - quiet_for):
                files.make_private_folders((archive := _archive_of(folder)).parent)
                with records.locked(archive.parent):
                    self._saved = found if kernel_archive.save(folder, archive, found, changed) else self._saved


def sweep() -> None:
    """Remove this user's caches on this host that no job holds."""
    for folder in Path("/tmp").glob(f"{Path(_PREFIX).name}*"):
        with passed_over(OSError):
            handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(folder.rename(f"{_PREFIX}gone-{os.urandom(4).hex()}"), ignore_errors=True)
            finally:
                os.close(handle)


def _held(folder: Path) -> Path:
    """Until this process ends. Another job's sweep may take the folder just before we have the lock."""
    for _ in range(20):
        with passed_over(BlockingIOError, FileNotFoundError):
            handle = os.open(files.private_folder(folder), os.O_RDONLY)
            fcntl.flock(handle, fcntl.LOCK_SH | fcntl.LOCK_NB)
            if os.path.samestat(os.fstat(handle), folder.stat()):
                return folder
        time.sleep(0.05)
    raise RayrigError(f"cannot lock {folder}")


def _key(gpus: Sequence[Gpu], python: Python, environ: Mapping[str, str]) -> str:
    rocm = files.tail(Path(environ.get("ROCM_PATH", "/opt/rocm"), ".info/version"), 100)
    stack = [sorted({it.model for it in gpus}), torch_build.installed(python.folders), rocm, python.version]
    # Inductor compiles for this very CPU.
    features = re.findall(r"(?m)^(?:flags|Features)\s*:(.*)", Path("/proc/cpuinfo").read_text(errors="replace"))[:1]
    return hashlib.sha256(repr([*stack, platform.machine(), features]).encode()).hexdigest()[:12]


def _archive_of(folder: Path) -> Path:
    return files.state_folders()[0] / "kernels" / (str(folder).removeprefix(_PREFIX) + kernel_archive.SUFFIX)
