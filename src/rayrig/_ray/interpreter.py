"""The Python that runs Ray and the user's command. It needs Ray and nothing else; agents stay in their own."""

import json
import os
import shlex
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

import msgspec
from msgspec import Struct

from rayrig._base.errors import RayrigError
from rayrig._base.host import commands
from rayrig._base.settings import Settings
from rayrig._ray.boot import _rayrig_probe
from rayrig._ray.hooks.this_node import BOOT

OLDEST_RAY = (2, 48)
OLDEST_PYTHON = (3, 10)
CHOSEN_BY_SETUP = "_RAYRIG_PYTHON"
_SHIM = """#!/bin/sh
case ":$PYTHONPATH:" in *:{boot}:*) ;; *) export PYTHONPATH={boot}"${{PYTHONPATH:+:$PYTHONPATH}}" ;; esac
exec {python} "$@"
"""


class Python(Struct, frozen=True, kw_only=True):
    """One Python interpreter, and the Ray that it has."""

    path: str
    version: str
    folders: list[str]  # where it finds packages
    ray_version: str = ""
    ray_folder: str = ""
    has_bytecode: bool = False

    @property
    def ray_release(self) -> tuple[int, ...]:
        return _release(self.ray_version)


def ours() -> Python:
    return msgspec.convert(_rayrig_probe.describe(), Python)


def chosen(settings: Settings, environ: Mapping[str, str]) -> Python:
    if settings.requirements:  # we run in the environment that was built for them
        return _checked(ours())
    if named := settings.python or (not settings.wrap and environ.get(CHOSEN_BY_SETUP)):
        return at(named, environ)
    if settings.wrap and (in_image := _with_ray_on_the_path(environ)):
        return _checked(in_image)
    is_as_we_see_it = not (settings.wrap or sys.flags.ignore_environment or "PYTHONPATH" in settings.env)
    return _checked(ours()) if is_as_we_see_it else at(sys.executable, environ)


def at(path: str, environ: Mapping[str, str]) -> Python:
    return _checked(_asked(os.path.expanduser(path), environ))


def on_the_path(python: Python, environ: Mapping[str, str], scratch: Path, *, is_users: bool) -> str:
    """A PATH on which the command's `python` is this one, unless the user's PATH has chosen another with Ray."""
    folder, path = os.path.dirname(python.path), environ.get("PATH", os.defpath).split(os.pathsep)
    if python.path == sys.executable:
        if folder in path:
            return os.pathsep.join(path)
        return os.pathsep.join([*path, folder] if is_users and _with_ray_on_the_path(environ) else [folder, *path])
    # It may lack our .pth file, so these keep the hooks when a script replaces PYTHONPATH.
    (scratch / "bin").mkdir(exist_ok=True)
    script = _SHIM.format(boot=shlex.quote(BOOT), python=shlex.quote(python.path))
    for name in ("python", "python3"):
        (shim := scratch / "bin" / name).write_text(script)
        shim.chmod(0o700)
    return os.pathsep.join([str(scratch / "bin"), *([] if path[0] == folder else [folder]), *path])


def _with_ray_on_the_path(environ: Mapping[str, str]) -> Python | None:
    try:
        python = _asked("python3", environ)
    except RayrigError:
        return None
    return python if python.ray_version else None


def _asked(path: str, environ: Mapping[str, str]) -> Python:
    if not (found := shutil.which(path, path=environ.get("PATH"))):
        raise RayrigError(f"there is no Python at {path}")
    answer = commands.run([found, _rayrig_probe.__file__], environ=environ)
    try:
        return msgspec.convert(json.loads(answer.rpartition("\n")[2]), Python)
    except ValueError:
        raise RayrigError(f"{path} is not a Python") from None


def _checked(python: Python) -> Python:
    if _release(python.version) < OLDEST_PYTHON:
        raise RayrigError(f"{python.path} is Python {python.version}, and rayrig needs 3.10 or later")
    if not python.ray_version:
        raise RayrigError(f"Ray is not installed in {python.path}; `pip install 'ray[default]'` there")
    if python.ray_release < OLDEST_RAY:
        raise RayrigError(f"Ray {python.ray_version} is too old", "Upgrade it: pip install 'ray[default]>=2.48'")
    return python


def _release(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in version.split(".")[:2])
