"""Who holds each GPU, from the notes that Ray's workers leave, and who else is on it."""

import contextlib
import json
import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from rayrig._base.host import lineage
from rayrig._base.model.status import GpuProcess, Holder
from rayrig._gpus.meters import Tenants

_LARGEST_NOTE = 1 << 16


class Notes:
    def __init__(self, folder: Path) -> None:
        self._folder = str(folder)
        self._known: dict[int, tuple[bytes, dict[str, Holder]]] = {}

    def read(self) -> dict[str, list[Holder]]:
        """By each GPU's key."""
        self._known = dict(self._of_the_living())
        holders = defaultdict(list)
        for _, (_, held) in sorted(self._known.items()):
            for key, holder in held.items():
                holders[key].append(holder)
        return dict(holders)

    def _of_the_living(self) -> Iterator[tuple[int, tuple[bytes, dict[str, Holder]]]]:
        for pid in map(int, filter(str.isdecimal, os.listdir(self._folder))):
            path, known = f"{self._folder}/{pid}", self._known.get(pid, (b"", {}))
            with contextlib.suppress(OSError):  # its task has just ended
                if not lineage.living(pid):
                    os.unlink(path)  # before another process gets that pid
                    continue
                with open(path, "rb", buffering=0) as file:
                    text = file.read(_LARGEST_NOTE)
                with contextlib.suppress(ValueError):  # it is being written
                    known = known if text == known[0] else (text, _parse(text, pid))
                yield pid, known


def _parse(text: bytes, pid: int) -> dict[str, Holder]:
    note = json.loads(text)
    name = note["name"].encode(errors="replace").decode()  # a lone surrogate could not be sent
    return {key: Holder(kind=note["kind"], name=name, pid=pid, fraction=part) for key, part in note["gpus"].items()}


class Tenant(NamedTuple):
    pid: int
    memory_used: int | None
    name: str | None
    ancestry: tuple[int, ...]  # empty if we cannot see the process


class Identifier:
    """Looks each process up once, for as long as it stays on a GPU."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[str | None, tuple[int, ...]]] = {}

    def identify(self, tenants: Mapping[str, Tenants]) -> dict[str, list[Tenant]]:
        pids = {pid for on_gpu in tenants.values() for pid in on_gpu}
        self._known = {pid: self._known.get(pid) or _look_up(pid) for pid in pids}
        return {
            key: [Tenant(pid, used, *self._known[pid]) for pid, used in sorted(on_gpu.items())]
            for key, on_gpu in tenants.items()
        }


def _look_up(pid: int) -> tuple[str | None, tuple[int, ...]]:
    process = lineage.living(pid)
    return process.name if process else None, lineage.ancestry(pid)


def judge(tenant: Tenant, holders: Collection[int], *, pids_agree: bool) -> GpuProcess:
    """A holder's children are its own. In a container, a pid that we cannot see may be the holder's."""
    is_unsure = holders and not tenant.ancestry and not pids_agree
    intruder = None if is_unsure else not any(pid in holders for pid in (tenant.pid, *tenant.ancestry))
    return GpuProcess(pid=tenant.pid, name=tenant.name, memory_used=tenant.memory_used, intruder=intruder)
