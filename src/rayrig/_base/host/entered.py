"""Running inside an environment that `--requirements` has built. `_packages/enter.sh` puts it on this host."""

import contextlib
import fcntl
import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from rayrig._base.host import files
from rayrig._base.log import passed_over

SCRIPT = "enter"
PYTHON = "{python}"  # which the script replaces
_VARIABLE, _LOCK = "_RAYRIG_ENTERED", 9
_LEAVING_SECONDS = 120


def is_a_script(requirements: str) -> bool:
    return Path(requirements).name == SCRIPT and Path(requirements).parent.parent.name == "environments"


def prefix(requirements: str | None) -> tuple[str, ...]:
    """For a command that is to run inside."""
    return ("bash", requirements) if requirements else ()


def is_inside(requirements: str | None) -> bool:
    return os.environ.get(_VARIABLE) == requirements


@contextlib.contextmanager
def left_afterwards() -> Iterator[None]:
    """The last process to leave removes the host's copy, which may take up its memory."""
    script, ourselves = os.environ.get(_VARIABLE), os.getpid()
    try:
        yield
    finally:
        if script and os.getpid() == ourselves:
            with passed_over(OSError, subprocess.SubprocessError):
                os.fstat(_LOCK)
                subprocess.run(["bash", script, "--leave"], pass_fds=[_LOCK], timeout=_LEAVING_SECONDS, check=False)


@contextlib.contextmanager
def place_for(name: str) -> Iterator[Path]:
    """Where the script unpacks that environment, empty and held for us."""
    places = files.private_folder(Path(f"/tmp/rayrig-packages-{os.getuid()}"))
    with (places / f"{name}.use").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        shutil.rmtree(place := places / f"{name}-unpacked", ignore_errors=True)
        try:
            yield place
        finally:
            shutil.rmtree(place, ignore_errors=True)
