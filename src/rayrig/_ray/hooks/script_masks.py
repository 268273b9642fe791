"""A mask that the user's script sets on AMD GPUs means at once what it would have meant without rayrig.

We have replaced the inherited masks by HIP's and CUDA's, with the node's own numbers. `ray.init()` sorts out what the
script makes of that. But a program may use a GPU before it gets there, or never use Ray. Its GPU 0 must then be the
job's first, and not the host's.

So a note in the environment has the masks that the script has meant, and HIP's and CUDA's always follow from those.
"""

import json
import os
from collections.abc import Mapping
from typing import Any

from rayrig._ray.hooks import this_node
from rayrig._ray.hooks.this_node import CUDA, HIP, INHERITED_ROCR, MASKS, REPEATED, ROCR

Masks = dict[str, str | None]
_NOTE = "_RAYRIG_MASKS"


def masks_in(environ: Mapping[str, str]) -> Masks:
    return {name: environ.get(name) for name in MASKS}


def note_for(environ: Mapping[str, str], meant: Masks) -> dict[str, str]:
    """A variable which says that the masks in `environ` are ours, and stand for these of the script's."""
    return {_NOTE: json.dumps([masks_in(environ), meant])}


def noted(environ: Mapping[str, str]) -> tuple[Masks | None, Masks]:
    """The masks that we have last written, if any, and those that they stand for."""
    shown, meant = json.loads(environ.get(_NOTE, "[null, {}]"))
    return shown, meant


def follow() -> None:
    """What a shell or a parent process has done, and from now on what this process does."""
    stock: Any = type(os.environ)

    class Following(stock):  # type: ignore[misc]
        """An environment in which a change to one mask brings the others along."""

        def __setitem__(self, name: str, value: str) -> None:
            super().__setitem__(name, value)
            self._follow(name)

        def __delitem__(self, name: str) -> None:
            super().__delitem__(name)
            self._follow(name)

        def _follow(self, name: str) -> None:
            for other, value in to_match(dict(self), name).items() if name in MASKS else ():
                super().__setitem__(other, value)

    os.environ.update(to_match(dict(os.environ)))
    os.environ.__class__ = Following


def to_match(environ: dict[str, str], just_set: str | None = None) -> dict[str, str]:
    """The variables to set, now that the script may have changed a mask. Removing HIP's or CUDA's changes nothing."""
    shown, meant = noted(environ)
    shown = shown or {ROCR: None, HIP: environ.get(REPEATED), CUDA: environ.get(REPEATED)}
    changes = {name: it for name, it in masks_in(environ).items() if name == just_set or it != shown[name]}
    is_news = any(name == ROCR or it is not None for name, it in changes.items())
    if not (is_news and REPEATED in environ and this_node.VARIABLE in environ):
        return {}
    share = ",".join(this_node.ThisNode(**json.loads(environ[this_node.VARIABLE])).ids)
    meant = {name: it for name, it in (meant | changes).items() if it is not None and (name == ROCR or it != share)}
    upper, rocr = meant.get(HIP, meant.get(CUDA)), environ.get(ROCR)
    if rocr is not None:
        mask = ",".join(str(place) for place, it in enumerate(rocr.split(",")) if it) if upper is None else upper
    else:
        mask = share if upper is None else _within(environ.get(INHERITED_ROCR, ""), upper)
    ours = dict.fromkeys((HIP, CUDA, REPEATED), mask)
    return ours | note_for(environ | ours, meant)


def _within(rocr: str, mask: str) -> str:
    """In the node's own numbers. A mask of only the job's GPUs stays, since launchers derive theirs from ours."""
    lower, numbers = rocr.split(","), mask.split(",")
    if not all(map(str.isdecimal, [*lower, *numbers])) or {*numbers} <= {*lower}:
        return mask
    return ",".join(lower[int(it)] for it in numbers if int(it) < len(lower))
