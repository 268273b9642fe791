"""Whether the installed PyTorch can use these GPUs, and counts them rightly."""

import importlib.util
import mmap
import re
import shlex
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from rayrig._base.model.gpu import CUDA, HIP, ROCR
from rayrig._base.units import count
from rayrig._doctor.checks.masks import one_mask, seen_by_hip
from rayrig._doctor.finding import Finding, listed
from rayrig._doctor.machine import PIP, Machine, release
from rayrig._ray.hooks.ranks import DUMPS

_BUILDS = {None: "the CPU only", "amd": "AMD's ROCm", "nvidia": "NVIDIA's CUDA"}
_FIRST_TO_READ_CUDA, _FIRST_TO_READ_ROCR = (2, 5), (2, 6)
# uv picks the wheel for the GPUs that it finds, which pip cannot.
_ROCM_BUILD = (
    f"{PIP} install uv && {shlex.quote(sys.executable)} -m uv pip install --reinstall-package torch torch "
    "--torch-backend auto  # or use AMD's image: rayrig compat --docker"
)
_CUDA_BUILD = f"{PIP} install --force-reinstall torch"


def vendor(machine: Machine) -> Iterator[Finding]:
    torch, gpus = machine.torch, machine.given.gpus
    if torch and gpus and torch.vendor != gpus[0].vendor:
        # A CPU build is someone's choice, and another vendor's is what `pip install torch` gives by accident.
        is_accident = torch.vendor and not all(gpu.integrated for gpu in gpus)
        yield Finding(
            id="torch-vendor",
            level="error" if is_accident else "warning",
            evidence=f"PyTorch {torch.version} is built for {_BUILDS[torch.vendor]}, and the GPUs are {gpus[0].model}.",
            consequence="`torch.cuda.is_available()` is False: training fails, or runs on the CPU without a word.",
            fix=_ROCM_BUILD if gpus[0].vendor == "amd" else _CUDA_BUILD,
        )


def importing(machine: Machine) -> Iterator[Finding]:
    probe = machine.probes.get("torch")
    if probe and probe.failure:
        reinstall = _ROCM_BUILD if machine.amd_gpus else _CUDA_BUILD
        yield Finding(
            id="torch-import",
            level="error",
            evidence=probe.failure,
            consequence="Every task that uses PyTorch does the same.",
            fix="rayrig doctor --wait 60  # tells a slow file system from a hang" if probe.hangs else reinstall,
        )
    elif probe and probe.hangs:
        yield Finding(
            id="torch-import",
            evidence="`torch.cuda.device_count()` hangs.",
            consequence="The driver does not answer, as after a GPU has hung.",
            fix="sudo dmesg | grep -iE 'amdgpu|kfd'  # says why",
        )


def flight_recorder(machine: Machine) -> Iterator[Finding]:
    """The names of its calls are strings in PyTorch's library, which takes too long to import."""
    spec = importlib.util.find_spec("torch") if machine.torch else None
    library = Path(spec.origin).with_name("lib") / "libtorch_python.so" if spec and spec.origin else None
    if not (machine.torch and library and library.is_file() and library.stat().st_size):
        return
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
        has_it = any(content.find(name.encode()) >= 0 for name in DUMPS)
    is_off = "0" in (machine.environ.get(f"TORCH_{it}_BUFFER_SIZE") for it in ("FR", "NCCL_TRACE"))
    if is_off or not has_it:
        yield Finding(
            id="torch-recorder",
            level="note",
            evidence=f"The flight recorder of PyTorch {machine.torch.version} is {'off' if has_it else 'missing'}.",
            consequence="rayrig cannot name a hung or slow rank, and --stall does not see collectives.",
            fix="unset TORCH_FR_BUFFER_SIZE TORCH_NCCL_TRACE_BUFFER_SIZE" if has_it else f"{PIP} install -U torch",
        )


def targets(machine: Machine) -> Iterator[Finding]:
    probe = machine.probes.get("torch")
    built = {target.partition(":")[0] for target in probe.targets} if probe else set()
    overridden = _overridden_target(machine.environ)
    needed = {overridden or gpu.gfx for gpu in machine.given.gpus if gpu.gfx}
    missing = sorted(gfx for gfx in needed if gfx and not any(_runs_on(target, gfx) for target in built))
    if built and missing and machine.torch:
        why = " that HSA_OVERRIDE_GFX_VERSION asks for" if overridden else ""
        yield Finding(
            id="torch-target",
            level="error",
            evidence=f"PyTorch {machine.torch.version} lacks the target {listed(missing)}{why}. "
            f"It has {listed(sorted(built), 20)}.",
            consequence="It lists the GPUs, and the first kernel fails with `invalid device function`.",
            fix="unset HSA_OVERRIDE_GFX_VERSION" if overridden else _ROCM_BUILD,
        )


def counting(machine: Machine) -> Iterator[Finding]:
    torch, probe = machine.torch, machine.probes.get("torch")
    if not (torch and torch.vendor == "amd" and machine.amd_gpus):
        return
    version, real = release(torch.version), len(seen_by_hip(machine))
    is_old = version < _FIRST_TO_READ_CUDA and machine.settings.gpu_env != "hip"
    counted = (
        probe.gpus if probe and probe.gpus is not None else early_count(version, machine.environ, len(machine.amd_gpus))
    )
    masks = machine.shown(ROCR, HIP, CUDA)
    if counted != real and masks:
        says = "raises an error" if counted is None else f"counts {counted}"
        yield Finding(
            id="torch-miscounts",
            evidence=f"Under {masks} there {'is' if real == 1 else 'are'} {count(real, 'GPU')}, "
            f"and PyTorch {torch.version} {says}.",
            consequence="Code that trusts that count fails with `invalid device ordinal`, or leaves GPUs idle.",
            fix=one_mask(machine),
            handled=not is_old,
        )
    elif counted != real:
        yield Finding(
            id="torch-miscounts",
            level="warning" if counted else "error",
            evidence=f"With no mask there {'is' if real == 1 else 'are'} {count(real, 'GPU')}, "
            f"and PyTorch {torch.version} counts {counted}.",
            consequence="Its ROCm and this driver disagree about which GPUs can be used.",
            fix="rayrig compat  # names a stack that AMD has validated",
        )
    if is_old:
        yield Finding(
            id="torch-needs-hip",
            evidence=f"PyTorch {torch.version} counts GPUs by {HIP} alone, and rayrig's workers get another mask.",
            consequence="In a worker, `torch.cuda.device_count()` gives all of the node's GPUs.",
            fix="export RAYRIG_GPU_ENV=hip",
        )


def early_count(version: tuple[int, ...], environ: Mapping[str, str], gpus: int) -> int | None:
    """What `torch.cuda.device_count()` says before HIP has started; None if it raises."""
    mask = environ.get(HIP, environ.get(CUDA) if version >= _FIRST_TO_READ_CUDA else None)
    if version >= _FIRST_TO_READ_ROCR and ROCR in environ:
        listed_by_rocr = len(environ[ROCR].split(","))
        if HIP not in environ:
            return min(listed_by_rocr, gpus)
        if len(environ[HIP].split(",")) > listed_by_rocr:
            return None
    if mask is None:
        return gpus
    if mask.startswith("GPU-"):
        return len(mask.split(","))
    indices: list[int] = []
    for entry in mask.split(","):
        number = re.match(r"\+?[0-9]{1,9}", entry.strip())
        if number and int(number[0]) in indices:
            return 0
        if not number or int(number[0]) >= gpus:
            break
        indices.append(int(number[0]))
    return len(indices)


def _overridden_target(environ: Mapping[str, str]) -> str | None:
    parts = re.fullmatch(r"([0-9]{1,2})\.([0-9]{1,2})\.([0-9]{1,2})", environ.get("HSA_OVERRIDE_GFX_VERSION", ""))
    return f"gfx{int(parts[1])}{int(parts[2]):x}{int(parts[3]):x}" if parts else None


def _runs_on(target: str, gfx: str) -> bool:
    """gfx11-generic runs on gfx1100 and its kin; gfx9-generic, on none of the Instinct cards after MI60."""
    if target == "gfx9-generic":
        return gfx in ("gfx900", "gfx902", "gfx904", "gfx906", "gfx909", "gfx90c")
    return target == gfx or (
        target.endswith("-generic") and gfx.startswith(target[: -len("-generic")].replace("-", ""))
    )


CHECKS = (vendor,)
AFTER_PROBES = (importing, flight_recorder, targets, counting)
