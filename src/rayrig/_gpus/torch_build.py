"""Which GPUs the installed PyTorch was built for, read without importing it."""

import importlib.util
import re
from collections.abc import Sequence
from importlib.machinery import PathFinder
from pathlib import Path
from typing import NamedTuple

from rayrig._base.model.gpu import Vendor

_BUILDS = {None: "a CPU build", "nvidia": "a CUDA build", "amd": "a ROCm build"}


class TorchBuild(NamedTuple):
    version: str
    vendor: Vendor | None


def installed(folders: Sequence[str] | None = None) -> TorchBuild | None:
    """In our own Python, or among another's folders."""
    try:
        spec = PathFinder.find_spec("torch", folders) if folders else importlib.util.find_spec("torch")
        text = Path(spec.origin).with_name("version.py").read_text() if spec and spec.origin else ""
    except (OSError, ValueError):
        return None
    values = dict(re.findall(r"""^(\w+)[^=\n]*= *['"]([^'"]+)['"]""", text, re.MULTILINE))
    if "__version__" not in values:
        return None
    return TorchBuild(values["__version__"], "amd" if "hip" in values else "nvidia" if "cuda" in values else None)


def mismatch(build: TorchBuild | None, vendor: Vendor) -> str | None:
    if build is None or build.vendor == vendor:
        return None
    return (
        f"PyTorch {build.version} is {_BUILDS[build.vendor]}, so it will run on the CPU; "
        f"these {vendor.upper()} GPUs need {_BUILDS[vendor]}"
    )
