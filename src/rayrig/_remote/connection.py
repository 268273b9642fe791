"""One ssh connection, made with the user's own configuration, that all of an invocation's sessions share.

Sessions come one after another, since some sites allow a connection only one at a time.
"""

import contextlib
import functools
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from rayrig._base.errors import RayrigError
from rayrig._base.host import commands
from rayrig._base.log import passed_over
from rayrig._base.model.failure import CLUSTER_FAILED
from rayrig._remote.notes import Site
from rayrig._transport import ssh

_LOGIN_SECONDS = 300  # for someone to find a second factor
_CLOSING_SECONDS = 10
_MASTER = ("-oConnectTimeout=30", "-oServerAliveInterval=15", "-oServerAliveCountMax=8")
# Should the master be gone, ssh would quietly log in again.
_SESSION = ("-oControlMaster=no", "-oProxyCommand=false", "-oClearAllForwardings=yes", "-oLogLevel=ERROR")
_NO_COMMAND_OF_ITS_OWN = ("-oRemoteCommand=none", "-oPermitLocalCommand=no")
_CLEAN_UP = 'read -r _; ssh -F /dev/null -S "$0/ssh" -O exit host; rm -rf "$0"'


class LostError(RayrigError):
    """The connection is lost, which says nothing of the job."""

    def __init__(self, message: str, remedy: str = "") -> None:
        super().__init__(message, remedy, status=CLUSTER_FAILED)


class Connection(NamedTuple):
    """An open ssh connection to a login host, over which commands can be run."""

    site: Site
    socket: str
    scratch: Path  # private, and gone with the connection

    def command(self, argv: Sequence[str], *, terminal: bool = False) -> list[str]:
        options = ["-tt" if terminal else "-T", "-enone", "-S", self.socket, *_SESSION, *_NO_COMMAND_OF_ITS_OWN]
        return ["ssh", *options, "--", self.site.host, ssh.for_any_shell(argv)]

    @contextlib.contextmanager
    def forwarding(self, socket: Path, far: str) -> Iterator[None]:
        """`far` is a socket on the login host, or ADDRESS:PORT."""
        ports = f"{socket}:{far}"
        _control(self.socket, "forward", "-L", ports)
        try:
            yield
        finally:
            with passed_over(RayrigError):  # the user's own master outlives us
                _control(self.socket, "cancel", "-L", ports)

    def is_open(self) -> bool:
        return _is_open(self.socket)

    def lost(self) -> LostError:
        return LostError(f"the connection to {self.site.host} is lost")


@contextlib.contextmanager
def connected(site: Site) -> Iterator[Connection]:
    if not shutil.which("ssh"):
        raise RayrigError(f"cannot reach {site.host}: there is no ssh command here", "Install OpenSSH's client.")
    with _scratch() as scratch:
        socket = _users_socket(site.host)
        if not socket:
            socket = str(scratch / "ssh")
            _log_in(site.host, "-oControlMaster=yes", "-oControlPersist=1h", "-oClearAllForwardings=yes", "-S", socket)
        elif not _is_open(socket):
            _log_in(site.host)
        yield Connection(site, socket, scratch)


@contextlib.contextmanager
def _scratch() -> Iterator[Path]:
    """A process stands by to close our master and remove this, however we end."""
    folder = tempfile.mkdtemp(prefix="rayrig-", dir="/tmp")  # macOS's TMPDIR is too long for a socket
    nowhere = subprocess.DEVNULL
    bystander = subprocess.Popen(
        ["sh", "-c", _CLEAN_UP, folder], stdin=subprocess.PIPE, stdout=nowhere, stderr=nowhere, start_new_session=True
    )
    try:
        yield Path(folder)
    finally:
        with contextlib.suppress(subprocess.TimeoutExpired):
            bystander.communicate(timeout=_CLOSING_SECONDS)


def _users_socket(host: str) -> str | None:
    """Of a master that is open, or that the user's configuration would keep open."""
    lines = commands.run(["ssh", "-G", "-T", "--", host]).splitlines()
    config = {name: value for name, _, value in (line.partition(" ") for line in lines)}
    if config.get("controlpath", "none") == "none":
        return None
    socket = config["controlpath"].replace("%", "%%")
    persists = config.get("controlmaster") != "false" and config.get("controlpersist") != "no"
    return socket if persists or _is_open(socket) else None


def _log_in(host: str, *options: str) -> None:
    """In the foreground, where ssh can ask. A jump host's ssh stays there, and must not die of a later Ctrl-C."""
    argv = ["ssh", "-f", "-N", "-T", *_MASTER, *_NO_COMMAND_OF_ITS_OWN, *options, "--", host]
    deaf = functools.partial(signal.signal, signal.SIGINT, signal.SIG_IGN)
    with subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, preexec_fn=deaf) as master:
        try:
            status = master.wait(_LOGIN_SECONDS)
        except subprocess.TimeoutExpired:
            raise LostError(f"the login to {host} has not finished within {_LOGIN_SECONDS} s") from None
        finally:
            master.terminate()  # unlike a kill, this lets a prompt restore the terminal
    if status:
        raise LostError(f"cannot log in to {host}", f"`ssh {host}` must work from this machine.")


def _is_open(socket: str) -> bool:
    try:
        _control(socket, "check")
    except RayrigError:
        return False
    return True


def _control(socket: str, *order: str) -> None:
    commands.run(["ssh", "-F", "/dev/null", "-S", socket, "-O", *order, "host"])
