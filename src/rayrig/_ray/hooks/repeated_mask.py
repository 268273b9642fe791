"""Keeping HIP's mask equal to CUDA's in a worker, where we have set both.

HIP's hides CUDA's. But Ray Train, vLLM and users' own tasks change only CUDA's, and expect that to count.
"""

import os
from typing import Any

from rayrig._ray.hooks.this_node import CUDA, HIP, REPEATED


def catch_up() -> None:
    """As a Python starts: follow what a shell or a parent process has done to CUDA's mask."""
    if os.environ.get(HIP) == os.environ[REPEATED] and CUDA in os.environ:
        os.environ[HIP] = os.environ[REPEATED] = os.environ[CUDA]
        follow()


def follow() -> None:
    """From now on in this process, for as long as nobody gives HIP's a value of its own."""
    stock: Any = type(os.environ)

    class Repeating(stock):  # type: ignore[misc]
        """An environment that writes CUDA's mask into HIP's too."""

        repeats = True

        def __setitem__(self, name: str, value: str) -> None:
            if name == CUDA and HIP in self and self[HIP] in (self.get(CUDA), self.get(REPEATED)):
                super().__setitem__(HIP, value)
                super().__setitem__(REPEATED, value)
            super().__setitem__(name, value)

    if not hasattr(stock, "repeats"):
        os.environ.__class__ = Repeating
