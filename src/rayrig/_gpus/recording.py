"""A recorded machine: the file that `doctor --record` writes and `--rehearse` replays.

One from a stranger is only data. Each field has a narrow form, and its variables are read by our model of
the masks and never set.
"""

import json
import re
import stat
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from rayrig._base.errors import USAGE_STATUS, RayrigError
from rayrig._base.model.gpu import Gpu, Hidden, Inventory
from rayrig._base.text import printable

RECORDING_VERSION = 1
LARGEST_FILE = 1 << 20
_MOST_GPUS = 256
_VARIABLES = (
    r"(ROCR|HIP|CUDA)_VISIBLE_DEVICES|RAY_EXPERIMENTAL_NOSET_(ROCR|HIP|CUDA)_VISIBLE_DEVICES"
    r"|GPU_DEVICE_ORDINAL|CUDA_DEVICE_ORDER|HSA_OVERRIDE_GFX_VERSION"
)
_ENTRY = re.compile(
    r"""[\s"]*([0-9.+x-]{0,12}|(GPU|MIG)-[0-9a-f-]{0,40}|all|none|true|false|NoDevFiles|PCI_BUS_ID|FASTEST_FIRST)[\s"]*""",
    re.IGNORECASE | re.ASCII,
)

_Count = Annotated[int, Meta(ge=0, lt=4096)]
_Line = Annotated[str, Meta(pattern=r"\A[ -~]{0,300}\Z")]
_Name = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?\Z")]


class RecordedGpu(Struct, frozen=True, kw_only=True):
    vendor: Annotated[str, Meta(pattern=r"(?ai)\A(amd|nvidia)\Z")]
    pci: Annotated[str, Meta(pattern=r"\A[0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2}\.[0-7]\Z")]
    model: _Line
    ray_type: _Name
    index: _Count
    smi_index: _Count | None = None
    memory: Annotated[int, Meta(ge=0, lt=1 << 50)] | None = None
    gfx: _Name | None = None
    uuid: _Name | None = None
    numa_node: _Count | None = None
    island: _Count | None = None
    partition: _Count | None = None
    integrated: bool = False


class RecordedHidden(Struct, frozen=True):
    name: _Line
    reason: _Line
    gpu: RecordedGpu | None = None


class Recording(Struct, frozen=True, kw_only=True):
    format: Literal["rayrig-machine"] = "rayrig-machine"
    version: int = RECORDING_VERSION
    gpus: Annotated[tuple[RecordedGpu, ...], Meta(max_length=_MOST_GPUS)]  # before any mask
    hidden: Annotated[tuple[RecordedHidden, ...], Meta(max_length=_MOST_GPUS)] = ()
    environ: dict[Annotated[str, Meta(pattern=rf"\A({_VARIABLES})\Z")], Annotated[str, Meta(max_length=16384)]] = {}
    # For whoever reads the report; a replay does not use them.
    versions: dict[str, str | None] = {}
    limits: dict[str, int | None] = {}
    findings: tuple[str, ...] = ()


class _Versioned(Struct):
    format: Literal["rayrig-machine"]
    version: int


def of_machine(found: Inventory, environ: Mapping[str, str], **about: Any) -> Recording:
    """`found` is what discovery finds, before any mask."""
    hidden = (
        RecordedHidden(it.name, _anonymous(it.reason), _recorded(it.gpu) if it.gpu else None) for it in found.hidden
    )
    variables = {name: _only_devices(value) for name, value in environ.items() if re.fullmatch(_VARIABLES, name)}
    return Recording(gpus=tuple(map(_recorded, found.gpus)), hidden=tuple(hidden), environ=variables, **about)


def _recorded(gpu: Gpu) -> RecordedGpu:
    return RecordedGpu(**{field: getattr(gpu, field) for field in RecordedGpu.__struct_fields__})


def _anonymous(reason: str) -> str:
    """A group is often named after its user."""
    return reason.partition("; join the group")[0].encode("ascii", "replace").decode()[:300]


def _only_devices(value: str) -> str:
    """What names no device becomes `?`, which no runtime takes for one either."""
    return ",".join(entry if _ENTRY.fullmatch(entry) else "?" for entry in value.split(","))[:16384]


def load(path: Path) -> Recording:
    try:
        data = _read(path)
        text = data.decode(json.detect_encoding(data)).strip()
        text = text.removeprefix("```json").strip("`")  # as copied from a bug report
        if (version := msgspec.json.decode(text, type=_Versioned, strict=False).version) > RECORDING_VERSION:
            raise RayrigError(f"{path} is of version {version}, written by a newer rayrig", "Upgrade rayrig.")
        recorded = msgspec.json.decode(text, type=Recording, strict=False)
        _check(pretend_inventory(recorded).gpus)
    except OSError as error:
        raise RayrigError(f"cannot read the recorded machine {path}: {error.strerror}", status=USAGE_STATUS) from None
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else printable(str(error)[:300])
        remedy = "`rayrig doctor --record FILE` writes one."
        raise RayrigError(f"{path} is not a recorded machine: {cause}", remedy, status=USAGE_STATUS) from None
    return recorded


def _read(path: Path) -> bytes:
    if not stat.S_ISREG(path.stat().st_mode):
        raise ValueError("it is not a plain file")
    with path.open("rb") as file:
        if len(data := file.read(LARGEST_FILE + 1)) > LARGEST_FILE:
            raise ValueError(f"it is over {LARGEST_FILE >> 20} MiB")
    return data


def _check(gpus: tuple[Gpu, ...]) -> None:
    by_uuid = any(gpu.key != gpu.pci for gpu in gpus)  # as MIG instances are
    numbers = {gpu.uuid if by_uuid else gpu.index for gpu in gpus} - {None}
    if len({gpu.key for gpu in gpus}) < len(gpus) or len(numbers) < len(gpus):
        raise ValueError("two of its GPUs have one address or number")
    if len({gpu.vendor for gpu in gpus}) > 1:
        raise ValueError("its GPUs are of two vendors")


def pretend_inventory(recorded: Recording) -> Inventory:
    gpus = tuple(map(_pretend, recorded.gpus))
    hidden = tuple(Hidden(it.name, it.reason, _pretend(it.gpu) if it.gpu else None) for it in recorded.hidden)
    return Inventory(gpus=gpus, reachable=gpus, hidden=hidden)


def _pretend(gpu: RecordedGpu) -> Gpu:
    fields = msgspec.structs.asdict(gpu)
    fields.update(vendor=gpu.vendor.lower(), pci=gpu.pci.lower(), pretend=True)
    return Gpu(**fields)
