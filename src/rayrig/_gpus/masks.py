"""What the *_VISIBLE_DEVICES variables do: a pure model of each runtime's own parser.

Each function takes the UUIDs of the devices that the filter is applied to, and returns the positions
that it leaves, in the order that the runtime will number them.
"""

import re
from collections.abc import Mapping, Sequence

from rayrig._base.model.gpu import CUDA, HIP, ROCR

Uuids = Sequence[str | None]

_C_INTEGER = re.compile(r"([+-]?)(?:0X([0-9A-F]+)|(0[0-7]*)|([1-9][0-9]{0,18}))")
_C_WHITESPACE = " \t\n\r\v\f"


def rocr_filter(value: str, uuids: Uuids) -> list[int] | None:
    """ROCr stops at the first bad or repeated entry. None: an empty entry crashes it."""
    entries = value.split(",")
    if not entries[-1]:
        entries.pop()
    chosen: list[int] = []
    for raw in entries[: len(uuids)]:
        entry = raw.strip(_C_WHITESPACE).upper()
        if not entry:
            return None
        position = _only_match(entry, uuids) if entry.startswith("G") else _c_integer(entry)
        if position is None or position in chosen or not 0 <= position < len(uuids):
            break
        chosen.append(position)
    return chosen


def hip_filter(value: str, uuids: Uuids) -> list[int]:
    """HIP stops at the first entry that is not exactly an index or a UUID, and skips repeats."""
    positions = {str(position): position for position in range(len(uuids))}
    chosen: list[int] = []
    for entry in value.removeprefix('"').removesuffix('"').split(","):
        if "GPU-" in entry:
            position = next((i for i, uuid in enumerate(uuids) if entry in (uuid or "GPU-XX")), None)
        else:
            position = positions.get(entry)
        if position is None:
            break
        if position not in chosen:
            chosen.append(position)
    return chosen


def cuda_filter(value: str, uuids: Uuids, indices: Sequence[int]) -> list[int]:
    """NVIDIA's CUDA stops at the first bad entry, and gives nothing if one is repeated."""
    chosen: list[int] = []
    for entry in (raw.strip() for raw in value.split(",")):
        if entry.startswith(("GPU-", "MIG-")):
            position = _only_match(entry.upper(), uuids)
        else:
            index = int(entry) if re.fullmatch(r"[0-9]{1,9}", entry) else None
            position = indices.index(index) if index in indices else None
        if position is None:
            break
        if position in chosen:
            return []
        chosen.append(position)
    return chosen


def upper_variable(environ: Mapping[str, str]) -> str | None:
    """The one that HIP reads on top of ROCr's: its own if that exists, even empty, else CUDA's."""
    return next((name for name in (HIP, CUDA) if name in environ), None)


def visible_to_rocr(environ: Mapping[str, str], uuids: Uuids) -> list[int]:
    return rocr_filter(environ[ROCR], uuids) or [] if ROCR in environ else list(range(len(uuids)))


def visible_to_hip(environ: Mapping[str, str], uuids: Uuids) -> list[int]:
    left = visible_to_rocr(environ, uuids)
    if upper := upper_variable(environ):
        return [left[position] for position in hip_filter(environ[upper], [uuids[i] for i in left])]
    return left


def repeats_rocr(environ: Mapping[str, str]) -> bool:
    """Slurm and site scripts write one list into several variables; HIP would apply it twice."""
    upper = upper_variable(environ)
    return bool(upper and ROCR in environ and _entries(environ[upper]) == _entries(environ[ROCR]))


def _entries(value: str) -> list[str]:
    return [entry.strip() for entry in value.rstrip(",").split(",")]


def _only_match(prefix: str, uuids: Uuids) -> int | None:
    matches = [i for i, uuid in enumerate(uuids) if uuid and uuid.upper().startswith(prefix)]
    return matches[0] if len(matches) == 1 and len(prefix) > len("GPU-") else None


def _c_integer(entry: str) -> int | None:
    match = _C_INTEGER.fullmatch(entry)
    if not match:
        return None
    sign, *digits = match.groups()
    return next(int(sign + text, base) for text, base in zip(digits, (16, 8, 10), strict=True) if text)
