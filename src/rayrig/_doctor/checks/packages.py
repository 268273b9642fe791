"""Ray, amdsmi and their neighbours in this Python."""

import os
import shlex
import sys
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from rayrig._doctor.finding import Finding
from rayrig._doctor.machine import PIP, Machine, is_installed, ray_source, ray_version, release
from rayrig._ray import environment

_MATCHING_AMDSMI = f"{PIP} install /opt/rocm/share/amd_smi  # the one that belongs to your ROCm"


def ray_installed(machine: Machine) -> Iterator[Finding]:
    version = ray_version()
    oldest = ".".join(map(str, environment.OLDEST_RAY))
    if not is_installed("ray") and Path(sys.prefix).parent.name == "releases":
        return  # a laptop has brought this rayrig, and each of its jobs gets an environment with Ray
    if not is_installed("ray") or (version and release(version) < environment.OLDEST_RAY):
        yield Finding(
            id="ray-unfit",
            level="error",
            evidence=f"{sys.executable} has {f'Ray {version}' if version else 'no Ray'}.",
            consequence=f"rayrig needs Ray {oldest} or later.",
            fix=f"{PIP} install 'ray[default]>={oldest}'",
        )
    elif version and release(version) < environment.FIRST_RAY_WITH_TOKENS:
        yield Finding(
            id="ray-without-tokens",
            level="note",
            evidence=f"Ray {version} has no authentication.",
            consequence="After a plain `ray start`, anyone who can reach its ports can run code as you.",
            fix=f"{PIP} install 'ray[default]>=2.52'",
            handled=True,
        )


def ray_import(machine: Machine) -> Iterator[Finding]:
    probe = machine.probes.get("ray")
    if not probe or not probe.failure:
        return
    # rayrig keeps Ray from looking for AMD's GPUs while it is imported.
    is_ours = any(file.endswith("accelerators/amd_gpu.py") for file in probe.files)
    is_about_masks = is_ours and "_VISIBLE_DEVICES" in (probe.error or "")
    if is_about_masks:
        fix = "rayrig run -- python YOUR_SCRIPT.py  # or mend the masks, as their own finding says"
    elif is_ours:
        fix = f"{PIP} uninstall -y amdsmi"
    elif probe.hangs:
        fix = "rayrig doctor --wait 60  # tells a slow file system from a hang"
    else:
        same_ray = f"ray[default]=={version}" if (version := ray_version()) else "ray[default]"
        fix = f"{PIP} install --force-reinstall {shlex.quote(same_ray)}"
    yield Finding(
        id="ray-import",
        level="warning" if is_ours else "error",
        evidence=probe.failure,
        consequence="No plain Ray program can start." if is_ours else "No Ray program can start.",
        fix=fix,
        handled=is_ours,
    )


def amdsmi(machine: Machine) -> Iterator[Finding]:
    probe = machine.probes.get("amdsmi")
    is_needed = machine.amd_gpus and "import amdsmi" in ray_source("_private/thirdparty/pyamdsmi/pyamdsmi.py")
    if is_needed and not is_installed("amdsmi"):
        yield Finding(
            id="amdsmi-missing",
            evidence=f"Ray {ray_version()} finds AMD's GPUs through the amdsmi package, which is not installed.",
            consequence="Plain Ray counts 0 AMD GPUs without a word, so GPU tasks wait for ever.",
            fix=_MATCHING_AMDSMI,
            handled=True,
        )
    elif probe and (probe.failure or (machine.amd_gpus and (probe.error or probe.hangs or probe.gpus == 0))):
        trouble = "hangs" if probe.hangs else f"fails: {probe.error}" if probe.error else "lists no GPU"
        yield Finding(
            id="amdsmi-broken",
            evidence=probe.failure or f"amdsmi {trouble}",
            consequence="Plain Ray and PyTorch load it, and then fail or find no AMD GPU.",
            fix=_MATCHING_AMDSMI if machine.amd_gpus else f"{PIP} uninstall -y amdsmi",
            handled=not probe.hangs and bool(probe.files or not probe.error),  # no hook outlives a crash
        )


def bytecode(machine: Machine) -> Iterator[Finding]:
    if not is_installed("ray") or environment.has_bytecode():
        return
    folder = environment.ray_folder()
    is_off = machine.environ.get("PYTHONDONTWRITEBYTECODE")
    if is_off or not os.access(folder, os.W_OK):
        own_cache = "unset PYTHONDONTWRITEBYTECODE; export PYTHONPYCACHEPREFIX=~/.cache/pycache"
        compile_it = shlex.join([sys.executable, "-m", "compileall", "-q", str(folder)])
        yield Finding(
            id="no-bytecode",
            evidence=f"{folder} has no compiled files, and "
            + ("PYTHONDONTWRITEBYTECODE is set." if is_off else "is read-only."),
            consequence="Every worker compiles Ray anew, which doubles the work of starting.",
            fix=compile_it if os.access(folder, os.W_OK) else own_cache,
            handled=True,
        )


def ray_on_aml(machine: Machine) -> Iterator[Finding]:
    try:
        version = metadata.version("ray-on-aml")
    except metadata.PackageNotFoundError:
        return
    yield Finding(
        id="ray-on-aml",
        evidence=f"ray-on-aml {version} is installed, and rayrig has a `ray_on_aml` package of its own.",
        consequence="They overwrite or hide each other's files, so `import ray_on_aml` gives either, or a mix.",
        fix=f"{PIP} uninstall -y ray-on-aml && {PIP} install --force-reinstall --no-deps rayrig",
    )


CHECKS = (ray_installed, bytecode, ray_on_aml)
AFTER_PROBES = (ray_import, amdsmi)
