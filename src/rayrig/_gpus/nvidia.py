"""NVIDIA GPUs and MIG instances, read through NVML."""

import ctypes
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from rayrig._base.model.gpu import Gpu, Hidden, Inventory
from rayrig._gpus.products import nvidia_ray_type


def load_nvml() -> Any | None:
    """The pynvml module, or None without a driver: importing it is too slow to do for nothing."""
    try:
        ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return None
    import pynvml

    return pynvml


def discover(root: Path) -> Inventory:
    """The GPUs that CUDA would number in PCI order, with each MIG card replaced by its instances."""
    nvml = load_nvml()
    if nvml is None:
        return Inventory()
    try:
        nvml.nvmlInit()
    except nvml.NVMLError as error:
        has_devices = (root / "dev/nvidiactl").exists()
        return Inventory(warnings=(f"NVIDIA's driver does not answer: {error}",) if has_devices else ())
    gpus: list[Gpu] = []
    hidden: list[Hidden] = []
    try:
        cuda_indices = itertools.count()
        for smi_index in range(nvml.nvmlDeviceGetCount()):
            try:
                handle = nvml.nvmlDeviceGetHandleByIndex(smi_index)
                card = _card(nvml, handle, smi_index, root)
            except nvml.NVMLError as error:
                hidden.append(Hidden(f"NVIDIA GPU {smi_index}", f"NVML cannot reach it: {error}"))
                continue
            card = replace(card, index=next(cuda_indices))
            if not (_optional(nvml, nvml.nvmlDeviceGetMigMode, handle) or [False])[0]:
                gpus.append(card)
            elif instances := list(_mig_instances(nvml, handle, card)):
                gpus += instances
            else:
                hidden.append(Hidden(card.pci, "it is in MIG mode and has no instance that we may use", card))
    except nvml.NVMLError as error:
        return Inventory(warnings=(f"NVIDIA's driver has stopped answering: {error}",))
    finally:
        _optional(nvml, nvml.nvmlShutdown)
    return Inventory(gpus=tuple(gpus), reachable=tuple(gpus), hidden=tuple(hidden))


def _card(nvml: Any, handle: Any, smi_index: int, root: Path) -> Gpu:
    pci, model = nvml.nvmlDeviceGetPciInfo(handle), nvml.nvmlDeviceGetName(handle)
    address = f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0"
    return Gpu(
        vendor="nvidia",
        pci=address,
        model=model,
        ray_type=nvidia_ray_type(model),
        index=smi_index,
        smi_index=smi_index,
        memory=_memory(nvml, handle),
        uuid=nvml.nvmlDeviceGetUUID(handle),
        numa_node=_numa_node(root / "sys/bus/pci/devices" / address / "numa_node"),
    )


def _mig_instances(nvml: Any, handle: Any, card: Gpu) -> Iterator[Gpu]:
    for slot in range(_optional(nvml, nvml.nvmlDeviceGetMaxMigDeviceCount, handle) or 0):
        instance = _optional(nvml, nvml.nvmlDeviceGetMigDeviceHandleByIndex, handle, slot)
        if instance is not None:
            yield replace(
                card,
                model=_optional(nvml, nvml.nvmlDeviceGetName, instance) or card.model,
                memory=_memory(nvml, instance),
                uuid=nvml.nvmlDeviceGetUUID(instance),
                partition=slot,
            )


def _memory(nvml: Any, handle: Any) -> int | None:
    return getattr(_optional(nvml, nvml.nvmlDeviceGetMemoryInfo, handle), "total", None)


def _optional(nvml: Any, query: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return query(*arguments)
    except nvml.NVMLError:
        return None


def _numa_node(path: Path) -> int | None:
    try:
        text = path.read_text().strip()
    except OSError:
        return None
    return int(text) if text.isdigit() else None
