"""Packages for the doctor to find: builds of PyTorch that this machine does not have, and ones that misbehave."""

from pathlib import Path

_TORCH = """
import types
from torch import version
_C = types.SimpleNamespace(_cuda_getArchFlags=lambda: {targets!r})
cuda = types.SimpleNamespace(device_count=lambda: {gpus})
"""


def package(folder, name, source="", **modules):
    path = Path(folder, name)
    path.mkdir(parents=True, exist_ok=True)
    for module, text in {"__init__": source, **modules}.items():
        (path / f"{module}.py").write_text(text)
    return path


def torch(folder, version="2.9.0+rocm6.4", targets="gfx90a:xnack- gfx942", gpus=None, first=""):
    """Without a number of GPUs it does not say one, and the doctor goes by its model of that release."""
    hip, cuda = "6.4.43484" if "rocm" in version else None, "12.8" if "+cu" in version else None
    about = f"__version__ = {version!r}\ncuda = {cuda!r}\nhip = {hip!r}\n"
    return package(folder, "torch", first + _TORCH.format(targets=targets, gpus=gpus), version=about)
