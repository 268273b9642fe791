"""The built environments. Each is made once for its content, and stored as one file beside the script that enters it.

A parallel file system is slow to open thousands of small files and quick to stream one large one. So each node mounts
that file, or unpacks it onto its own disk, as `enter.sh` says.
"""

import contextlib
import dataclasses
import fcntl
import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from rayrig._base import codec
from rayrig._base.errors import USAGE_STATUS, RayrigError
from rayrig._base.host import commands, entered, files
from rayrig._base.log import passed_over
from rayrig._base.say import say
from rayrig._base.settings import Settings
from rayrig._base.units import format_duration, format_size
from rayrig._packages import base, requirements, wheel
from rayrig._packages.build import Build

_WAITING_SECONDS, _PACKING_SECONDS = 4 * 3600, 3600
_UNCOMPRESSED = ("-noappend", "-noI", "-noD", "-noF", "-no-xattrs", "-no-progress")


def with_environment(settings: Settings) -> Settings:
    """The same settings, with the script of the built environment in the place of the file of requirements."""
    if not settings.requirements or entered.is_a_script(settings.requirements):
        return settings
    if settings.on == "ssh":
        remedy = "Its hosts share no folder for it. Use --via for one host, or install the packages on each."
        raise RayrigError("--requirements does not go with --on ssh", remedy, status=USAGE_STATUS)
    path, environ = Path(settings.requirements), base.after_setup(settings)
    content = requirements.digest(path)
    on = base.bare() if requirements.kind_of(path) == "conda" else base.of(settings, environ)  # conda brings its own
    identity = codec.line(
        [content, on, settings.wrap, wheel.release(), os.path.relpath(path.parent) if path.is_file() else ""]
    )
    folder = files.private_folder(files.state_folder() / "environments") / hashlib.sha256(identity).hexdigest()[:16]
    if not folder.exists():
        with _our_turn(folder.with_name(f".{folder.name}.lock")):
            if not folder.exists():
                _make(folder, path, on, settings.wrap, environ)
    return dataclasses.replace(settings, requirements=str(folder / entered.SCRIPT), python=None)


def _make(folder: Path, path: Path, on: base.Base, wrap: str | None, environ: Mapping[str, str]) -> None:
    """It appears whole or not at all."""
    began, is_conda = time.monotonic(), requirements.kind_of(path) == "conda"
    say(f"building an environment for {path.name if path.is_file() else 'Ray'}" + f" on {on.path}" * (not is_conda))
    for killed in folder.parent.glob(f".{folder.name}-*"):
        shutil.rmtree(killed, ignore_errors=True)
    with contextlib.ExitStack() as held:
        scratch = Path(held.enter_context(tempfile.TemporaryDirectory(prefix="rayrig-build-")))
        made = Path(held.enter_context(tempfile.TemporaryDirectory(prefix=f".{folder.name}-", dir=folder.parent)), "it")
        # conda writes its own path into files, so it is built at the very place where nodes unpack it.
        venv = held.enter_context(entered.place_for(folder.name)) if is_conda else scratch / "venv"
        Build(venv, scratch, on, wrap, environ).install(path)
        made.mkdir()
        tools = [shutil.which(it, path=environ.get("PATH")) for it in ("mksquashfs", "unsquashfs", "squashfuse")]
        if all(tools) and not (is_conda or wrap):  # a container may not see a mount of ours
            packing = ["mksquashfs", str(venv), str(file := made / "packages.squashfs"), *_UNCOMPRESSED]
        else:
            packing = ["tar", "-cf", str(file := made / "packages.tar"), "-C", str(venv), "."]
        commands.run(packing, environ=environ, seconds=_PACKING_SECONDS)
        shutil.copyfile(Path(__file__).with_name("enter.sh"), made / entered.SCRIPT)
        took, size = format_duration(time.monotonic() - began), format_size(file.stat().st_size)
        say(f"built it in {took}, as one file of {size}")
        if not folder.exists():  # where locks do not reach other hosts, one of them may have been quicker
            made.rename(folder)


@contextlib.contextmanager
def _our_turn(path: Path) -> Iterator[None]:
    deadline = time.monotonic() + _WAITING_SECONDS
    with path.open("a") as lock:
        with passed_over(OSError):  # some file systems have no locks
            if not _has_locked(lock.fileno()):
                say("waiting for another rayrig, which is building this environment")
            while not _has_locked(lock.fileno()):
                if time.monotonic() > deadline:
                    raise RayrigError(f"another rayrig has been building for {format_duration(_WAITING_SECONDS)}")
                time.sleep(0.2)
        yield


def _has_locked(handle: int) -> bool:
    with contextlib.suppress(BlockingIOError):
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False
