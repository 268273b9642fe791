"""Whether this process can reach the machine's GPUs at all."""

import errno
import grp
import os
import shlex
from collections.abc import Iterator
from pathlib import Path

from rayrig._base.model.gpu import Gpu
from rayrig._base.units import count
from rayrig._doctor.finding import Finding, listed
from rayrig._doctor.machine import Machine, ray_source, text_of, user_name
from rayrig._gpus import amd, meters, nvidia
from rayrig._gpus.products import AMD_PRODUCTS

_AMD, _NVIDIA = "0x1002", "0x10de"
_GPU_CLASSES = ("0x03", "0x12")  # display controllers and accelerators
_NVIDIA_COMPUTE_CLASS = "0x0302"
_PASS_DEVICES = "rayrig compat --docker  # on the host: prints a line with --device /dev/kfd --device /dev/dri"
_NO_GPU = "AMD's runtime finds no GPU: Ray counts 0, and PyTorch says `No HIP GPUs are available`."


def amd_driver(machine: Machine) -> Iterator[Finding]:
    has_gpu_nodes = any(gpu.vendor == "amd" for gpu in _all_gpus(machine))
    is_denied = any(hidden.name.startswith("KFD") for hidden in machine.found.hidden)
    cards = _cards(machine, _AMD)
    if not cards or has_gpu_nodes or is_denied:
        return
    is_for_compute = any(_device_id(card) in AMD_PRODUCTS for card in cards.values())
    is_loaded = (machine.root / "sys/module/amdgpu").exists()
    state = "is loaded, and offers none for compute" if is_loaded else "is not loaded"
    yield Finding(
        id="driver-missing",
        level="error" if is_for_compute and not machine.found.gpus else "note",
        evidence=f"The PCI bus has {count(len(cards), 'AMD GPU')} ({listed(cards)}), but the amdgpu driver {state}.",
        consequence=_NO_GPU,
        fix="sudo dmesg | grep -iE 'amdgpu|kfd'  # says why" if is_loaded else "sudo modprobe amdgpu  # on the host",
    )


def nvidia_driver(machine: Machine) -> Iterator[Finding]:
    cards = _cards(machine, _NVIDIA)
    if not cards or any(gpu.vendor == "nvidia" for gpu in _all_gpus(machine)):
        return
    said = [text for text in machine.found.warnings if "NVIDIA" in text]
    cause = "libnvidia-ml.so.1 is missing" if nvidia.load_nvml() is None else listed(said) or "NVML lists none"
    is_for_compute = any(text_of(card / "class").startswith(_NVIDIA_COMPUTE_CLASS) for card in cards.values())
    may_be_withheld = "SLURM_JOB_ID" in machine.environ or machine.found.gpus
    yield Finding(
        id="nvidia-driver",
        level="error" if (is_for_compute or said) and not may_be_withheld else "warning",
        evidence=f"The PCI bus has {count(len(cards), 'NVIDIA GPU')} ({listed(cards)}), but {cause}.",
        consequence="Ray counts none of them, and GPU tasks never start.",
        fix="docker run --gpus all IMAGE  # on the host" if machine.in_container else "nvidia-smi  # says what fails",
    )


def device_files(machine: Machine) -> Iterator[Finding]:
    gpus = [gpu for gpu in _all_gpus(machine) if gpu.vendor == "amd"]
    if not gpus:
        return
    kfd, renders = "/dev/kfd", [f"/dev/dri/renderD{gpu.render_minor}" for gpu in gpus]
    errors = {device: amd.open_error(machine.root / device[1:]) for device in [kfd, *renders]}
    # Beside GPUs of another vendor, or for a laptop's graphics, nobody may want them.
    matters = not machine.found.gpus and not all(gpu.integrated for gpu in gpus)
    if refused := [device for device, error in errors.items() if error == errno.EACCES]:
        yield _refused(machine, refused, matters)
    absent = [device for device, error in errors.items() if error == errno.ENOENT]
    if absent:
        is_total = kfd in absent or len(absent) == len(renders)
        on_host = "sudo udevadm trigger  # has the kernel's device files made again"
        where = "This container was started without" if machine.in_container else "There is no"
        yield Finding(
            id="devices-absent",
            level="error" if is_total and matters else "note",
            evidence=f"{where} {listed(absent)}, though the driver has {count(len(gpus), 'AMD GPU')}.",
            consequence=_NO_GPU if is_total else "Those GPUs are skipped, and masks count the others from 0.",
            fix=_PASS_DEVICES if machine.in_container else on_host,
        )
    if others := {device: error for device, error in errors.items() if error not in (0, errno.EACCES, errno.ENOENT)}:
        device, error = next(iter(others.items()))
        if error != errno.EPERM or device == kfd:
            yield Finding(
                id="device-fails",
                level="error" if matters else "warning",
                evidence=f"Opening {listed(others)} fails: {os.strerror(error)}.",
                consequence=_NO_GPU if device == kfd else "Those GPUs cannot be used.",
                fix=_PASS_DEVICES if error == errno.EPERM else "sudo dmesg | grep -iE 'amdgpu|kfd'  # says why",
            )


def _refused(machine: Machine, devices: list[str], matters: bool) -> Finding:
    about = (machine.root / devices[0][1:]).stat()
    try:
        group, members = grp.getgrgid(about.st_gid)[::3]
    except KeyError:
        group, members = str(about.st_gid), []
    if about.st_mode & 0o060 != 0o060 or about.st_gid == 0:  # no group that one could join may use it
        fix = f"sudo chgrp render {' '.join(devices)} && sudo chmod g+rw {' '.join(devices)}"
        fix += f" && sudo usermod -aG render {shlex.quote(user_name())}  # then log in again"
    elif user_name() in members:
        fix = f"newgrp {shlex.quote(str(group))}  # you have joined it, but this login is older"
    else:
        fix = f"sudo usermod -aG {shlex.quote(str(group))} {shlex.quote(user_name())}  # then log in again"
    if machine.in_container:
        fix += f"; a container needs `docker run --group-add {about.st_gid}`"
    return Finding(
        id="device-refused",
        level="error" if matters else "note",
        evidence=f"Permission is denied for {listed(devices)} (group {group}, mode {about.st_mode & 0o777:o}).",
        consequence=f"One refused device is enough. {_NO_GPU}",
        fix=fix,
    )


def none_granted(machine: Machine) -> Iterator[Finding]:
    denied = [hidden for hidden in machine.found.hidden if "cgroup" in hidden.reason]
    if denied and not machine.found.gpus:
        yield Finding(
            id="none-granted",
            evidence=f"A device cgroup denies this process all of the machine's {count(len(denied), 'GPU')}.",
            consequence="The cluster has no GPU, so only work on CPUs can run.",
            fix="srun --gpus-per-node=1 rayrig doctor  # ask for GPUs"
            if "SLURM_JOB_ID" in machine.environ
            else _PASS_DEVICES,
        )


def integrated(machine: Machine) -> Iterator[Finding]:
    small = [gpu for gpu in machine.amd_gpus if gpu.integrated]
    large = [str(gpu.index) for gpu in machine.amd_gpus if not gpu.integrated]
    is_unmasked = any("integrated" in hidden.reason for hidden in machine.given.hidden)
    if small and large and is_unmasked:
        yield Finding(
            id="integrated-gpu",
            evidence=f"GPU {small[0].index} ({small[0].model}) is the processor's own graphics.",
            consequence="Plain Ray hands it out like the others, and a task that gets it is slow or crashes.",
            fix=f"export HIP_VISIBLE_DEVICES={','.join(large)}",
            handled=True,
        )


def type_name(machine: Machine) -> Iterator[Finding]:
    source = ray_source("_private/accelerators/amd_gpu.py").lower()
    for gpu in [gpu for gpu in machine.given.gpus if gpu.vendor == "amd"][:1]:
        device_id = _device_id(meters.amd_device_folder(gpu, machine.root))
        if source and device_id and f'"{device_id:#06x}"' not in source:
            yield Finding(
                id="type-unnamed",
                level="note",
                evidence=f"This Ray has no name for the {gpu.model} (device {device_id:#06x}).",
                consequence="Under plain Ray, a task with `accelerator_type=` waits for ever.",
                fix=f"""ray start --head --resources '{{"accelerator_type:{gpu.ray_type}": 1}}'""",
                handled=True,
            )


def _all_gpus(machine: Machine) -> list[Gpu]:
    return [*machine.found.gpus, *(hidden.gpu for hidden in machine.found.hidden if hidden.gpu)]


def _cards(machine: Machine, vendor: str) -> dict[str, Path]:
    devices = sorted(machine.root.glob("sys/bus/pci/devices/*"))
    theirs = (device for device in devices if text_of(device / "vendor") == vendor)
    return {device.name: device for device in theirs if text_of(device / "class").startswith(_GPU_CLASSES)}


def _device_id(device: Path) -> int | None:
    try:
        return int(text_of(device / "device"), 16)
    except ValueError:
        return None


CHECKS = (amd_driver, nvidia_driver, device_files, none_granted, integrated, type_name)
