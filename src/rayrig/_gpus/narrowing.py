"""What a GPU mask that the user's command has set leaves of a node's share. It can never add to it."""

from collections.abc import Mapping
from typing import NamedTuple

from rayrig._base.environ import Changes, changed
from rayrig._base.model.gpu import CUDA, HIP, MASK_VARIABLES, ROCR, Gpu, Inventory
from rayrig._base.settings import Settings
from rayrig._gpus.inventory import select

NO_GPU = ("", "-1", "NoDevFiles")


class Narrowed(NamedTuple):
    gpus: tuple[Gpu, ...]
    warning: str | None = None
    misses: bool = False  # the mask names GPUs, and none is ours


def narrow(share: tuple[Gpu, ...], machine: tuple[Gpu, ...], inherited: Mapping[str, str], masks: Changes) -> Narrowed:
    """`inherited` is the environment before we rewrote its masks, which is what the script was written for."""
    if not machine:
        return Narrowed(share)
    heeded = MASK_VARIABLES.values() if machine[0].vendor == "amd" else [CUDA]
    ours = ",".join(str(gpu.index) for gpu in share)  # a copy of our own mask changes nothing
    given = {name: value for name, value in masks.items() if name in heeded and value not in (None, ours)}
    before = {} if machine[0].pretend else {name: inherited[name] for name in heeded if name in inherited}
    said = " ".join(f"{name}={value}" for name, value in given.items())
    if not given:
        return Narrowed(share)
    if before.get(ROCR) and ROCR not in given and set(given.values()) == {""}:
        why = f"is taken for a copy of {ROCR}, which rayrig has translated; remove that line, or write -1 for no GPU"
        return Narrowed(share, f"{said} {why}")
    if HIP in given or CUDA in given:
        before = changed(before, {HIP: None, CUDA: None})
    # Numbers count within an inherited ROCR mask. A script that derives them from our mask has the node's own.
    readings = [_named(machine, changed(environ, given)) for environ in (before, {})]
    named = next((it for it in readings if {*it} & {*share}), readings[0])
    left = tuple(gpu for gpu in share if gpu in named)
    if not left and not any(value in NO_GPU for value in given.values()):
        return Narrowed((), f"{said} names none of this run's GPUs ({ours or 'it has none'})", misses=True)
    beyond = f"{said} names more than this run's GPUs ({ours}), and the others stay out of reach"
    return Narrowed(left, beyond if len(named) > len(left) else None)


def _named(machine: tuple[Gpu, ...], environ: Mapping[str, str]) -> tuple[Gpu, ...]:
    return select(Inventory(gpus=machine, reachable=machine), environ, Settings(integrated_gpus=True)).gpus
