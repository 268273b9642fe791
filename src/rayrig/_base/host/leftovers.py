"""Finding the temp folders of runs that were killed before they could remove them.

Each process that would remove a folder leaves an empty file there, whose name says who it is. A folder is abandoned
only if this host can tell that all of them have gone, so that of a run on another host or in another container stays.
"""

import os
from collections.abc import Iterator
from pathlib import Path

from rayrig._base.host import lineage
from rayrig._base.log import passed_over
from rayrig._base.model.process import Process

_PREFIX = "owner "


def own(scratch: Path) -> None:
    with passed_over(OSError):
        (scratch / _our_name()).touch()


def abandoned_in(*places: Path) -> Iterator[Path]:
    """Each is ours once it is given, so that of several who sweep at once, one gets it."""
    for folder in (it for parent in dict.fromkeys(places) for it in parent.glob("rig*")):
        with passed_over(OSError, ValueError):
            if {folder.lstat().st_uid, folder.stat().st_uid} != {os.getuid()}:
                continue
            owners = sorted(folder.glob(f"{_PREFIX}*"))
            if owners and all(lineage.is_alive(_named_by(it)) is False for it in owners):
                owners[0].rename(folder / _our_name())
                yield folder


def _our_name() -> str:
    we = lineage.ourselves()
    return f"{_PREFIX}{we.host} {we.boot} {we.namespace} {we.pid} {we.started}" if we else _PREFIX


def _named_by(owner: Path) -> Process:
    host, boot, namespace, pid, started = owner.name.removeprefix(_PREFIX).split()
    return Process(host, boot, int(namespace), int(pid), int(started))
