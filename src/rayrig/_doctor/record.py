"""Writing down this machine for a bug report. Only what is named here is taken, so no name or secret is."""

import os
import platform
import re
import resource
from pathlib import Path

import msgspec

import rayrig
from rayrig._base.errors import RayrigError
from rayrig._base.host.limits import read_limits
from rayrig._doctor.compat.installed import rocm_version
from rayrig._doctor.finding import Diagnosis
from rayrig._doctor.machine import Machine, ray_version, text_of
from rayrig._gpus import recording

# What follows a version's numbers is free text, in which a home-made build may name its maker.
_VERSION = re.compile(r"[0-9][0-9.]*[0-9](?:(?:a|b|rc|\.post|\.dev)[0-9]+)?(?:\+(?:cpu|cu[0-9]+|rocm[0-9.]*[0-9]))?")


def write(path: Path, machine: Machine, found: Diagnosis) -> None:
    versions = {
        "rayrig": rayrig.__version__,
        "python": platform.python_version(),
        "ray": ray_version(),
        "torch": machine.torch and machine.torch.version,
        "rocm": rocm_version(machine.root),
        "amdgpu": text_of(machine.root / "sys/module/amdgpu/version"),
        "linux": platform.release(),
    }
    limits = read_limits(machine.root)._asdict()
    recorded = recording.of_machine(
        machine.found,
        machine.environ,
        versions={name: (it := _VERSION.match(text or "")) and it[0] for name, text in versions.items()},
        limits=limits | {"cores": os.cpu_count(), "files": resource.getrlimit(resource.RLIMIT_NOFILE)[0]},
        findings=tuple(finding.id for finding in found.findings),
    )
    try:
        path.write_bytes(msgspec.json.format(msgspec.json.encode(recorded)) + b"\n")
    except OSError as error:
        raise RayrigError(f"cannot write {path}: {error.strerror}") from None
