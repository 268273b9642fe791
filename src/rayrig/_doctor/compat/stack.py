"""A stack that someone asks about, from names and versions as people type them."""

import re

from msgspec import Struct
from packaging.version import InvalidVersion, Version

from rayrig._base.errors import USAGE_STATUS, RayrigError
from rayrig._doctor.compat.knowledge import PARTS, Part, knowledge

_LONGEST = 100
_BRANDS = re.compile(r"\b(amd|instinct|radeon|pro|ai|oam|vf|xtx|xt|gre|accelerator|gpu|graphics|tm)\b")
_BEFORE_VERSION = re.compile(r"(?:rocm|pytorch|torch|ray(?:\[[a-z,]+\])?|c?python|py)?[ =:_-]*")
_BUILD_NUMBER = re.compile(r"(?<=[0-9])-[0-9a-z~.-]+$")  # as in /opt/rocm/.info/version


class Stack(Struct, frozen=True, kw_only=True):
    """None is unknown."""

    gpu: str | None = None  # the product, if more is known than its target
    gfx: str | None = None
    rocm: str | None = None
    torch: str | None = None
    ray: str | None = None
    python: str | None = None


def typed(gpu: str | None, **versions: str | None) -> Stack:
    parsed = {part: _version(part, text) for part in PARTS if (text := versions.get(part)) is not None}
    if "rocm" not in parsed and (bundled := bundled_rocm(parsed.get("torch"))):
        parsed["rocm"] = bundled
    product, gfx = (None, None) if gpu is None else _gpu(gpu)
    return Stack(gpu=product, gfx=gfx, **{str(part): version for part, version in parsed.items()})


def bundled_rocm(torch: str | None) -> str | None:
    """A wheel such as 2.6.0+rocm6.2.4 brings that ROCm along."""
    found = re.search(r"\+rocm([0-9]+(?:\.[0-9]+){1,2})", torch or "")
    return found[1] if found else None


def product_named(text: str) -> tuple[str, str] | None:
    """The product and its target. Names such as MI250X/MI250 count as their first."""
    words = _BRANDS.sub(" ", re.sub(r"[^a-z0-9]+", " ", text.lower().replace("accelerator_type:", "")))
    key = re.sub(r"^(mi250x)mi250$|(?<=[0-9])xtx?$", r"\1", words.replace(" ", ""))
    for gfx, products in knowledge().products.items():
        for product in products:
            if key in (plain := product.lower().replace(" ", ""), plain.removeprefix("rx")):
                return product, gfx
    return None


def _gpu(text: str) -> tuple[str | None, str]:
    if target := re.fullmatch(r"(gfx[0-9]{1,2}[0-9a-f]{2})(:[a-z]{1,10}[+-]){0,2}", text.strip().lower()):
        return None, target[1]
    if len(text) <= _LONGEST and (named := product_named(text)):
        return named
    products = [product for products in knowledge().products.values() for product in products]
    remedy = f"Give a gfx target, or one of: {', '.join(products)}."
    raise RayrigError(f"{text[:_LONGEST]!r} is no AMD GPU that we know", remedy, status=USAGE_STATUS)


def _version(part: Part, text: str) -> str:
    bare = _BEFORE_VERSION.sub("", text.strip().lower(), count=1)
    try:
        if len(text) > _LONGEST:
            raise InvalidVersion
        return str(Version(_BUILD_NUMBER.sub("", bare) if part == "rocm" else bare))
    except InvalidVersion:
        example = getattr(knowledge().stacks[1], part)
        message = f"bad --{part} {text[:_LONGEST]!r}: expected a version such as {example}"
        raise RayrigError(message, status=USAGE_STATUS) from None
