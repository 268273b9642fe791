"""While a request is impossible, each process that waits without end says what for. See `_ray/demand/stuck.py`."""

import atexit
import contextlib
import functools
import gc
import json
import os
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple

from rayrig._ray.hooks import refusals
from rayrig._ray.hooks.this_node import NAMESPACE, PROGRAM

ASKING, PREFIX = b"who-waits", b"waits/"
BEAT_SECONDS = 1.5
PATIENCE = 60  # for waits that may have an end which we cannot see: polls, futures, and those of other threads
_MOST_TOLD = 200
_POLLS_NOTED = 8
_RESTING_BELOW = 0.05  # of a core
_TASK_ID_LENGTH = 48  # an object's id begins with that of its task


class _Wait(NamedTuple):
    """One call that is waiting for results in this process."""

    targets: Any  # references and placement groups
    needed: int
    is_bounded: bool
    is_rays: bool  # made by one of Ray's libraries, which try again for ever
    thread: int | None


_waiting: dict[int, _Wait] = {}  # by thread
_timed_out: list[tuple[list[str], _Wait]] = []  # since the last beat
_groups: dict[str, str] = {}  # by the reference that `ready()` gave
_beating_in: list[int] = []  # the pid


def watch_waits(ray: Any) -> None:
    group = sys.modules["ray.util.placement_group"].PlacementGroup
    stock_get, stock_wait, stock_ready, stock_group_wait = ray.get, ray.wait, group.ready, group.wait
    timed_out = ray.exceptions.GetTimeoutError

    @functools.wraps(stock_get)
    def get(object_refs: Any, **options: Any) -> Any:
        wait = _begin(object_refs, sys.maxsize, options.get("timeout"))
        try:
            return stock_get(object_refs, **options)
        except timed_out:
            _note_in_vain(wait)
            raise
        except KeyboardInterrupt as interruption:
            raise refusals.instead_of(interruption) from None
        finally:
            _waiting.pop(threading.get_ident(), None)

    @functools.wraps(stock_wait)
    def wait(ray_waitables: Any, **options: Any) -> Any:
        begun = _begin(ray_waitables, options.get("num_returns", 1), options.get("timeout"))
        return _ended(begun, lambda: stock_wait(ray_waitables, **options), lambda got: len(got[0]) >= begun.needed)

    @functools.wraps(stock_group_wait)
    def wait_for_group(self: Any, timeout_seconds: float = 30) -> Any:
        return _ended(_begin(self, 1, timeout_seconds), lambda: stock_group_wait(self, timeout_seconds), bool)

    @functools.wraps(stock_ready)
    def ready(self: Any) -> Any:
        reference = stock_ready(self)
        _groups[reference.hex()] = self.id.hex()
        if len(_groups) > 100_000:
            del _groups[next(iter(_groups))]
        return reference

    ray._private.worker._post_init_hooks.append(_start_beating)  # a program that only awaits calls none of these
    get.__module__ = wait.__module__ = "ray"  # where pickle must look for them
    ray.get, ray.wait, group.ready, group.wait = get, wait, ready, wait_for_group


def _start_beating() -> None:
    if _beating_in != [os.getpid()]:
        _beating_in[:], ray = [os.getpid()], sys.modules["ray"]
        if ray._private.worker.global_worker.mode != ray.WORKER_MODE:
            refusals.prepare(lambda: threading.get_ident() in _waiting)
        with contextlib.suppress(RuntimeError):  # at the limit of threads, or of the interpreter's life
            threading.Thread(target=_beat, name="rayrig waits", daemon=True).start()


def _begin(targets: Any, needed: int, timeout: float | None) -> _Wait:
    _start_beating()
    is_rays, thread = sys._getframe(2).f_globals.get("__name__", "").startswith("ray."), threading.get_ident()
    wait = _waiting[thread] = _Wait(targets, needed, timeout is not None, is_rays, thread)
    return wait


def _ended(wait: _Wait, call: Callable[[], Any], has_enough: Callable[[Any], bool]) -> Any:
    try:
        result = call()
    except KeyboardInterrupt as interruption:
        raise refusals.instead_of(interruption) from None
    finally:
        _waiting.pop(threading.get_ident(), None)
    if not has_enough(result):
        _note_in_vain(wait)
    return result


def _note_in_vain(wait: _Wait) -> None:
    """By ids, so that no object is kept alive, and only a few a beat, so that polling stays cheap."""
    if len(_timed_out) < _POLLS_NOTED:
        _timed_out.append((_ids_of(wait.targets), wait._replace(targets=None)))


def _beat() -> None:
    talking, before = threading.Lock(), dict[Any, tuple[float, int]]()
    atexit.register(talking.acquire, timeout=5)  # Python must not end while this thread is inside Ray
    clock, used = time.pthread_getcpuclockid(threading.main_thread().ident or 0), 0.0
    while True:
        time.sleep(BEAT_SECONDS)
        with talking, contextlib.suppress(Exception):  # Ray may be shutting down, and a later beat will do
            earlier, used = used, time.clock_gettime(clock)
            before = _tell(before, is_resting=used - earlier < _RESTING_BELOW * BEAT_SECONDS)


def _tell(before: dict[Any, tuple[float, int]], *, is_resting: bool) -> dict[Any, tuple[float, int]]:
    """`before` has, for what was awaited at the last beat: since when, and how often in vain."""
    ray, main, now = sys.modules["ray"], threading.main_thread().ident, time.monotonic()
    in_vain, _timed_out[:] = list(_timed_out), []
    is_a_worker = ray._private.worker.global_worker.mode == ray.WORKER_MODE
    if (is_a_worker and not (_waiting or in_vain)) or not ray.is_initialized():
        return {}
    if not ray.experimental.internal_kv._internal_kv_exists(ASKING, namespace=NAMESPACE):
        return {}
    going_on = [*_waiting.values(), *(_futures() if is_resting and not is_a_worker else ())]
    awaited, endless = dict[Any, tuple[float, int]](), {}
    for ids, wait in [*in_vain, *((_ids_of(wait.targets), wait) for wait in going_on)]:
        key = tuple(ids)
        since, failures = awaited.get(key) or before.get(key, (now, 0))
        awaited[key] = since, failures + (wait.targets is None)
        is_main = wait.thread == main and not wait.is_bounded
        has_lasted = (failures > 1 or not wait.is_bounded) and now - since > PATIENCE
        if key in before and (is_resting or wait.thread == main) and (is_main or wait.is_rays or has_lasted):
            spare = max(0, len(wait.targets) - wait.needed) if isinstance(wait.targets, list) else 0
            endless[key] = {"ids": ids, "spare": spare, "is_main": is_main}
    if endless:
        who = _publish(ray, list(endless.values()), is_a_worker)
        if not is_a_worker:
            refusals.heed(ray, who, waiting_since=min(awaited[key][0] for key in endless))
    return awaited


def _futures() -> list[_Wait]:
    """`await` and `future()` are in compiled code, but each leaves a future that holds its reference."""
    futures = (it for it in gc.get_referrers(Future) if type(it) is Future and not it.done())
    references = sorted((it.object_ref for it in futures if hasattr(it, "object_ref")), key=lambda it: it.hex())
    return [_Wait(references, 1, False, False, None)] if references else []


def _ids_of(targets: Any) -> list[str]:
    """Those of tasks, and of placement groups."""
    ids = []
    for target in targets[:_MOST_TOLD] if isinstance(targets, list) else [targets]:
        if hasattr(type(target), "bundle_specs"):
            ids.append(target.id.hex())
        elif hasattr(reference := target.completed() if hasattr(target, "completed") else target, "hex"):
            ids.append(_groups.get(reference.hex()) or reference.hex()[:_TASK_ID_LENGTH])
    return ids


def _publish(ray: Any, waits: list[dict[str, Any]], is_a_worker: bool) -> str:
    """Returns the name that the head knows this process by."""
    job = ray.get_runtime_context().get_job_id()
    note = {
        "beat": time.time(),
        "job": job,
        "program": None if is_a_worker else os.environ.get(PROGRAM),
        "waits": waits,
    }
    # Under Ray Client, a job has a driver at each end.
    who: str = ray._private.worker.global_worker.worker_id.hex() if is_a_worker else f"{job}/{note['program']}"
    ray.experimental.internal_kv._internal_kv_put(PREFIX + who.encode(), json.dumps(note), namespace=NAMESPACE)
    return who
