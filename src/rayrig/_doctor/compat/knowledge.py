"""The rows of stacks.toml."""

import functools
from importlib import resources
from typing import Literal

import msgspec
from msgspec import Struct

Part = Literal["rocm", "torch", "ray", "python"]
PARTS: dict[Part, str] = {"rocm": "ROCm", "torch": "PyTorch", "ray": "Ray", "python": "Python"}


class Validated(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    gpus: tuple[str, ...]
    rocm: str
    torch: str
    ray: str
    python: str
    ray_calls_itself: str | None = None
    image: str | None = None
    source: str


class Need(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    when: str
    part: Part
    least: str
    source: str


class Knowledge(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    version: Literal[1]
    stacks: tuple[Validated, ...]
    needs: tuple[Need, ...]
    products: dict[str, tuple[str, ...]]


@functools.cache
def knowledge() -> Knowledge:
    return msgspec.toml.decode(resources.files(__package__).joinpath("stacks.toml").read_bytes(), type=Knowledge)
