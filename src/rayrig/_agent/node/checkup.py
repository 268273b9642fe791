"""A node's answers to the preflight and the health check. They come in time even if a GPU's driver hangs."""

import asyncio
import errno
import functools
import time
from collections.abc import Callable
from typing import TypeVar

from rayrig._agent.node.inspection import Inspection
from rayrig._agent.node.sampler import unmeasured
from rayrig._agent.process.agent import Agent
from rayrig._base.host import network
from rayrig._base.host.threads import in_thread
from rayrig._gpus import amd
from rayrig._gpus.inventory import system_root
from rayrig._transport.tcp.messages import Baseline, Check, Checked

_FREEING_SECONDS, _LOOKING_SECONDS = 5, 20
_RESET_SECONDS = 180
WAITING = "waiting for its GPUs, which the driver is resetting"
_SILENCE = ("its GPUs do not answer",)
Seen = TypeVar("Seen")


async def answer(inspection: Inspection, check: Check, *, has_run: bool) -> Checked:
    """A GPU's driver takes a moment to free the memory of a process that was killed."""
    news = await damage(inspection, check.since)
    patience = 0 if news == _SILENCE else _LOOKING_SECONDS  # the head would not wait for two hangs
    deadline = time.monotonic() + (_FREEING_SECONDS if has_run else 0)
    while found := await _look(lambda: inspection.examine(check.share), patience):
        if time.monotonic() > deadline or not found.is_memory_held:
            return Checked(
                found.faults,
                tuple(map(unmeasured, found.gpus)),
                news,
                found.baseline,
                found.has_lost_gpus,
                network.ports(system_root()),
            )
        await asyncio.sleep(0.25)
    has_answered_before = bool(check.since)
    return Checked(_SILENCE, damage=news or (_SILENCE if has_answered_before else ()))


async def outlast_a_reset(is_resetting: Callable[[], bool], tell: Callable[[], None]) -> None:
    """Wait until the driver lets programs in again, and `tell` of that every few seconds."""
    deadline, tell_at = time.monotonic() + _RESET_SECONDS, 0.0
    while await is_so(is_resetting) and time.monotonic() < deadline:
        if time.monotonic() >= tell_at:
            tell_at = time.monotonic() + _LOOKING_SECONDS / 4
            tell()
        await asyncio.sleep(0.25)


async def wait_for_the_driver(agent: Agent) -> None:
    """Outlast a reset before this agent first looks for GPUs, or it would find none.

    A job that is requeued may come back to the node whose reset has ended it, so then any refusal counts as one.
    """

    def is_resetting() -> bool:
        error = amd.refusal(system_root())
        return error in amd.OF_A_RESET or (error == errno.EACCES and bool(record and record.gpus))

    record, told = agent.spec.record, functools.cache(lambda: agent.console.say(f"{agent.host}: {WAITING}"))
    if not agent.settings.rehearse and agent.settings.gpus != 0:
        await outlast_a_reset(is_resetting, told)


async def is_so(question: Callable[[], bool]) -> bool:
    """A driver that hangs gives no yes. The look that follows will report its silence."""
    return bool(await _look(question, _FREEING_SECONDS))


async def damage(inspection: Inspection, since: Baseline = ()) -> tuple[str, ...]:
    news = await _look(lambda: tuple(inspection.damage(since)), _LOOKING_SECONDS)
    return _SILENCE if news is None else news


async def _look(look: Callable[[], Seen], seconds: float) -> Seen | None:
    await asyncio.wait([looking := in_thread(look)], timeout=seconds)
    return looking.result() if looking.done() else None
