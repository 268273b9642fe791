"""Which programs are blocked for good on a request that no node can meet. In doubt, a program is not."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from rayrig._base.model.node import Pending


class Wait(NamedTuple):
    """A wait for results that will not time out, as `hooks/waits.py` reports it."""

    ids: list[str]  # of tasks and placement groups
    spare: int = 0  # how many of them it can do without
    is_main: bool = False  # it holds up the program's main thread


class Waiter(NamedTuple):
    """A process that has reported its waits."""

    job: str
    waits: list[Wait]
    program: str | None = None  # None for a worker
    beat: float = 0


class Work(NamedTuple):
    """A task, actor or placement group that is not done with."""

    id: str
    job: str
    hopeless: Pending | None = None  # the impossible request that it needs
    needs_others: bool = False  # it waits for its arguments
    worker: str | None = None  # that runs it
    is_shared: bool = False  # of a detached actor, such as Ray's libraries keep for their accounts


def blocked(waiters: Mapping[str, Waiter], work: Sequence[Work]) -> dict[str, Pending]:
    """By driver. The keys of `waiters` are JOB/PROGRAM for drivers, and their own ids for workers."""
    by_id = {it.id: it for it in work}
    found = {}
    for key, driver in waiters.items():
        if driver.program and (request := _directly(driver, by_id) or _all_round(driver, waiters, by_id)):
            found[key] = request
    return found


def _directly(driver: Waiter, by_id: Mapping[str, Work]) -> Pending | None:
    for wait in driver.waits:
        hopeless = [it.hopeless for it in _among(wait.ids, by_id) if it.hopeless]
        if wait.is_main and len(hopeless) > wait.spare:
            return hopeless[0]
    return None


def _all_round(driver: Waiter, waiters: Mapping[str, Waiter], by_id: Mapping[str, Work]) -> Pending | None:
    """It waits for work of which none can move: all of its job's is hopeless, or waits for other work."""
    if not any(_among(wait.ids, by_id) for wait in driver.waits):
        return None
    waits = (wait for waiter in waiters.values() if waiter.job == driver.job for wait in waiter.waits)
    awaited = _among([it for wait in waits for it in wait.ids], by_id)
    concerned = [*awaited, *(it for it in by_id.values() if it.job == driver.job and not it.is_shared)]
    if all(it.hopeless or it.needs_others or it.worker in waiters for it in concerned):
        return next(filter(None, (it.hopeless for it in concerned)), None)
    return None


def _among(ids: Iterable[str], by_id: Mapping[str, Work]) -> list[Work]:
    return [by_id[it] for it in ids if it in by_id]
