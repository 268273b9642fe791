"""What a GPU is called, by people and by Ray."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from rayrig._base.model.gpu import Gpu


class Product(NamedTuple):
    model: str
    ray_type: str


def _instinct(model: str, ray_name: str = "") -> Product:
    return Product(f"AMD Instinct {model}", f"AMD-Instinct-{ray_name or model.replace(' ', '-')}")


def _radeon(model: str) -> Product:
    return Product(f"AMD Radeon {model}", f"AMD-Radeon-{model.replace(' ', '-')}")


# By PCI device id. Where a product has a virtual function, its id stands second.
_PRODUCTS = {
    (0x66A1,): _instinct("MI50"),
    (0x738C, 0x738E): _instinct("MI100"),
    (0x7408,): _instinct("MI250X"),
    (0x740C,): _instinct("MI250X/MI250", "MI250X-MI250"),
    (0x740F, 0x7410): _instinct("MI210"),
    (0x74A0, 0x74B4): _instinct("MI300A"),
    (0x74A1, 0x74B5): _instinct("MI300X", "MI300X-OAM"),
    (0x74A9, 0x74BD): _instinct("MI300X HF"),
    (0x74A2, 0x74B6): _instinct("MI308X", "MI308X-OAM"),
    (0x74A8, 0x74BC): _instinct("MI308X HF", "MI308X-OAM"),
    (0x74A5, 0x74B9): _instinct("MI325X", "MI325X-OAM"),
    (0x75A0, 0x75B0): _instinct("MI350X", "MI350X-OAM"),
    (0x75A3, 0x75B3): _instinct("MI355X", "MI355X-OAM"),
    (0x75A8, 0x75B8): _instinct("MI350P"),
    (0x75C1,): _instinct("MI455X"),
    (0x744C,): _radeon("RX 7900"),
    (0x7448,): _radeon("PRO W7900"),
    (0x7460, 0x7461): _radeon("PRO V710"),
    (0x7550,): _radeon("RX 9070"),
    (0x7551,): _radeon("AI PRO R9700"),
}
AMD_PRODUCTS = {device_id: product for ids, product in _PRODUCTS.items() for device_id in ids}
_BY_TARGET: dict[str | None, Product] = {"gfx1250": _instinct("MI400 series")}

# The graphics of Ryzen and Steam Deck processors. MI300A is an APU too, but the reason its machine exists.
INTEGRATED_GFX = frozenset(
    f"gfx{target}"
    for target in "902 909 90c 1013 1033 1035 1036 1037 1103 1150 1151 1152 1153 1154 1170 1171".split()  # noqa: SIM905
)


def amd_product(device_id: int, gfx: str | None) -> Product:
    """Ids that we do not know are named by their gfx target, which is what code is built for."""
    known = AMD_PRODUCTS.get(device_id)
    return (
        known
        or _BY_TARGET.get(gfx)
        or Product(f"AMD {gfx or 'GPU'} (device {device_id:#06x})", f"AMD-{gfx or f'{device_id:04x}'}")
    )


def gfx_name(target_version: int) -> str | None:
    """90010 is gfx90a: the minor version and the stepping print in hex."""
    major, minor, step = target_version // 10000, target_version // 100 % 100, target_version % 100
    return f"gfx{major}{minor:x}{step:x}" if target_version else None


def nvidia_ray_type(model: str) -> str:
    """As Ray shortens it: "NVIDIA A100-SXM4-40GB" is A100, and a GeForce keeps its whole name."""
    words = model.removeprefix("NVIDIA ").removeprefix("Tesla ").removeprefix("Quadro ").split()
    for position, word in enumerate(words):
        stem = word.partition("-")[0]
        if not stem.isupper() and not stem.isdigit():
            break
        if re.search(r"\d", stem):
            return "-".join([*words[:position], stem])
    return re.sub(r"[^A-Za-z0-9]+", "-", model.removeprefix("NVIDIA ")).strip("-")


def type_names(gpus: Sequence[Gpu]) -> list[str]:
    """Ray knows one type per node, so a node of mixed GPUs gets none. The first name is the label."""
    if len({gpu.ray_type for gpu in gpus}) != 1:
        return []
    name = gpus[0].ray_type
    return [name, name.removesuffix("-OAM")] if "MI308X" in name else [name]  # Ray's detection and its constant differ
