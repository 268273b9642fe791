"""What an import has read from the environment and written there. A fork will do where it would read the same."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from rayrig._ray.hooks.startup import IN_GROUP, INHERITED
from rayrig._ray.hooks.this_node import MASKS

FIRST_JOB = "01000000"
# These are read where we cannot watch it, natively or by a search: as Python starts, and as the libraries load.
_READ_AT_THE_START = ("RAY_JOB_ID", "PYTHON", "LD_", "MALLOC_", "GLIBC_", "LANG", "LC_", "TZ", "HOME", "TQDM_")
READ_AT_LOADING = ("OMP_", "GOMP_", "KMP_", "OPENBLAS_", "GOTO_", "MKL_", "NPY_", "ARROW_", "TORCH_CPP_LOG_LEVEL")
READ_BY_LIBRARIES = (*READ_AT_LOADING, "TORCH", "PYTORCH", "ATEN_", "C10_", "CUDA_", "HIP_", "HSA_", "ROC")
THREAD_COUNTS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_SET_IN_EACH_FORK = {*MASKS, *THREAD_COUNTS, INHERITED, IN_GROUP}


class Import:
    """The variables that one import has read and written."""

    def __init__(self, read_natively: tuple[str, ...]) -> None:
        self._read_natively, self._before = read_natively, dict(os.environ)
        self._read: set[str] = set()
        self.written: dict[str, str] = {}

    @contextlib.contextmanager
    def watched(self) -> Iterator["Import"]:
        read = self._read
        stock: Any = type(os.environ)

        class Watched(stock):  # type: ignore[misc]
            """An environment that notes which variables are read."""

            def __getitem__(self, name: str) -> str:
                read.add(name)
                return str(super().__getitem__(name))

            def copy(self) -> dict[str, str]:  # passing the whole on is not reading each
                return {os.fsdecode(name): os.fsdecode(value) for name, value in os.environb.items()}

            def items(self) -> Any:
                return self.copy().items()

        os.environ.__class__ = Watched
        try:
            yield self
        finally:
            os.environ.__class__ = stock
            self.written = dict(os.environ.items() - self._before.items())

    def has_read(self, names: Iterable[str]) -> bool:
        return not self._read.isdisjoint(names)

    def differing(self, environ: Mapping[str, str]) -> list[str]:
        """The variables for which the import would go otherwise there."""
        changed = {name for name, _ in self._before.items() ^ environ.items()} - _SET_IN_EACH_FORK
        changed -= {name for name, value in self.written.items() if environ.get(name) == value}
        return sorted(it for it in changed if it in self._read or it.startswith(self._read_natively))


def of_ray(*, before_the_raylet: bool = False) -> Import:
    """Ray's core reads once, as it is loaded, which job it works for and which process it must not outlive."""
    lacking = {"RAY_JOB_ID": FIRST_JOB, "RAY_RAYLET_PID": str(os.getpid())} if before_the_raylet else {}
    os.environ.update(lacking)
    with Import(_READ_AT_THE_START).watched() as imported:
        __import__("ray._private.node")
    for name in lacking:
        del os.environ[name]
    return imported
