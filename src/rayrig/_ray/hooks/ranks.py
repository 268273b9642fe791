"""In each process that joins one of PyTorch's process groups: a note of how far it has got, for its node's agent.

PyTorch's flight recorder counts the collectives that a process has entered and finished. A thread reads those counters
ten times a second. How often it finds the rank waiting shows who is late, and needs no clock that hosts agree on.
"""

import atexit
import contextlib
import functools
import itertools
import json
import os
import random
import re
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from typing import Any

from rayrig._base.text import storable
from rayrig._ray.hooks import stack_dumps, this_node
from rayrig._ray.hooks.movement import Movement

DUMPS = ("_dump_fr_trace_json", "_dump_nccl_trace_json")  # for Gloo; for NCCL and RCCL
_LOOKS_A_SECOND, _MOST_FRAMES = 10, 40
_STILL_SECONDS = 10  # before we ask what it waits in, which takes 20 ms and may query the GPU
_OF_A_GROUP = re.compile(r"Dist\w*Error|gloo|[NR]CCL|Actor\w*Error", re.I)
_OF_A_PEER = re.compile(r"by peer|remote|timed? ?out|abort|broken pipe|(read|write) error|Actor\w*Error", re.I)
_HANDLED_AFTER = 5  # seconds. An error that is followed by another this late was caught
_probes: dict[int, "_Probe"] = {}  # by pid


def watch_groups(c10d: Any) -> None:
    stock = c10d.init_process_group

    @functools.wraps(stock)
    def init_process_group(*arguments: Any, **options: Any) -> Any:
        result = stock(*arguments, **options)
        with contextlib.suppress(Exception):  # whatever this PyTorch lacks, the job goes on
            # Nobody waits for a lone rank, so only --stall needs to know how it gets on.
            if (node := this_node.read()) and (c10d.get_world_size() > 1 or this_node.HEARS_SILENCE in os.environ):
                if not _probes:
                    _hear_errors()
                _probes[os.getpid()] = probe = _Probe(c10d, node)
                threading.Thread(target=probe.run, name="rayrig rank", daemon=True).start()
        return result

    c10d.init_process_group = init_process_group
    if this_node.HEARS_SILENCE in os.environ:
        c10d.send, c10d.isend = _counted(c10d.send), _counted(c10d.isend)


def _counted(send: Callable[..., Any]) -> Callable[..., Any]:
    """A pipeline may do nothing else, and the recorder does not see Gloo's sends."""

    @functools.wraps(send)
    def counted(*arguments: Any, **options: Any) -> Any:
        if probe := _probes.get(os.getpid()):
            probe.note_a_move()
        return send(*arguments, **options)

    return counted


class _Probe:
    """Watches this process for as long as it is in one default group."""

    def __init__(self, c10d: Any, node: this_node.ThisNode) -> None:
        self._c10d, self._path, self._turn = c10d, os.path.join(node.ranks, str(os.getpid())), threading.Lock()
        self._dumps = list(filter(None, (getattr(sys.modules["torch._C._distributed_c10d"], it, None) for it in DUMPS)))
        self._note: dict[str, Any] = {
            "world": _world(c10d, node),
            "rank": c10d.get_rank(),
            "size": c10d.get_world_size(),
            **dict.fromkeys(("collectives", "looks", "waits", "moves"), 0),
        }
        stack_dumps.offer(node)
        atexit.register(self.leave)  # to exit is not to die
        self._write()

    def run(self) -> None:
        with contextlib.suppress(Exception):  # another PyTorch may answer in another form
            self._watch()
        self.leave()

    def leave(self) -> None:
        if _probes.get(os.getpid()) is self:
            self._write(has_left=True, awaits=[])

    def _watch(self) -> None:
        note, moved_at, jitter = self._note, time.monotonic(), random.Random()  # or we might keep step with the job
        before, is_explained, movement = self._counters(), False, Movement()
        for look in itertools.count(1):
            time.sleep(jitter.uniform(0.5, 1.5) / _LOOKS_A_SECOND)
            if _probes.get(os.getpid()) is not self or not self._c10d.is_initialized():
                return
            counters = self._counters()
            is_waiting = any(entered > finished for entered, finished in counters)
            if counters != before:
                before, moved_at, is_explained = counters, time.monotonic(), False
                entered_in_all = sum(entered for entered, _ in counters)
                has_got_over_it = entered_in_all > note["collectives"] + 1  # one may be a barrier on its way out
                note |= {"collectives": entered_in_all, "awaits": []} | ({"error": None} if has_got_over_it else {})
            elif not is_waiting:
                note["moves"] += movement.look()
            elif not is_explained and time.monotonic() - moved_at > _STILL_SECONDS:
                note["awaits"], is_explained = list(self._awaited()), True
            note["looks"], note["waits"] = look, note["waits"] + is_waiting
            if look % _LOOKS_A_SECOND == 0:
                self._write()

    def note_a_move(self) -> None:
        self._note["moves"] += 1

    def note_error(self, error: BaseException) -> None:
        frames = traceback.extract_tb(error.__traceback__)[-_MOST_FRAMES:]
        text = f"{type(error).__name__}: {error}".strip().partition("\n")[0][:300]
        is_in_a_collective = any("/torch/distributed/distributed_c10d" in it.filename for it in frames[-1:])
        is_an_echo = bool((is_in_a_collective or _OF_A_GROUP.search(text)) and _OF_A_PEER.search(text))
        found = {
            "at": time.time(),
            "text": storable(text),
            "frames": [{"file": storable(it.filename), "line": it.lineno, "function": it.name} for it in frames],
            "is_echo": is_an_echo,
        }
        is_the_first = time.time() - (self._note.get("error") or {"at": 0})["at"] > _HANDLED_AFTER
        if frames and is_the_first:  # without frames it has come from another process
            self._write(error=found, collectives=sum(entered for entered, _ in self._counters()))

    def _traces(self, *, with_entries: bool) -> Iterator[dict[str, Any]]:
        for dump in self._dumps:
            with contextlib.suppress(Exception):
                yield json.loads(dump(with_entries, False))

    def _counters(self) -> list[tuple[int, int]]:
        groups = (it for trace in self._traces(with_entries=False) for it in trace.get("pg_status", {}).values())
        return [(int(it["last_enqueued_collective"]), int(it["last_completed_collective"])) for it in groups]

    def _awaited(self) -> Iterator[dict[str, Any]]:
        """The oldest unfinished collective of each group."""
        groups = list(self._c10d._world.pg_group_ranks.items())  # a number stands for one that we are not in
        members = {getattr(group, "group_name", None): list(ranks) for group, ranks in groups}
        for entry in (it for trace in self._traces(with_entries=True) for it in trace.get("entries", ())):
            group, is_over = entry["process_group"][0], entry["retired"] or entry["state"] == "completed"
            if not (is_over or entry["is_p2p"]) and (ranks := members.pop(group, None)):
                yield {
                    "group": group,
                    "name": entry["profiling_name"].partition(":")[2].strip("_"),
                    "number": entry["collective_seq_id"],
                    "members": ranks if len(ranks) < self._note["size"] else [],
                }

    def _write(self, **changes: Any) -> None:
        with self._turn, contextlib.suppress(OSError):
            self._note |= changes
            with open(f"{self._path}.new", "w") as file:
                file.write(json.dumps(self._note))
            os.replace(f"{self._path}.new", self._path)


def _world(c10d: Any, node: this_node.ThisNode) -> str:
    """A name that all ranks of one job share: the place of the store through which they have met."""
    store = c10d._get_default_store()
    while hasattr(store, "underlying_store"):
        store = store.underlying_store
    if not hasattr(store, "port"):
        return storable(getattr(store, "path", ""))
    is_local = re.fullmatch(r"localhost|127\..*|0\.0\.0\.0|::1?", store.host)
    return f"{node.address if is_local else store.host}:{store.port}"


def _hear_errors() -> None:
    """An error leaves a rank through a task's result, through Train's report, or by ending the process."""

    def noting(stock: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(stock)
        def call(*arguments: Any, **options: Any) -> Any:
            error = sys.exc_info()[1] or next((it for it in arguments[1:] if isinstance(it, Exception)), None)
            with contextlib.suppress(Exception):
                if isinstance(error, Exception):
                    _probes[os.getpid()].note_error(error)
            return stock(*arguments, **options)

        return call

    sys.excepthook = noting(sys.excepthook)
    wrappers = {"ray.exceptions": "RayTaskError", "ray.train.v2._internal.exceptions": "UserExceptionWithTraceback"}
    for wrapper in filter(None, (getattr(sys.modules.get(module), name, None) for module, name in wrappers.items())):
        wrapper.__init__ = noting(wrapper.__init__)
