"""The stack of this machine and this Python, read without importing any of it."""

import contextlib
import importlib.util
import os
import platform
import re
from importlib import metadata
from pathlib import Path

from packaging.version import InvalidVersion, Version

from rayrig._doctor.compat.stack import Stack, bundled_rocm, product_named
from rayrig._doctor.machine import ray_version, text_of
from rayrig._gpus import amd, torch_build
from rayrig._gpus.inventory import system_root

_RELEASE = r"[0-9]{1,4}\.[0-9]{1,4}(?:\.[0-9]{1,4})?"


def stack() -> Stack:
    root = system_root()
    found = amd.discover(root)
    gpus = [*found.gpus, *(hidden.gpu for hidden in found.hidden if hidden.gpu)]
    gpu = min(gpus, key=lambda gpu: gpu.integrated, default=None)
    named = product_named(gpu.model) if gpu else None
    return Stack(
        gpu=named[0] if named else gpu.model if gpu else None,
        gfx=gpu.gfx if gpu else None,
        rocm=rocm_version(root),
        torch=_valid(_torch_version()),
        ray=_valid(ray_version()),
        python=_valid(platform.python_version()),
    )


def rocm_version(root: Path) -> str | None:
    """The ROCm that PyTorch would use: its own, else the one from pip, else the machine's."""
    torch = torch_build.installed()
    candidates = [bundled_rocm(torch.version if torch else None)]
    with contextlib.suppress(metadata.PackageNotFoundError):
        candidates.append(metadata.version("rocm-sdk-core"))
    candidates.append(text_of(Path(os.environ.get("ROCM_PATH") or root / "opt/rocm", ".info/version")))
    spec = importlib.util.find_spec("torch") if torch else None
    about = text_of(Path(spec.origin).with_name("version.py")) if spec and spec.origin else ""
    candidates += re.findall(r"^hip\b.*= *['\"]([0-9]+\.[0-9]+)", about, re.MULTILINE)  # its third number is a build's
    return next((found[0] for text in candidates if (found := re.match(_RELEASE, text or ""))), None)


def _torch_version() -> str | None:
    """PyPI's CUDA build does not always say in its version that it is one."""
    torch = torch_build.installed()
    if torch and torch.vendor != "amd" and not re.search(r"\+(cpu|cu)", torch.version):
        return torch.version.partition("+")[0] + ("+cuda" if torch.vendor else "+cpu")
    return torch and torch.version


def _valid(version: str | None) -> str | None:
    try:
        return str(Version(version or ""))
    except InvalidVersion:
        return None
