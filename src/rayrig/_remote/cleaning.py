"""`rayrig clean`: what takes space in the state folder, and which of it can be made again."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rayrig._base.errors import USAGE_STATUS, RayrigError
from rayrig._base.host import files
from rayrig._base.log import passed_over
from rayrig._monitor.run_status import look_at
from rayrig._remote import snapshots, store
from rayrig._run import records
from rayrig._run.record import ClusterRecord


class Item(NamedTuple):
    """One thing that takes space."""

    kind: str
    name: str
    path: Path
    is_in_use: bool
    is_a_result: bool
    remove: Callable[[], None]
    run: str | None = None  # whose files these are, where that is not their name


def survey() -> tuple[snapshots.Ends, list[ClusterRecord]]:
    """When each run has ended, and the runs. One whose state is unknown has not."""
    known = [seen.record for seen in look_at(records.load_all()[0], calls_heads=False)]
    return {it.id: (it.ended_at or it.created_at) if it.is_over else None for it in known}, known


def items() -> list[Item]:
    ends, known = survey()
    return [*_snapshots(ends, known), *_kept(ends), *_files(known), *_packages([it for it in known if not it.is_over])]


def to_remove(found: Sequence[Item], results_of: Sequence[str]) -> list[Item]:
    """All that can be made again, and the results of these runs and projects."""
    for name in results_of:
        named = [it for it in found if it.is_a_result and name in (it.name, it.run)]
        if not named or any(it.is_in_use for it in named):
            problem = f"{name} is in use" if named else f"there are no results of {name}"
            remedy = "`rayrig clean --dry-run` lists what there is here, and with --on TARGET on a site."
            raise RayrigError(problem, remedy, status=USAGE_STATUS)
    return [it for it in found if not it.is_in_use and (not it.is_a_result or {it.name, it.run} & {*results_of})]


def size_of(path: Path) -> tuple[int, int]:
    """Its bytes and its files. Each name of a hard link counts for its part."""
    size, number = 0, 0
    for parent, folders, names in os.walk(path):
        for name in (*folders, *names):
            with passed_over(OSError):
                status = os.lstat(f"{parent}/{name}")
                size, number = size + status.st_blocks * 512 // (1 if name in folders else status.st_nlink), number + 1
    return size, number


def _snapshots(ends: snapshots.Ends, known: Sequence[ClusterRecord]) -> Iterator[Item]:
    ended, names = snapshots.ended_at(ends), {it.id: it.name for it in known}
    for snapshot in sorted(store.root("snapshots").glob(f"*/{store.WORK}")):
        snapshot = snapshot.parent
        has_results, name = (
            snapshot in ended and snapshots.has_results(snapshot),
            names.get(snapshot.name, snapshot.name),
        )
        remove = partial(snapshots.prune if snapshot.name in ends and not has_results else snapshots.forget, snapshot)
        yield Item("results" if has_results else "code", name, snapshot, snapshot not in ended, has_results, remove)


def _kept(ends: snapshots.Ends) -> Iterator[Item]:
    for kept in sorted(store.root("projects").glob("*/kept")):
        is_in_use = any(ends.get(it.name, 1) is None for it in store.snapshots_of(kept.parent.name))
        yield Item("kept", kept.parent.name, kept, is_in_use, True, partial(store.remove, kept))


def _files(known: Sequence[ClusterRecord]) -> Iterator[Item]:
    """What runs have left in Ray's temp folder, and the output of those that `ls` no longer lists."""
    living = tuple(it.name for it in known if not it.is_over)
    runs = {it.id[:6]: it.name for it in known}
    for kind in ("files", "archive"):
        for folder in sorted((files.state_folders()[0] / kind).glob("*")):
            run = runs.get(folder.name.rpartition("-")[2]) if kind == "files" else None
            is_in_use = run in living if run else folder.name.startswith(living)
            yield Item(kind, folder.name, folder, is_in_use, True, partial(store.remove, folder), run)


def _packages(living: Sequence[ClusterRecord]) -> Iterator[Item]:
    """A job names its environment in its settings. It may need any release, and any environment of `uv run`."""
    if (kernels := files.state_folders()[0] / "kernels").exists():
        yield Item("kernels", "-", kernels, False, False, partial(store.remove, kernels))
    flags = " ".join(flag for it in living for flag in it.settings)
    for kind, name in (("environment", "environments"), ("environment", "venvs"), ("rayrig", "releases")):
        for folder in sorted((files.state_folders()[0] / name).glob("[!.]*/")):
            is_in_use = str(folder) in flags if name == "environments" else bool(living)
            yield Item(
                kind, folder.name, folder, is_in_use or folder == Path(sys.prefix), False, partial(store.remove, folder)
            )
