"""Pretend GPUs of well-known machines, for `--rehearse`."""

import os
import re
from typing import NamedTuple

from rayrig._base.errors import USAGE_STATUS, RayrigError
from rayrig._base.model.gpu import Gpu, Inventory
from rayrig._base.units import GIB
from rayrig._gpus.products import AMD_PRODUCTS, Product

MOST_GPUS = 64


class Machine(NamedTuple):
    product: Product
    gib: int
    gfx: str | None
    gpus: int
    island_size: int | None


MACHINES = {
    "mi100": Machine(AMD_PRODUCTS[0x738C], 32, "gfx908", 8, 4),
    "mi210": Machine(AMD_PRODUCTS[0x740F], 64, "gfx90a", 8, 4),
    "mi250x": Machine(AMD_PRODUCTS[0x7408], 64, "gfx90a", 8, 8),
    "mi300a": Machine(AMD_PRODUCTS[0x74A0], 128, "gfx942", 4, 4),
    "mi300x": Machine(AMD_PRODUCTS[0x74A1], 192, "gfx942", 8, 8),
    "mi325x": Machine(AMD_PRODUCTS[0x74A5], 256, "gfx942", 8, 8),
    "mi355x": Machine(AMD_PRODUCTS[0x75A3], 288, "gfx950", 8, 8),
    "a100": Machine(Product("NVIDIA A100", "A100"), 80, None, 8, None),
    "h100": Machine(Product("NVIDIA H100", "H100"), 80, None, 8, None),
}


def is_a_file(description: str) -> bool:
    """As opposed to a type, which wins over a file of its name."""
    text = description.strip()
    return text.partition(":")[0].lower() not in MACHINES and ("/" in text or "." in text or os.path.exists(text))


def rehearse(description: str) -> Inventory:
    match = re.fullmatch(r"(\w+)(?::([0-9]{1,4}))?", description.strip().lower())
    machine = MACHINES.get(match[1]) if match else None
    if not match or not machine or not 1 <= (count := int(match[2] or machine.gpus)) <= MOST_GPUS:
        raise RayrigError(
            f"cannot rehearse {description!r}",
            f"Give a type and from 1 to {MOST_GPUS} GPUs, such as mi250x:8, or a file from `rayrig doctor --record`. "
            f"Types: {', '.join(MACHINES)}.",
            status=USAGE_STATUS,
        )
    gpus = tuple(
        Gpu(
            vendor="amd" if machine.gfx else "nvidia",
            pci=f"ffff:{index:02x}:00.0",
            model=machine.product.model,
            ray_type=machine.product.ray_type,
            index=index,
            memory=machine.gib * GIB,
            gfx=machine.gfx,
            island=index // machine.island_size if machine.island_size else None,
            pretend=True,
        )
        for index in range(count)
    )
    return Inventory(gpus=gpus, reachable=gpus)
