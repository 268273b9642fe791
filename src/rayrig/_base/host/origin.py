"""Noticing that a node has a folder of its own where the user's should be, with other code in it.

A scheduler starts a job in the path that it came from. If that is on one host's disk, as /tmp is, another host may
have last week's copy there. So whoever launches from such a folder describes its code, and each node compares.
"""

import contextlib
import hashlib
import heapq
import itertools
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

import psutil

from rayrig._base.errors import RayrigError
from rayrig._base.host import files
from rayrig._base.host.network import machine_id
from rayrig._base.text import printable
from rayrig._base.units import MIB

VARIABLE = "_RAYRIG_ORIGIN"
_ON_ONE_HOST = ("btrfs", "ext2", "ext3", "ext4", "overlay", "tmpfs", "xfs", "zfs")
_CODE = (".py", ".sh", ".yaml", ".yml")
_MOST_CODE = 400  # files, those nearest the top; the description travels in a variable
_MOST_FOLDERS, _MOST_ENTRIES = 200, 2000  # the latter in each, so that a data set cannot hide the code beside it


def described() -> dict[str, str]:
    """The variable that describes the working folder, unless that is on a network's file system."""
    if not is_on_one_host(folder := Path.cwd()):
        return {}
    digests = {str(it.relative_to(folder)): _digest(it) for it in itertools.islice(_code_in(folder), _MOST_CODE)}
    return {VARIABLE: json.dumps([str(folder), _identity(folder), digests])}


def check(environ: Mapping[str, str]) -> None:
    """Raises if this host has other code there. A copy that is equal will do, and so will none."""
    if not environ.get(VARIABLE):
        return
    path, identity, digests = json.loads(environ[VARIABLE])
    if not os.path.isdir(folder := Path(path)) or _identity(folder) == identity or not is_on_one_host(folder):
        return
    for name, digest in digests.items():
        if os.path.isfile(folder / name) and _digest(folder / name) != digest:
            raise RayrigError(
                f"{printable(path)} is this host's own folder, and its {printable(name)} differs from yours",
                "Start from a folder that the nodes share, or copy yours to each of them.",
            )


def is_on_one_host(folder: Path) -> bool:
    above = (it for it in reversed(psutil.disk_partitions(all=True)) if folder.is_relative_to(it.mountpoint))
    return getattr(max(above, key=lambda it: len(it.mountpoint), default=None), "fstype", "") in _ON_ONE_HOST


def _identity(folder: Path) -> str:
    entry = folder.stat()
    return f"{machine_id().partition('/')[2]} {entry.st_dev} {entry.st_ino}"


def _digest(path: Path) -> str:
    return hashlib.sha256(files.tail(path, MIB)).hexdigest()[:12]


def _code_in(folder: Path) -> Iterator[Path]:
    """Breadth first. Among folders of one depth those of smaller parents come first, as packages before data."""
    waiting = [(0, 0, str(folder))]
    for _ in range(_MOST_FOLDERS):
        if not waiting:
            return
        depth, _, parent = heapq.heappop(waiting)
        with contextlib.suppress(OSError), os.scandir(parent) as listing:
            entries = {it.name: it for it in itertools.islice(listing, _MOST_ENTRIES)}
            is_a_venv = depth > 0 and "pyvenv.cfg" in entries
            for entry in (it for name, it in entries.items() if name[0] != "." and not is_a_venv):
                if entry.is_dir(follow_symlinks=False):
                    heapq.heappush(waiting, (depth + 1, len(entries), entry.path))
                elif entry.name.endswith(_CODE):
                    yield Path(entry)
