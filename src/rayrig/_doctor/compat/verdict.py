"""Judging a stack against what is known."""

from collections.abc import Iterable, Iterator
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace
from packaging.version import Version

from rayrig._doctor.compat.knowledge import PARTS, Need, Part, Validated, knowledge
from rayrig._doctor.compat.stack import Stack, bundled_rocm

# Which to change last: the GPU is bought, ROCm is the administrator's, and the rest is `pip install`.
_WEIGHTS = {"gpu": 100, "rocm": 8, "torch": 3, "ray": 2, "python": 1}
_ESSENTIAL: tuple[Part, ...] = ("rocm", "ray")


class Verdict(Struct, frozen=True, kw_only=True):
    verdict: Literal["validated", "unvalidated", "broken"]
    reasons: tuple[str, ...]
    stack: Stack
    nearest: Validated
    image: str | None  # of the nearest stack that has one and runs on this GPU


def judge(stack: Stack, *, is_whole: bool = False) -> Verdict:
    """`is_whole`: what is not named is missing, where else it is left open."""
    nearest = _nearest(stack, knowledge().stacks)
    with_image = [row for row in knowledge().stacks if row.image and not any(_faults(replace(_of(row), gfx=stack.gfx)))]
    image = _nearest(stack, with_image).image if with_image else None
    answer = Verdict(verdict="unvalidated", reasons=(), stack=stack, nearest=nearest, image=image)
    if faults := tuple(_faults(stack)):
        return replace(answer, verdict="broken", reasons=faults)
    unknown = [part for part in PARTS if getattr(stack, part) is None]
    lacking = [*(["AMD GPU"] if not (stack.gfx or stack.gpu) else [])]
    lacking += [PARTS[part] for part in unknown if is_whole or part in _ESSENTIAL]
    reasons = [f"no {name} {'was found' if is_whole else 'is named'}" for name in lacking]
    reasons += _differences(stack, nearest).values()
    if reasons:
        return replace(answer, reasons=tuple(reasons))
    provisos = [f"provided that {PARTS[part]} is {getattr(nearest, part)}" for part in unknown]
    if stack.gpu is None:
        provisos.insert(0, f"provided that the {stack.gfx} is an {' or '.join(_alike(stack, nearest))}")
    return replace(answer, verdict="validated", reasons=tuple(provisos))


def _faults(stack: Stack) -> Iterator[str]:
    build = Version(stack.torch).local or "" if stack.torch else ""
    if build.startswith(("cpu", "cu", "xpu")) and (stack.gfx or stack.rocm):
        yield f"PyTorch {stack.torch} is not a ROCm build, so it cannot use AMD's GPUs"
    python = stack.python and "Python {}.{}".format(*Version(stack.python).release, 0)
    effective = replace(stack, rocm=bundled_rocm(stack.torch) or stack.rocm)
    for need in knowledge().needs:
        version = getattr(effective, need.part)
        if need.when in ("rayrig", stack.gfx, python) and version and _falls_short(version, need):
            who = f"{stack.gpu} ({stack.gfx})" if need.when == stack.gfx and stack.gpu else need.when
            yield f"{who} needs {PARTS[need.part]} {need.least} or later, not {version} (source: {need.source})"


def _falls_short(version: str, need: Need) -> bool:
    """A bare 6.4 may mean 6.4.3."""
    given = Version(version).release
    return given < Version(need.least).release[: len(given)]


def _nearest(stack: Stack, rows: Iterable[Validated]) -> Validated:
    def distance(row: Validated) -> tuple[float, float]:
        differing = _differences(stack, row)
        weight = sum(_WEIGHTS[part] for part in differing) - (50 if "gpu" in differing and _alike(stack, row) else 0)
        weight += 1000 * any(_faults(replace(_of(row), gfx=stack.gfx)))
        apart = (
            abs(_number(getattr(stack, part)) - _number(getattr(row, part))) for part in differing if part != "gpu"
        )
        return weight, sum(apart)

    return min(reversed(list(rows)), key=distance)  # of equals, the newest


def _differences(stack: Stack, row: Validated) -> dict[str, str]:
    differing = {}
    if not (stack.gpu in row.gpus if stack.gpu else _alike(stack, row) or not stack.gfx):
        differing["gpu"] = f"{stack.gpu or stack.gfx} is not among {', '.join(row.gpus)}"
    for part, name in PARTS.items():
        version = getattr(stack, part)
        if version and not _is_same(part, version, row):
            differing[part] = f"{name} is {version}, not {getattr(row, part)}"
    return differing


def _is_same(part: Part, version: str, row: Validated) -> bool:
    """Python matches by its minor version, and PyTorch without its build's suffix. ROCm and Ray must match exactly."""
    ours, theirs = Version(version), Version(getattr(row, part))
    if part == "python":
        return ours.release[:2] == theirs.release[:2]
    if part == "torch":  # AMD's builds call themselves 2.9.0a0+git1c57644 and the like
        bundled = bundled_rocm(version)
        is_for_this_rocm = not bundled or f"{row.rocm}.".startswith(f"{bundled}.")
        return Version(ours.base_version) == theirs and is_for_this_rocm
    return Version(ours.public) == theirs or (part == "ray" and ours.public == row.ray_calls_itself)


def _alike(stack: Stack, row: Validated) -> list[str]:
    return [gpu for gpu in row.gpus if gpu in knowledge().products.get(stack.gfx or "", ())]


def _of(row: Validated) -> Stack:
    return Stack(rocm=row.rocm, torch=row.torch, ray=row.ray, python=row.python)


def _number(version: str) -> float:
    return sum(min(number, 999) * 0.01**place for place, number in enumerate(Version(version).release[:3]))
