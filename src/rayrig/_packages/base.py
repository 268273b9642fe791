"""The Python that an environment is built on: that of a module, an image or `--python`, with its packages."""

import json
import os
import re
import shlex
import sys
from collections.abc import Mapping

import msgspec
from msgspec import Struct
from packaging.utils import canonicalize_name

from rayrig._base.errors import RayrigError
from rayrig._base.host import commands
from rayrig._base.log import passed_over
from rayrig._base.settings import Settings
from rayrig._ray.interpreter import CHOSEN_BY_SETUP, OLDEST_PYTHON
from rayrig._transport.stdio import shells

_SETUP_SECONDS = 300
_LOOK = """
import json, os, re, sys
folders = [it for it in sys.path[1:] if os.path.isdir(it) and it != os.path.dirname(os.__file__)]
found = (re.match(r"([^-]+)-([^-]+).*[.](dist|egg)-info$", it) for folder in folders[::-1] for it in os.listdir(folder))
packages = {it.group(1): it.group(2) for it in found if it}
print("\\n" + json.dumps(dict(path=sys.executable, version=sys.version_info[:3], folders=folders, packages=packages)))
"""


class Base(Struct, frozen=True):
    """One Python, and what an environment on top of it can import from there."""

    path: str
    version: tuple[int, ...]
    folders: list[str] = []
    packages: dict[str, str] = {}

    @property
    def protected(self) -> dict[str, str]:
        """The site's own builds, which stay whatever a package on top of them asks for."""
        return {name: it for name, it in self.packages.items() if is_of_pytorch(name) or "+" in it}


def is_of_pytorch(name: str) -> bool:
    """These are built for one GPU stack and for each other, so an index's would not fit."""
    return bool(re.fullmatch(r"torch(vision|audio)?|(pytorch-)?triton(-rocm)?", name))


def after_setup(settings: Settings) -> dict[str, str]:
    """The variables that the job will have. Behind `--via` we have them already."""
    if not settings.setup or shells.CHANGED_BY_SETUP in os.environ:
        return dict(os.environ)
    script = "\n".join(["PATH=$1", *shells.setting_up(settings.setup, " </dev/null >&2"), r"printf '\0'; env -0"])
    try:
        listing = commands.run(["bash", "-ls", os.environ.get("PATH", "")], script, seconds=_SETUP_SECONDS)
    except RayrigError as error:
        raise RayrigError("--requirements are built here, where a line of --setup has failed", error.message) from None
    return {name: value for name, _, value in (it.partition("=") for it in listing.split("\0")[1:]) if name}


def of(settings: Settings, environ: Mapping[str, str]) -> Base:
    """A Python that nobody has chosen lends its packages only if it has PyTorch or Ray: a node may lack the others."""
    wrap = shlex.split(settings.wrap or "")
    if named := settings.python or (None if wrap else environ.get(CHOSEN_BY_SETUP)) or (wrap and "python3"):
        base = look([*wrap, os.path.expanduser(named)], environ)
        if base.version < OLDEST_PYTHON:
            raise RayrigError(
                f"{base.path} is Python {'.'.join(map(str, base.version))}, and rayrig needs 3.10 or later"
            )
        return base
    with passed_over(RayrigError):
        base = look(["python3"], environ)
        if base.version >= OLDEST_PYTHON and base.packages.keys() & {"torch", "ray"}:
            return base
    return bare()


def bare() -> Base:
    """Our own Python, without its packages."""
    return Base(os.path.realpath(sys.executable), sys.version_info[:3])


def look(python: list[str], environ: Mapping[str, str]) -> Base:
    try:
        told = json.loads(
            commands.run([*python, "-c", _LOOK], environ=environ, seconds=_SETUP_SECONDS).rpartition("\n")[2]
        )
    except (RayrigError, ValueError) as error:
        raise RayrigError(
            f"cannot build on the Python of `{shlex.join(python)}`", str(error).partition("\n")[0]
        ) from None
    packages = {canonicalize_name(name): version for name, version in sorted(told["packages"].items())}
    return msgspec.convert(told | {"packages": packages}, Base)
