"""A node's answers to the preflight and the health check. They come in time even if a GPU's driver hangs."""

import asyncio
import time
from collections.abc import Callable
from typing import TypeVar

from rayrig._agent.node.inspection import Inspection
from rayrig._agent.node.sampler import unmeasured
from rayrig._base.host.threads import in_thread
from rayrig._transport.tcp.messages import Baseline, Check, Checked

_FREEING_SECONDS, _LOOKING_SECONDS = 5, 20
_SILENCE = ("its GPUs do not answer",)
Seen = TypeVar("Seen")


async def answer(inspection: Inspection, check: Check, *, has_run: bool) -> Checked:
    """A GPU's driver takes a moment to free the memory of a process that was killed."""
    news = await damage(inspection, check.since)
    patience = 0 if news == _SILENCE else _LOOKING_SECONDS  # the head would not wait for two hangs
    deadline = time.monotonic() + (_FREEING_SECONDS if has_run else 0)
    while found := await _look(lambda: inspection.examine(check.share), patience):
        if time.monotonic() > deadline or not found.is_memory_held:
            return Checked(found.faults, tuple(map(unmeasured, found.gpus)), news, found.baseline)
        await asyncio.sleep(0.25)
    has_answered_before = bool(check.since)
    return Checked(_SILENCE, damage=news or (_SILENCE if has_answered_before else ()))


async def damage(inspection: Inspection, since: Baseline = ()) -> tuple[str, ...]:
    news = await _look(lambda: tuple(inspection.damage(since)), _LOOKING_SECONDS)
    return _SILENCE if news is None else news


async def _look(look: Callable[[], Seen], seconds: float) -> Seen | None:
    await asyncio.wait([looking := in_thread(look)], timeout=seconds)
    return looking.result() if looking.done() else None
