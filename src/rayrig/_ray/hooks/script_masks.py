"""A mask that the user's script sets on AMD GPUs means at once what it would have meant without rayrig.

We have replaced the inherited masks by HIP's and CUDA's, with the node's own numbers. `ray.init()` sorts out what the
script makes of that. But a program may use a GPU before it gets there, or never use Ray. Its GPU 0 must then be the
job's first, and not the host's.
"""

import os
from typing import Any

from rayrig._ray.hooks import this_node
from rayrig._ray.hooks.this_node import CUDA, HIP, INHERITED_ROCR, MASKS, REPEATED, ROCR


def follow() -> None:
    """What a shell or a parent process has done, and from now on what this process does."""
    stock: Any = type(os.environ)

    class Following(stock):  # type: ignore[misc]
        """An environment in which a change to one mask brings the others along."""

        def __setitem__(self, name: str, value: str) -> None:
            super().__setitem__(name, value)
            for other, its_value in _to_match(dict(self)).items() if name in MASKS else ():
                super().__setitem__(other, its_value)

    os.environ.update(_to_match(dict(os.environ)))
    os.environ.__class__ = Following


def _to_match(environ: dict[str, str]) -> dict[str, str]:
    ours, rocr = environ.get(REPEATED), environ.get(ROCR)
    name = next((it for it in (HIP, CUDA) if environ.get(it, ours) != ours), None)
    inherited = environ.get(INHERITED_ROCR, "").split(",")
    if ours is None:
        return {}
    if name:
        numbers = environ[name].split(",")
        counts_within_rocr = rocr is None and all(map(str.isdecimal, [*inherited, *numbers]))
        if not counts_within_rocr or {*numbers} <= {*inherited}:  # those may well be derived from our own mask
            return _both(environ[name])
        mask = ",".join(inherited[int(it)] for it in numbers if int(it) < len(inherited))
    elif rocr is not None and (node := this_node.read()) and ours == ",".join(node.ids):
        name, mask = ROCR, ",".join(str(place) for place, it in enumerate(rocr.split(",")) if it)
    else:
        return {}
    from rayrig._ray.hooks.command import note_of_masks

    return _both(mask) | note_of_masks(environ | _both(mask), {name: environ[name]})


def _both(mask: str) -> dict[str, str]:
    return dict.fromkeys((HIP, CUDA, REPEATED), mask)
