"""Asking the GPU runtime itself which devices this process has. The first call fixes the answer for good."""

import ctypes
import glob
import importlib.util
import os
import uuid
from collections.abc import Iterator
from typing import NamedTuple

from rayrig._base.errors import RayrigError

_NO_DEVICE = 100  # in both runtimes
_PACKAGES_WITH_HIP = ("torch", "_rocm_sdk_core")


class Device(NamedTuple):
    pci: str
    uuid: str | None = None


class Answer(NamedTuple):
    runtime: str
    devices: list[Device]


def ask(vendor: str) -> Answer:
    return _ask_hip() if vendor == "amd" else _ask_cuda()


def _ask_hip() -> Answer:
    hip, number, version = _load("libamdhip64.so", _hip_libraries()), ctypes.c_int(), ctypes.c_int()
    _call(hip, "hipGetDeviceCount", ctypes.byref(number))
    hip.hipRuntimeGetVersion(ctypes.byref(version))
    devices = [Device(_address(hip, "hipDeviceGetPCIBusId", index)) for index in range(number.value)]
    return Answer(f"HIP {version.value // 10**7}.{version.value // 10**5 % 100}", devices)


def _ask_cuda() -> Answer:
    cuda, number, version = _load("libcuda.so.1", iter(["libcuda.so.1"])), ctypes.c_int(), ctypes.c_int()
    if _call(cuda, "cuInit", 0):
        _call(cuda, "cuDeviceGetCount", ctypes.byref(number))
    cuda.cuDriverGetVersion(ctypes.byref(version))
    devices = []
    for index in range(number.value):
        device, raw = ctypes.c_int(), ctypes.create_string_buffer(16)
        _call(cuda, "cuDeviceGet", ctypes.byref(device), index)
        _call(cuda, "cuDeviceGetUuid_v2", raw, device)  # this form tells MIG instances apart
        devices.append(Device(_address(cuda, "cuDeviceGetPCIBusId", device.value), str(uuid.UUID(bytes=raw.raw))))
    return Answer(f"CUDA {version.value // 1000}.{version.value % 1000 // 10}", devices)


def _hip_libraries() -> Iterator[str]:
    """PyTorch's own first, since a process can have only one."""
    specs = (importlib.util.find_spec(package) for package in _PACKAGES_WITH_HIP)
    folders = [f"{os.path.dirname(spec.origin)}/lib" for spec in specs if spec and spec.origin]
    folders += [f"{os.environ[name]}/lib" for name in ("ROCM_PATH", "CONDA_PREFIX") if os.environ.get(name)]
    folders += [*filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")), "/opt/rocm/lib"]
    for folder in folders:
        yield from sorted(glob.glob(f"{glob.escape(folder)}/libamdhip64.so*"))[:1]
    yield from (f"libamdhip64.so{suffix}" for suffix in ("", ".7", ".6"))


def _load(name: str, candidates: Iterator[str]) -> ctypes.CDLL:
    errors = []
    for candidate in candidates:
        try:
            return ctypes.CDLL(candidate)
        except OSError as error:
            errors.append(str(error))
    raise RayrigError(f"{name} cannot be loaded ({errors[0]})")


def _call(library: ctypes.CDLL, function: str, *arguments: object) -> bool:
    """False if there is no device."""
    status = getattr(library, function)(*arguments)
    if status not in (0, _NO_DEVICE):
        raise RayrigError(f"{function} fails with error {status}")
    return not status


def _address(library: ctypes.CDLL, function: str, device: int) -> str:
    text = ctypes.create_string_buffer(64)
    _call(library, function, text, len(text), device)
    return text.value.decode().lower()
