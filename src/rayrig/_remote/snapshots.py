"""On the login host: what jobs have written in their snapshots, and how long those are kept.

A snapshot that its job has left unchanged is pruned. Its empty folder stays for as long as the run's record, and says
that there were no results.
"""

import filecmp
import os
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from rayrig._base.errors import RayrigError
from rayrig._base.log import passed_over
from rayrig._base.say import say
from rayrig._base.units import MIB, count
from rayrig._remote import store
from rayrig._transport.folder import patterns, results

Ends = Mapping[str, float | None]  # by key: when each known run ended, or None if it has not
DAYS_KEPT = 30
UNCHANGED_KEPT = 10
LARGE = 4 * MIB  # a file that is worth storing only once
CHANGED, _SHARED, _ABANDONED = "changed", "shared", "abandoned"
_DAY = 86400


def results_of(key: str, fetch: Sequence[str] | None) -> tuple[Path, results.Results]:
    """The job's folder, and what `--fetch` finds there and in the kept paths. None names the folder alone."""
    snapshot = store.snapshot(key)
    if (snapshot / store.WORK).exists() or not snapshot.is_dir():
        folder = store.folder_in(snapshot)
        found = results.find(folder, results.sent_to(snapshot), patterns.ALL if fetch is None else fetch)
        if listing := found.written and store.listing_of(snapshot):
            found = replace(found, written=[it._replace(sent_as=listing.entries.get(it.name)) for it in found.written])
    else:
        folder, found = snapshot, results.Results(unmatched=list(patterns.ALL if fetch is None else fetch))
    if not (fetch and (kept := kept_folder(key)) and kept.is_dir()):
        return folder, found
    lasting, own = results.find(kept, {}, fetch), {it.name for it in found.written}
    return folder, replace(
        found,
        written=[*found.written, *(it for it in lasting.written if it.name not in own)],
        unreadable=[
            *(it for it in found.unreadable if (folder / it).resolve() != (kept / it).resolve()),
            *lasting.unreadable,
        ],
        unmatched=[it for it in fetch if it in lasting.unmatched and not any(patterns.names(it, name) for name in own)],
    )


def kept_folder(key: str) -> Path | None:
    """That of the project which has sent this snapshot."""
    mark = next(store.root("projects").glob(f"*/snapshots/{key}"), None)
    return mark and mark.parents[1] / "kept"


def share_large_files(key: str, ended: Collection[str]) -> None:
    """Store once what an ended job was sent and an earlier one has too. No job writes to either any more."""
    snapshot = store.snapshot(key)
    if key not in ended or (snapshot / _SHARED).exists() or not (listing := store.listing_of(snapshot)):
        return
    with passed_over(OSError, RayrigError):
        folder, sent = store.folder_in(snapshot), dict(results.sent_to(snapshot))
        others = [it for it in store.snapshots_of(listing.project) if it.name in ended and it != snapshot]
        for name in (name for name, it in listing.entries.items() if it.size >= LARGE):
            path, twins = folder / name, (it / folder.relative_to(snapshot) / name for it in others)
            if path.is_file() and results.stamp_of(path.lstat()) == sent.get(name) and _link(path, twins):
                sent[name] = results.stamp_of(path.lstat())
                results.note_sent(sent, snapshot)
        (snapshot / _SHARED).touch()


def _link(path: Path, candidates: Iterator[Path]) -> bool:
    for twin in candidates:
        if twin.is_file() and not twin.is_symlink() and filecmp.cmp(path, twin, shallow=False):
            os.link(twin, link := path.with_name(f".rayrig-{os.urandom(4).hex()}"))
            link.replace(path)
            link.unlink(missing_ok=True)  # it stays if the two were one file already
            return True
    return False


def abandon(key: str) -> None:
    """Note that no job will come for this snapshot, unless one is on record already."""
    with passed_over(OSError):
        (store.snapshot(key) / _ABANDONED).touch()


def ended_at(ends: Ends) -> dict[Path, float]:
    """The snapshots that no job needs any more. One without a run may be just about to get it, and has a day."""
    ended = {}
    for snapshot in store.root("snapshots").iterdir():
        with passed_over(OSError):
            awaited_for = 0 if (snapshot / _ABANDONED).exists() else _DAY
            at = ends[snapshot.name] if snapshot.name in ends else snapshot.stat().st_mtime + awaited_for
            if at and at <= time.time() and not _is_in_use(snapshot, ends):
                ended[snapshot] = at
    return ended


def _is_in_use(snapshot: Path, ends: Ends) -> bool:
    """A cluster's folder for a second project has a key that begins as the cluster's own."""
    return snapshot.name not in ends and any(key[:8] == snapshot.name[:8] and not at for key, at in ends.items())


def forget_old(ends: Ends) -> None:
    store.remove(store.root("snapshots").with_name("mirrors"))  # where the release 0.1 has kept a copy of each folder
    ended = ended_at(ends)
    old = {snapshot for snapshot, at in ended.items() if time.time() - at > DAYS_KEPT * _DAY}
    for place, snapshot in enumerate(sorted(ended, key=ended.__getitem__, reverse=True)):
        if (place >= UNCHANGED_KEPT or snapshot in old) and not has_results(snapshot):
            prune(snapshot)
        if snapshot.name not in ends and not (snapshot / store.WORK).exists():
            forget(snapshot)
        store.remove(snapshot / "venv")
    if kept := sum((snapshot / store.WORK).exists() for snapshot in old):
        say(f"the results of {count(kept, 'job')} from over {DAYS_KEPT} days ago are still here; see `rayrig clean`")


def prune(snapshot: Path) -> None:
    for part in list(snapshot.iterdir()):
        store.remove(part)


def forget(snapshot: Path) -> None:
    store.remove(snapshot)
    for mark in store.root("projects").glob(f"*/snapshots/{snapshot.name}"):
        mark.unlink(missing_ok=True)


def has_results(snapshot: Path) -> bool:
    """In doubt it has. A yes is noted, since results may be many files."""
    is_half_made = not (snapshot / results.SENT).exists() and any(snapshot.glob("*.pending"))
    if is_half_made or not (snapshot / store.WORK).exists():
        return False
    with passed_over(OSError, RayrigError):
        if not (snapshot / CHANGED).exists():
            if not results.changed(store.folder_in(snapshot), results.sent_to(snapshot)):
                return False
            (snapshot / CHANGED).touch()
    return True
