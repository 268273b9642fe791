"""On the login host: the paths of `--keep`. Each lives once for its project, and a snapshot has a link to it."""

import os
from pathlib import Path

from rayrig._base.errors import RayrigError
from rayrig._base.host import files
from rayrig._base.log import passed_over
from rayrig._base.say import say
from rayrig._base.text import printable
from rayrig._remote import store
from rayrig._transport.folder import results
from rayrig._transport.folder.listing import Listing


def link(folder: Path, listing: Listing) -> dict[str, str]:
    """Returns the stamps of the links."""
    stamps = {}
    for name in listing.kept:
        path, target = folder / name, store.project(listing.project) / "kept" / name
        files.make_private_folders(target if name.endswith("/") and not target.is_file() else target.parent)
        path.parent.mkdir(parents=True, exist_ok=True)
        if not os.path.lexists(path):
            path.symlink_to(target)
        if path.is_symlink():
            stamps[name.rstrip("/")] = results.stamp_of(path.lstat())
    return stamps


def take_back(snapshot: Path, listing: Listing, *, is_in_use: bool) -> None:
    """Keep what an ended job has put in the place of a link, as it does when it saves to another name and renames.

    A kept file is replaced, as the job has meant it to be. A kept folder may hold much else, so it is set aside, and
    not while it `is_in_use` by another job.
    """
    home = store.project(listing.project) / "kept"
    for name in listing.kept:
        with passed_over(OSError, RayrigError):
            path, target = store.folder_in(snapshot) / name, home / name
            if path.is_symlink() or (target.exists() and path.stat().st_mtime_ns < target.stat().st_mtime_ns):
                continue
            if path.exists() and (its := store.listing_of(snapshot)) and name in its.kept:
                if target.is_dir() and any(target.iterdir()):
                    if is_in_use:
                        continue
                    aside = home / results.set_aside(home, name.rstrip("/"))
                    say(f"a job has made {printable(name)} anew, so what was kept there is now {printable(str(aside))}")
                path.replace(target)
                results.note_sent({**results.sent_to(snapshot), **link(store.folder_in(snapshot), its)}, snapshot)
