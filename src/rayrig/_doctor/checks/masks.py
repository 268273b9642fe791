"""The *_VISIBLE_DEVICES variables and Ray's switches for them: what they leave, and who reads them how."""

from collections.abc import Iterator

from rayrig._base.model.gpu import CUDA, HIP, ROCR
from rayrig._base.units import count
from rayrig._doctor.finding import Finding, listed
from rayrig._doctor.machine import Machine, ray_source, ray_version, release
from rayrig._gpus import masks
from rayrig._gpus.inventory import NOSET_PREFIX

_ORDINAL = "GPU_DEVICE_ORDINAL"
_FIRST_RAY_TO_IGNORE_CUDA = (2, 57)


def what_is_left(machine: Machine) -> Iterator[Finding]:
    environ, gpus, given = machine.environ, machine.found.gpus, machine.given.gpus
    names = [name for name in ((ROCR, masks.upper_variable(environ)) if machine.amd_gpus else (CUDA,)) if name]
    names = [name for name in names if name in environ]
    if not gpus or not names:
        return
    numbers = f"The GPUs here are numbered 0 to {max(gpu.index for gpu in gpus)}."
    if not given:
        within = f" {names[1]} counts from 0 within what {ROCR} leaves." if names[1:] else ""
        crashes = ROCR in names and masks.rocr_filter(environ[ROCR], [gpu.uuid for gpu in gpus]) is None
        effect = "The empty entry keeps AMD's runtime from starting." if crashes else f"{numbers}{within}"
        yield Finding(
            id="mask-leaves-nothing",
            level="error",
            evidence=f"{machine.shown(*names)} leaves none of the {count(len(gpus), 'GPU')}.",
            consequence=f"{effect} GPU tasks can never run.",
            fix=f"unset {' '.join(names)}",
        )
        return
    masked = sum("VISIBLE_DEVICES" in hidden.reason for hidden in machine.given.hidden)
    entries = [entry for entry in environ[names[-1]].split(",") if entry.strip()]
    if len(entries) > len(gpus) - masked:
        yield Finding(
            id="mask-cut-short",
            evidence=f"{machine.shown(*names)} names {len(entries)} GPUs and leaves {len(gpus) - masked}.",
            consequence=f"The runtime drops repeats, and stops at the first entry that it cannot use. {numbers}",
            fix=one_mask(machine),
        )


def stacking(machine: Machine) -> Iterator[Finding]:
    upper = masks.upper_variable(machine.environ)
    if not (machine.amd_gpus and machine.given.gpus and upper and ROCR in machine.environ):
        return
    real = [machine.amd_gpus[position].index for position in seen_by_hip(machine)]
    loses = len(real) < len(machine.given.gpus)
    yield Finding(
        id="masks-stack",
        level="warning" if loses or not masks.repeats_rocr(machine.environ) else "note",
        evidence=f"{machine.shown(ROCR, upper)}: the runtime applies both, which leaves "
        + (f"GPU {listed(real, 16)}." if real else "no GPU."),
        consequence=f"{upper} counts from 0 within what {ROCR} leaves"
        + (", so the same list twice loses GPUs." if loses else ", and verl refuses to start with both."),
        fix=one_mask(machine),
        handled=True,
    )


def disagreement(machine: Machine) -> Iterator[Finding]:
    environ = machine.environ
    if not (machine.amd_gpus and HIP in environ and CUDA in environ):
        return
    if environ[HIP] != environ[CUDA]:
        yield Finding(
            id="masks-disagree",
            evidence=f"{machine.shown(HIP, CUDA)} differ.",
            consequence="The runtime obeys the first, while Ray Train reads the second. vLLM and verl refuse to start.",
            fix=f"unset {CUDA}",
            handled=True,
        )
    elif ray_version() == "2.48.0":
        yield Finding(
            id="masks-both",
            evidence=f"{machine.shown(HIP, CUDA)} are both set.",
            consequence="Ray 2.48.0 raises `Inconsistant values found`, even though they are equal.",
            fix=f"unset {CUDA}",
            handled=True,
        )


def unread_by_ray(machine: Machine) -> Iterator[Finding]:
    environ = machine.environ
    if not machine.amd_gpus or HIP in environ:
        return
    if ROCR in environ and f"instead of {ROCR}" in ray_source("_private/accelerators/amd_gpu.py"):
        yield Finding(
            id="rocr-alone",
            evidence=f"{machine.shown(ROCR)} is set without {HIP}, as Slurm does.",
            consequence=f"Once it detects AMD's GPUs, `import ray` raises `Please use {HIP} instead of {ROCR}`.",
            fix=one_mask(machine),
            handled=True,
        )
    elif CUDA in environ and release(ray_version()) >= _FIRST_RAY_TO_IGNORE_CUDA and _hides_some(machine):
        yield Finding(
            id="cuda-mask-ignored",
            evidence=f"{machine.shown(CUDA)} is the only mask, on AMD GPUs.",
            consequence="This Ray ignores it, and hands out all of the machine's GPUs.",
            fix=one_mask(machine),
            handled=True,
        )
    elif _ORDINAL in environ and ROCR not in environ and CUDA not in environ:
        yield Finding(
            id="ordinal-ignored",
            evidence=f"{machine.shown(_ORDINAL)} is the only mask.",
            consequence="Only OpenCL reads it: HIP, PyTorch and Ray use all of the machine's GPUs.",
            fix=f'export {HIP}="${_ORDINAL}"',
        )


def switches(machine: Machine) -> Iterator[Finding]:
    on = [
        NOSET_PREFIX + mask
        for mask in (ROCR, HIP, CUDA)
        if machine.environ.get(NOSET_PREFIX + mask, "").lower() not in ("", "0", "false")
    ]
    is_nvidia = any(gpu.vendor == "nvidia" for gpu in machine.found.gpus)
    live, obsolete = NOSET_PREFIX + (CUDA if is_nvidia else HIP), NOSET_PREFIX + ROCR
    if obsolete in on:
        yield Finding(
            id="noset-obsolete",
            evidence=f"{machine.shown(obsolete)} is set, which Ray has not read since 2.45.",
            consequence=f"It does nothing. The live switch for these GPUs is {live}.",
            fix=f"unset {obsolete}  # and only if your library asks for it: export {live}=1",
        )
    if working := [name for name in on if name != obsolete]:
        other = "" if live in on or not machine.found.gpus else f" Plain Ray reads {live} for these GPUs."
        yield Finding(
            id="noset",
            evidence=f"{machine.shown(*working)} is set.",
            consequence=f"Each worker sees all of its node's GPUs, and piles onto GPU 0 unless it picks.{other}",
            fix=f"unset {' '.join(working)}  # unless your library asks for it",
        )


def seen_by_hip(machine: Machine) -> list[int]:
    return masks.visible_to_hip(machine.environ, [gpu.uuid for gpu in machine.amd_gpus])


def one_mask(machine: Machine) -> str:
    """The one variable that the runtime, Ray and PyTorch all read alike, for the GPUs that were meant."""
    indices = ",".join(str(gpu.index) for gpu in machine.given.gpus)
    if not machine.amd_gpus:
        return f"export {CUDA}={indices}"
    others = [name for name in (ROCR, CUDA) if name in machine.environ]
    steps = [f"unset {' '.join(others)}" if others else "", f"export {HIP}={indices}" if indices else ""]
    return "; ".join(filter(None, steps)) or f"unset {HIP}"


def _hides_some(machine: Machine) -> bool:
    return len(seen_by_hip(machine)) < len(machine.amd_gpus)


CHECKS = (what_is_left, stacking, disagreement, unread_by_ray, switches)
