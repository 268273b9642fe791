"""rsync over our connection, with only such options as macOS's rsync 2.6.9 and openrsync have."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from rayrig._base.errors import RayrigError
from rayrig._remote import banner_filter
from rayrig._remote.connection import Connection
from rayrig._remote.messages import NO_ROOM, Place

_OPTIONS = ("--times", "--perms", "--links", "--checksum", "--compress", "--timeout=600", "--from0")
_MARK = "rayrig: rsync follows"
# The far folder is entered, not named: releases of rsync disagree on who quotes a path.
_FAR = f'cd "$0" && echo && echo "{_MARK}" && echo "{_MARK}" >&2 && exec "$@"'
# The shell that rsync starts: ssh, and a filter for what a login shell prints.
_SHELL = """while [ $# -gt 0 ] && [ "$1" != --server ]; do shift; done
{ssh} "$@" | {filter}
"""


def check() -> None:
    if not shutil.which("rsync"):
        raise RayrigError("--via needs rsync, and this machine has none", "Install it.")


def send(connection: Connection, folder: Path, place: Place) -> None:
    """By checksum, since an edit may keep a file's size and its second."""
    shell, listing = connection.scratch / "shell", connection.scratch / "names"
    listing.write_bytes(b"".join(os.fsencode(f"./{name}\0") for name in place.wanted))  # `#name` is a comment
    ssh = connection.command(["sh", "-c", _FAR, place.folder, place.rsync])
    without_banner = [sys.executable, "-I", "-S", banner_filter.__file__, _MARK]
    shell.write_bytes(os.fsencode(_SHELL.format(ssh=shlex.join(ssh), filter=shlex.join(without_banner))))
    argv = ["rsync", *_OPTIONS, f"--files-from={listing}", "-e", f"sh {shell}", "./", "far:./"]
    environ = {name: value for name, value in os.environ.items() if not name.startswith("RSYNC_")}
    nowhere = subprocess.DEVNULL
    with subprocess.Popen(
        argv, cwd=folder, env=environ, stdin=nowhere, stdout=nowhere, stderr=subprocess.PIPE
    ) as rsync:
        try:
            complaints = rsync.communicate()[1]
        finally:
            rsync.terminate()
    if rsync.returncode and not connection.is_open():
        raise connection.lost()
    if rsync.returncode:
        # The first lines have the cause, and the rest only echo it.
        causes = complaints.decode(errors="replace").rpartition(_MARK)[2].strip().splitlines()[:3]
        if re.search(rb"quota exceeded|No space left", complaints):
            raise RayrigError(f"there is no room for the folder on {connection.site.host}", NO_ROOM)
        raise RayrigError(f"rsync with {connection.site.host} has failed", "\n".join(causes))
