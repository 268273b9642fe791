"""What GPUs are doing, from AMD's sysfs files and NVIDIA's NVML. Any of these calls may hang on a sick GPU."""

import functools
import glob
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rayrig._base.model.gpu import Gpu
from rayrig._gpus.nvidia import load_nvml

Tenants = dict[int, int | None]  # the bytes that each process has on a GPU, by the host's pid for it

_PROCESSES = "sys/class/kfd/kfd/proc"
# AMD's runtime opens every GPU that it can, and may keep a few pages on those that it never uses.
_TOKEN_MEMORY = 16 << 20
# The hot spot, which is all that MI300 has, else the edge. The mean power, else the present one.
_TEMPERATURES = ("temp2_input", "temp1_input")
_POWERS = ("power1_average", "power1_input")


class Reading(NamedTuple):
    busy_percent: int | None = None
    memory_used: int | None = None
    celsius: float | None = None
    watts: float | None = None


def meter_of(gpu: Gpu, root: Path) -> Callable[[], Reading]:
    if gpu.pretend:
        return Reading
    return _AmdMeter(gpu, root).read if gpu.vendor == "amd" else functools.partial(_nvidia_reading, gpu)


def tenants_of(gpus: Sequence[Gpu], root: Path) -> dict[str, Tenants]:
    """By each GPU's key."""
    real = [gpu for gpu in gpus if not gpu.pretend]
    if real and real[0].vendor == "nvidia":
        return {gpu.key: _nvidia_tenants(gpu) for gpu in real}
    found: dict[str, Tenants] = {gpu.key: {} for gpu in real}
    folder = f"{root}/{_PROCESSES}"
    for pid in filter(str.isdecimal, os.listdir(folder) if real and os.path.isdir(folder) else ()):
        for gpu in real:
            if (used := _number(f"{folder}/{pid}/vram_{gpu.kfd_id}") or 0) > _TOKEN_MEMORY:
                found[gpu.key][int(pid)] = used
    return found


def uncorrectable_errors(gpu: Gpu, root: Path) -> int | None:
    """Their number since the driver was loaded. It is 0 where there are no counters, and None if one will not say."""
    if gpu.vendor == "nvidia":
        kind = (_nvml().NVML_MEMORY_ERROR_TYPE_UNCORRECTED, _nvml().NVML_VOLATILE_ECC)
        return int(_ask_nvml("TotalEccErrors", gpu, *kind) or 0)
    total, device = 0, amd_device_folder(gpu, root)
    for block in (*device.glob("ras/*_err_count"), *device.glob("ras/aca_*")):  # MI300 has the second kind
        try:
            text = block.read_bytes()
        except OSError:  # a block that this GPU lacks
            continue
        if text.startswith(b"Query currently inaccessible"):
            return None
        total += sum(map(int, re.findall(rb"^[ud]e: *([0-9]{1,18})", text, re.MULTILINE)))  # a poisoned page is `de`
    return total


def amd_device_folder(gpu: Gpu, root: Path) -> Path:
    return root / f"sys/class/drm/renderD{gpu.render_minor}/device"


class _AmdMeter:
    def __init__(self, gpu: Gpu, root: Path) -> None:
        self._gpu, self._root = gpu, root
        self._device = str(amd_device_folder(gpu, root))
        self._sensors: str | None = None

    def read(self) -> Reading:
        busy = _number(f"{self._device}/gpu_busy_percent")
        millidegrees, microwatts = self._sensor(_TEMPERATURES), self._sensor(_POWERS)
        if millidegrees is None and microwatts is None:  # a reset gives the folder a new number
            self._sensors = next(glob.iglob(f"{glob.escape(self._device)}/hwmon/hwmon*"), None)
        return Reading(
            busy_percent=busy if busy is not None and busy <= 100 else None,
            memory_used=self._memory_used(),
            celsius=None if millidegrees is None else millidegrees / 1e3,
            watts=None if microwatts is None else microwatts / 1e6,
        )

    def _memory_used(self) -> int | None:
        """An APU's GPU uses the host's memory. Its own counter is absent, or covers only a small carve-out."""
        if not (self._gpu.integrated or "MI300A" in self._gpu.model):
            return _number(f"{self._device}/mem_info_vram_used")
        if not os.path.isdir(self._root / _PROCESSES):
            return None
        return sum(used or 0 for used in tenants_of([self._gpu], self._root)[self._gpu.key].values())

    def _sensor(self, names: Sequence[str]) -> int | None:
        values = (_number(f"{self._sensors}/{name}") for name in names if self._sensors)
        return next((value for value in values if value is not None), None)


def _number(path: str) -> int | None:
    try:
        handle = os.open(path, os.O_RDONLY)
        try:
            text = os.read(handle, 20).strip()
        finally:
            os.close(handle)
    except OSError:
        return None
    return int(text) if text.isdigit() and len(text) < 19 else None


@functools.cache
def _nvml() -> Any:
    nvml: Any = load_nvml()
    nvml.nvmlInit()
    return nvml


@functools.cache
def _nvidia_handle(gpu: Gpu) -> Any:
    if gpu.partition is None:
        return _nvml().nvmlDeviceGetHandleByPciBusId(gpu.pci)
    return _nvml().nvmlDeviceGetHandleByUUID(gpu.uuid)


def _ask_nvml(query: str, gpu: Gpu, *arguments: int) -> Any:
    nvml = _nvml()
    try:
        return getattr(nvml, f"nvmlDeviceGet{query}")(_nvidia_handle(gpu), *arguments)
    except nvml.NVMLError:
        return None


def _nvidia_reading(gpu: Gpu) -> Reading:
    # The first form of this call counts the driver's own reserve as used.
    memory = _ask_nvml("MemoryInfo", gpu, _nvml().nvmlMemory_v2) or _ask_nvml("MemoryInfo", gpu)
    milliwatts = _ask_nvml("PowerUsage", gpu)
    return Reading(
        busy_percent=getattr(_ask_nvml("UtilizationRates", gpu), "gpu", None),
        memory_used=getattr(memory, "used", None),
        celsius=_ask_nvml("Temperature", gpu, _nvml().NVML_TEMPERATURE_GPU),
        watts=None if milliwatts is None else milliwatts / 1e3,
    )


def _nvidia_tenants(gpu: Gpu) -> Tenants:
    return {process.pid: process.usedGpuMemory for process in _ask_nvml("ComputeRunningProcesses", gpu) or ()}
