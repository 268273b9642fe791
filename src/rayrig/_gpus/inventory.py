"""The GPUs that this process was given: the machine's, less what masks and settings leave out."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

from msgspec.structs import replace

from rayrig._base.model.gpu import CUDA, ROCR, Gpu, Hidden, Inventory
from rayrig._base.settings import Settings
from rayrig._gpus import amd, masks, nvidia, pretend, recording

NOSET_PREFIX = "RAY_EXPERIMENTAL_NOSET_"


def system_root(environ: Mapping[str, str] = os.environ) -> Path:
    return Path(environ.get("RAYRIG_SYSROOT") or "/")


def take_inventory(settings: Settings, environ: Mapping[str, str] = os.environ) -> Inventory:
    if settings.rehearse and pretend.is_a_file(settings.rehearse):
        recorded = recording.load(Path(settings.rehearse.strip()).expanduser())
        return select(recording.pretend_inventory(recorded), recorded.environ, settings)
    if settings.rehearse:
        return pretend.rehearse(settings.rehearse)
    return select(discover(settings, system_root(environ)), environ, settings)


def discover(settings: Settings, root: Path) -> Inventory:
    """A machine's GPUs, before any mask."""
    return _one_vendor(amd.discover(root), nvidia.discover(root), settings)


def select(found: Inventory, environ: Mapping[str, str], settings: Settings) -> Inventory:
    """Apply the inherited masks and the settings to a machine's GPUs."""
    if not found.reachable:
        return found
    is_amd = found.reachable[0].vendor == "amd"
    left = _apply_amd_masks(found, environ) if is_amd else _apply_cuda_mask(found, environ)
    if not settings.integrated_gpus and not all(gpu.integrated for gpu in left.gpus):
        discrete = [gpu for gpu in left.gpus if not gpu.integrated]
        left = _narrowed(left, discrete, "it is integrated; --integrated-gpus takes it too")
    switches = [name for name in environ if name.startswith(NOSET_PREFIX) and _is_on(environ[name])]
    warnings = [
        f"{name} is set, so each worker sees all of its node's GPUs and must pick its own; "
        "unset it unless your library asks for it"
        if "ROCR" not in name
        else f"{name} is set, and Ray no longer reads it; the live switch is {NOSET_PREFIX}HIP_VISIBLE_DEVICES"
        for name in switches
        if any(runtime in name for runtime in ("CUDA", "HIP", "ROCR"))
    ]
    return replace(left, warnings=(*left.warnings, *warnings))


def in_slot_order(gpus: Iterable[Gpu]) -> tuple[Gpu, ...]:
    """Ray hands out its lowest free slots, so XGMI neighbours go side by side, the largest island first."""
    listed = list(gpus)
    islands = Counter(gpu.island for gpu in listed if gpu.island is not None)
    order = [island for island, _ in islands.most_common()]
    return tuple(sorted(listed, key=lambda gpu: len(order) if gpu.island is None else order.index(gpu.island)))


def _is_on(value: str) -> bool:
    return value.lower() not in ("", "0", "false")


def _one_vendor(of_amd: Inventory, of_nvidia: Inventory, settings: Settings) -> Inventory:
    """A Ray node has one kind of GPU. NVIDIA wins, unless the settings name an AMD variable."""
    use_amd = bool(of_amd.gpus) and (not of_nvidia.gpus or settings.gpu_env != "cuda")
    kept, other = (of_amd, of_nvidia) if use_amd else (of_nvidia, of_amd)
    reason = "a Ray node has GPUs of one vendor; --gpu-env hip picks AMD's and cuda NVIDIA's"
    passed_over = [Hidden(gpu.key, reason, gpu) for gpu in other.gpus]
    return replace(
        kept,
        hidden=(*kept.hidden, *other.hidden, *passed_over),
        warnings=kept.warnings if kept.gpus else (*kept.warnings, *other.warnings),
    )


def _apply_amd_masks(found: Inventory, environ: Mapping[str, str]) -> Inventory:
    upper = masks.upper_variable(environ)
    if ROCR in environ:
        chosen = masks.rocr_filter(environ[ROCR], [gpu.uuid for gpu in found.gpus])
        found = _masked(found, chosen or [], ROCR, environ)
    if upper and masks.repeats_rocr(environ):
        notice = f"{ROCR} and {upper} hold the same list ({environ[ROCR]}), which is read as one mask"
        return replace(found, notices=(notice,) if found.gpus else ())
    if upper:
        return _masked(found, masks.hip_filter(environ[upper], [gpu.uuid for gpu in found.gpus]), upper, environ)
    return found


def _apply_cuda_mask(found: Inventory, environ: Mapping[str, str]) -> Inventory:
    if CUDA not in environ:
        return found
    uuids, indices = [gpu.uuid for gpu in found.gpus], [gpu.index for gpu in found.gpus]
    left = _masked(found, masks.cuda_filter(environ[CUDA], uuids, indices), CUDA, environ)
    if len({gpu.ray_type for gpu in found.gpus}) > 1 and environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
        return replace(left, notices=(f"{CUDA} is read in nvidia-smi's order, not fastest first",))
    return left


def _masked(found: Inventory, positions: list[int], variable: str, environ: Mapping[str, str]) -> Inventory:
    mask = f"{variable}={environ[variable]!r}"
    left = _narrowed(found, [found.gpus[position] for position in positions], f"{mask} leaves it out")
    if left.gpus or not found.gpus:
        return left
    stacked = f", counting within {ROCR}" if variable != ROCR and ROCR in environ else ""
    warning = f"{mask} leaves no GPU; it takes numbers from 0 to {len(found.gpus) - 1} here{stacked}"
    return replace(left, warnings=(*left.warnings, warning))


def _narrowed(found: Inventory, kept: list[Gpu], reason: str) -> Inventory:
    dropped = [Hidden(gpu.key, reason, gpu) for gpu in found.gpus if gpu not in kept]
    return replace(found, gpus=tuple(kept), hidden=(*found.hidden, *dropped))
