"""On a host that ssh reaches: building a job's copy of a large folder from the last job's, so that only edits travel.

A copy that its job has left unchanged is parked under /tmp, one for each folder. The next job takes it by a rename,
which only one can win. The host then names its files by their marks, and the sender leaves those out.
"""

import hashlib
import json
import os
import shutil
import time
from collections.abc import Mapping
from pathlib import Path

from rayrig._base.host import files
from rayrig._base.log import passed_over
from rayrig._base.units import MIB
from rayrig._transport.folder import results
from rayrig._transport.folder.listing import entry_of

WORK, MARKS = "work", "marks.1.json"  # in a copy
_MANY_FILES, _MANY_BYTES = 1000, 20 * MIB  # a smaller folder is sent quickly, and leaves nothing behind


def marks_of(found: Mapping[str, os.stat_result]) -> dict[str, str]:
    """For each name, text that differs once that has changed on the sender. None for a small folder."""
    if len(found) < _MANY_FILES and sum(it.st_size for it in found.values()) < _MANY_BYTES:
        return {}
    return {name: hashlib.sha256(ascii([name, *entry_of(it)]).encode()).hexdigest()[:16] for name, it in found.items()}


def park(copy: Path, source: str) -> None:
    """Or else remove it."""
    with passed_over(OSError, ValueError):
        if marks_in(copy):
            copy.rename(_parked(source))
    shutil.rmtree(copy, ignore_errors=True)


def take(source: str, copy: Path) -> dict[str, str]:
    """Move the parked copy into that empty folder. Returns the marks of its files that are as they came."""
    with passed_over(OSError, ValueError):
        if files.is_ours(_parked(source)):
            _parked(source).rename(copy)
            arrived_at, marks = (copy / results.SENT).stat().st_ctime_ns, marks_in(copy)
            (copy / results.SENT).unlink()
            intact = (name for name, it in results.entries(copy / WORK) if it.st_ctime_ns <= arrived_at)
            return {name: marks[name] for name in intact if name in marks and not (copy / WORK / name).is_dir()}
    return {}


def make_way(copy: Path, had: Mapping[str, str]) -> None:
    """Remove all that the new marks do not vouch for."""
    marks = marks_in(copy)
    for name, status in reversed(list(results.entries(copy / WORK))):
        if (path := copy / WORK / name).is_dir() and not path.is_symlink():
            if name not in marks or not any(path.iterdir()):
                shutil.rmtree(path)
        elif name not in had or had[name] != marks.get(name):
            shutil.rmtree(path.with_name("__pycache__"), ignore_errors=True)  # Python misses an edit within a second
            path.unlink()
        else:  # or a cleaner of /tmp may take it for old
            os.utime(path, ns=(time.time_ns(), status.st_mtime_ns), follow_symlinks=False)


def marks_in(copy: Path) -> dict[str, str]:
    return dict(json.loads((copy / MARKS).read_bytes()))


def _parked(source: str) -> Path:
    return Path(f"/tmp/rayrig-code-{os.getuid()}-{hashlib.sha256(os.fsencode(source)).hexdigest()[:12]}")
