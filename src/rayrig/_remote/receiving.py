"""On the login host: making the snapshot that a job runs in, from what is there already.

A job may write to any file of its folder, so it needs a copy that no other shares. To make that anew for each edit
would cost as much as the whole folder. So a send takes over the snapshot of an ended job that has written nothing, and
only otherwise copies the project's latest. Either way rsync then brings just the files that differ.
"""

import functools
import os
import shutil
import stat
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from rayrig._base import codec
from rayrig._base.errors import RayrigError
from rayrig._base.host import files
from rayrig._base.log import passed_over
from rayrig._base.say import say
from rayrig._base.text import printable
from rayrig._remote import kept, snapshots, store
from rayrig._remote.messages import NO_ROOM
from rayrig._run.records import locked
from rayrig._transport.folder import results
from rayrig._transport.folder.listing import Entry, Listing

Present = Mapping[str, os.stat_result]
_MOST_TRIED = 10  # of the project's latest snapshots
_ROUNDING = 10**6  # nanoseconds, by which a fetch may change the time of a file
_COPIERS = 8  # which wait for a parallel file system side by side


class _Pending(Struct):
    """A send that is under way."""

    listing: Listing
    unchanged: dict[str, str]  # the stamps of the files that were in place
    wanted: list[str]


def prepare(key: str, send: str, listing: Listing, ended: Collection[str]) -> tuple[Path, list[str]]:
    """Make or update the snapshot `key`. Returns its folder, and the files that the laptop must send there."""
    snapshot, earlier = store.snapshot(key), store.snapshots_of(listing.project)[:_MOST_TRIED]
    folder = snapshot / store.WORK / (listing.folder_name or store.WORK)
    present: Present
    try:
        for over in (it for it in reversed(earlier) if it.name in ended):
            kept.take_back(over, listing, is_in_use=any(it.name not in ended for it in earlier))
        if before := store.listing_of(snapshot):
            present = dict(results.entries(folder))
            sent: results.Stamps = {**results.sent_to(snapshot), **dict(_arrived_unnoted(snapshot, present))}
        else:
            files.private_folder(snapshot)
            taken = (_take_over(it, snapshot) for it in earlier if it.name in ended)
            before, sent, present = next(filter(None, taken), None) or _copy(earlier, folder, listing)
        wanted, outdone = _make_way(folder, before, listing, sent, present)
        for name in (it for it in wanted if listing.entries[it].size >= snapshots.LARGE):
            _seed(folder / name, listing.entries[name], [it / folder.relative_to(snapshot) / name for it in earlier])
        links = kept.link(folder, listing)
        unchanged = {name: stamp for name, stamp in sent.items() if name in listing.entries} | links
        never_had = {name: before.entries.get(name, Entry(stat.S_IFREG)) for name in outdone}
        received = replace(listing, entries=listing.entries | never_had)
        files.write_private(snapshot / f"{send}.pending", codec.line(_Pending(received, unchanged, wanted)))
        (files.private_folder(store.project(listing.project) / "snapshots") / key).touch()
    except OSError as error:
        discard(key)
        raise RayrigError(f"cannot make a snapshot in {snapshot}: {error.strerror}", NO_ROOM) from None
    return folder, wanted


def complete(key: str, send: str) -> Path:
    """Once rsync has ended: note what the snapshot holds. Returns its folder."""
    snapshot = store.snapshot(key)
    folder, note = store.folder_in(snapshot), snapshot / f"{send}.pending"
    if note.exists():
        pending: _Pending = codec.decode(note.read_bytes(), _Pending)
        with locked(snapshot):
            arrived = {name: results.stamp_of(os.lstat(f"{folder}/{name}")) for name in pending.wanted}
            results.note_sent(pending.unchanged | arrived, snapshot)
            files.write_private(snapshot / store.LISTING, codec.line(pending.listing))
            note.unlink()
    return folder


def discard(key: str) -> None:
    """Remove a snapshot that no job has had."""
    if not ((snapshot := store.snapshot(key)) / results.SENT).exists():
        store.remove(snapshot)


def _arrived_unnoted(snapshot: Path, present: Present) -> Iterator[tuple[str, str]]:
    """The stamps of files that an interrupted send has brought. They must not count as the cluster's own work."""
    for note in snapshot.glob("*.pending"):
        with passed_over(OSError, ValueError):
            pending: _Pending = codec.decode(note.read_bytes(), _Pending)
            for name in present.keys() & pending.wanted:
                here, entry = present[name], pending.listing.entries[name]
                if (here.st_size, here.st_mtime_ns // 10**9) == (entry.size, entry.modified // 10**9):
                    yield name, results.stamp_of(here)


def _take_over(old: Path, new: Path) -> tuple[Listing, results.Stamps, Present] | None:
    """Of two sends that try at once, one fails to rename it."""
    with passed_over(OSError, RayrigError):
        if (old / snapshots.CHANGED).exists() or not (listing := store.listing_of(old)):
            return None
        folder, sent = store.folder_in(old), results.sent_to(old)
        present = dict(results.entries(folder))
        if any(
            results.is_a_leaf(folder, name, it) and sent.get(name) != results.stamp_of(it)
            for name, it in present.items()
        ):
            (old / snapshots.CHANGED).touch()
            return None
        (old / store.WORK).rename(new / store.WORK)
        snapshots.prune(old)
        made = {name: Entry(stat.S_IFDIR) for name, it in present.items() if stat.S_ISDIR(it.st_mode)}
        return replace(listing, entries=made | listing.entries), sent, present
    return None


def _copy(earlier: list[Path], folder: Path, listing: Listing) -> tuple[Listing, results.Stamps, Present]:
    """Copy those files of the latest snapshot that neither its job nor the user has changed."""
    folder.mkdir(parents=True, exist_ok=True)
    for source in earlier:
        with passed_over(RayrigError):
            if before := store.listing_of(source):
                copy = functools.partial(_copy_unchanged, store.folder_in(source), folder, results.sent_to(source))
                _make_folders(folder, listing, {})
                same = [
                    name
                    for name, it in listing.entries.items()
                    if stat.S_ISREG(it.mode) and before.entries.get(name) == it
                ]
                with ThreadPoolExecutor(_COPIERS) as pool:
                    list(pool.map(copy, (same[start::_COPIERS] for start in range(_COPIERS))))
                break
    present = dict(results.entries(folder))
    return listing, {name: results.stamp_of(it) for name, it in present.items() if stat.S_ISREG(it.st_mode)}, present


def _copy_unchanged(source: Path, folder: Path, sent: results.Stamps, names: list[str]) -> None:
    """The source's job may be running, so each file is judged after it has been read."""
    for name in names:
        old, new = f"{source}/{name}", f"{folder}/{name}"
        try:
            shutil.copyfile(old, new)
            status = os.lstat(old)
            os.chmod(new, stat.S_IMODE(status.st_mode))
            os.utime(new, ns=(status.st_atime_ns, status.st_mtime_ns))
            if results.stamp_of(status) == sent.get(name):
                continue
        except OSError:  # rsync will bring it, or say why not
            pass
        store.remove(Path(new))


def _make_way(
    folder: Path, before: Listing, listing: Listing, sent: results.Stamps, present: Present
) -> tuple[list[str], list[str]]:
    """Remove what the laptop no longer has, unless it was written here.

    Returns the files that are to be sent, and those whose edit is not, since the cluster has a newer one.
    """
    entries, wanted, outdone = listing.entries, [], []
    untouched = {name for name, it in present.items() if sent.get(name) == results.stamp_of(it)}
    staying = {
        name
        for name, it in entries.items()
        if name in present and it.is_a_folder == stat.S_ISDIR(present[name].st_mode)
    }
    staying |= {name.rstrip("/") for name in {*listing.kept} & {*before.kept}}
    for name in sorted(present.keys() - staying, reverse=True):  # a folder comes after all that is in it
        if name in untouched:
            _remove_with_bytecode(folder / name)
        elif name in before.entries and before.entries[name].is_a_folder:
            with passed_over(OSError):
                store.remove(folder / name / "__pycache__")
                (folder / name).rmdir()
        if name in entries and os.path.lexists(folder / name):
            _set_aside(folder, name)
    _make_folders(folder, listing, staying)
    for name, entry in entries.items():
        if entry.is_a_folder:
            continue
        if name not in staying:
            wanted.append(name)
        elif name in untouched:
            here = present[name]
            if before.entries.get(name) != entry or here.st_mode != entry.mode or here.st_nlink > 1:
                _make_private(folder / name, here)
                wanted.append(name)
        elif before.entries.get(name) != entry:
            # Both the cluster and the laptop have changed it. The newer one counts, and neither is lost.
            here = present[name]
            if entry.modified > here.st_mtime_ns + _ROUNDING:
                _remove_bytecode(folder / name)
                _set_aside(folder, name)
                wanted.append(name)
            elif entry.modified < here.st_mtime_ns - _ROUNDING:  # otherwise the laptop's is a fetch of it
                say(f"the cluster keeps its own {printable(name)}, which is newer than yours")
                outdone.append(name)
    return wanted, outdone


def _set_aside(folder: Path, name: str) -> None:
    aside = results.set_aside(folder, name)
    say(f"your {printable(name)} replaces one that the cluster has written, which is now {printable(aside)}")


def _make_folders(folder: Path, listing: Listing, there: Collection[str]) -> None:
    for name in (name for name, it in listing.entries.items() if it.is_a_folder and name not in there):
        (folder / name).mkdir(exist_ok=True)


def _make_private(path: Path, status: os.stat_result) -> None:
    """An ended job's large file may be a hard link. And Python misses an edit that keeps a file's size and second."""
    _remove_bytecode(path)
    if status.st_nlink > 1 and stat.S_ISREG(status.st_mode):
        Path(shutil.copy2(path, path.with_name(f".rayrig-{os.urandom(4).hex()}"))).replace(path)


def _remove_with_bytecode(path: Path) -> None:
    _remove_bytecode(path)
    path.unlink(missing_ok=True)


def _remove_bytecode(path: Path) -> None:
    for compiled in (path.parent / "__pycache__").glob("*.pyc") if path.suffix == ".py" else ():
        if compiled.name.startswith(f"{path.stem}."):
            compiled.unlink(missing_ok=True)


def _seed(path: Path, entry: Entry, candidates: list[Path]) -> None:
    """A large file may be an earlier job's result. rsync checks the copy, and then has nothing to send."""
    for candidate in candidates if not os.path.lexists(path) else ():
        with passed_over(OSError):
            if candidate.lstat().st_size == entry.size:
                shutil.copy2(candidate, path)
                return
