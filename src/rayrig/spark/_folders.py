"""A session's private folders on a node: one for its secret, and one in each place that is named for scratch files.

RayDP gives the Java processes that Ray starts nothing but a command line, the same on every node. So the secret is in a
file of Hadoop's credentials, where Spark looks for it first, and the command line names that file. It is under /tmp
because Ray's own folder has another path on each node.
"""

import os
import secrets
import shutil
import socket
import stat
from collections.abc import Sequence
from pathlib import Path

from rayrig._base.errors import RayrigError
from rayrig._base.host import files

_ALIAS = b"sparkCookie"  # Spark's name for its secret among Hadoop's credentials


def new_home() -> Path:
    """A path for the folder of a session's secret."""
    return Path("/tmp", f"rayrig-spark-{secrets.token_hex(8)}")


def credentials_in(home: Path) -> Path:
    return home / "credentials"


class Folders:
    """Makes the folders on the node where it is created. Several on one node share them."""

    def __init__(self, home: Path, secret: str, scratch: Sequence[Path] = ()) -> None:
        self._home, self._secret, self._scratch = home, secret, scratch
        self._problem: RayrigError | None = None
        # Ray restarts an actor by calling this alone, so the work is done here, and `check` reports on it.
        try:
            self._make()
        except RayrigError as error:
            self._problem = error
        except OSError as error:
            self._problem = RayrigError(f"cannot make Spark's private folder on {socket.gethostname()}: {error}")

    def check(self) -> tuple[str, str] | None:
        """The message and the remedy, if Spark's files cannot be kept private on this node."""
        return (self._problem.message, self._problem.remedy) if self._problem else None

    def remove(self) -> None:
        for folder in filter(_is_private_folder, (self._home, *self._scratch)):
            shutil.rmtree(folder, ignore_errors=True)

    def _make(self) -> None:
        for place in filter(None, os.environ.get("SPARK_LOCAL_DIRS", "").split(",")):  # it overrules every setting
            if _others_can_enter(Path(place).resolve()):
                raise RayrigError(
                    f"other users of {socket.gethostname()} could read Spark's scratch files in {place}",
                    "Make it private with chmod 700, or unset SPARK_LOCAL_DIRS and name it in spark.local.dir.",
                )
        for folder in (self._home, *self._scratch):
            folder.mkdir(0o700, parents=True, exist_ok=True)
            if not _is_private_folder(folder):
                raise RayrigError(f"{folder} on {socket.gethostname()} is not a private folder of yours")
        files.write_private(credentials_in(self._home), _as_credentials(self._secret.encode()))


def _is_private_folder(path: Path) -> bool:
    try:
        found = path.lstat()
    except OSError:
        return False
    return stat.S_ISDIR(found.st_mode) and found.st_uid == os.geteuid() and not found.st_mode & 0o077


def _others_can_enter(path: Path) -> bool:
    return not any(map(_is_private_folder, (path, *path.parents)))


def _as_credentials(secret: bytes) -> bytes:
    """Hadoop's token storage format: its mark, version 0, no tokens, and one named key."""
    return b"HDTS\0\0\1" + _with_length(_ALIAS) + _with_length(secret)


def _with_length(data: bytes) -> bytes:
    """The bytes after their length. Hadoop writes one above 127 as a byte that says "four more follow", and those."""
    return (bytes([len(data)]) if len(data) < 128 else b"\x8c" + len(data).to_bytes(4, "big")) + data
