"""What the checks look at."""

import getpass
import importlib.util
import os
import re
import shlex
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from rayrig._base.errors import RayrigError
from rayrig._base.model.gpu import Gpu, Inventory
from rayrig._base.settings import Settings
from rayrig._doctor.probe import Outcome
from rayrig._gpus import inventory, torch_build
from rayrig._ray import environment

PIP = f"{shlex.quote(sys.executable)} -m pip"


@dataclass
class Machine:
    settings: Settings
    environ: Mapping[str, str]
    found: Inventory = field(default_factory=Inventory)  # before any mask
    given: Inventory = field(default_factory=Inventory)  # as `rayrig run` would use them
    has_looked: bool = False  # for GPUs
    probes: dict[str, Outcome] = field(default_factory=dict)
    torch: torch_build.TorchBuild | None = field(default_factory=torch_build.installed)

    def find_gpus(self) -> None:
        self.found = inventory.discover(self.settings, self.root)
        self.given = inventory.select(self.found, self.environ, self.settings)
        self.has_looked = True

    @property
    def root(self) -> Path:
        return inventory.system_root(self.environ)

    @property
    def amd_gpus(self) -> tuple[Gpu, ...]:
        return tuple(gpu for gpu in self.found.gpus if gpu.vendor == "amd")

    @property
    def in_container(self) -> bool:
        marks = (".dockerenv", "run/.containerenv", ".singularity.d")
        return any((self.root / mark).exists() for mark in marks) or "KUBERNETES_SERVICE_HOST" in self.environ

    def shown(self, *names: str) -> str:
        """Those of the variables that are set, as a shell would set them."""
        return " ".join(f"{name}={shlex.quote(self.environ[name][:200])}" for name in names if name in self.environ)


def is_installed(module: str) -> bool:
    try:
        spec = importlib.util.find_spec(module)
    except (ImportError, ValueError):
        return False
    return bool(spec and spec.origin)


def ray_version() -> str | None:
    try:
        return environment.ray_version()
    except (RayrigError, OSError, KeyError, SyntaxError):
        return None


def ray_source(path: str) -> str:
    """Releases and vendors' forks differ in what they do, and their source tells better than their number."""
    try:
        return text_of(environment.ray_folder() / path)
    except RayrigError:
        return ""


def release(version: str | None) -> tuple[int, ...]:
    """The major and minor number; empty if unknown."""
    return tuple(map(int, re.findall(r"\d+", version or "")[:2]))


def user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return str(os.getuid())


def text_of(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""
