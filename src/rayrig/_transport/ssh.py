"""The system's ssh, with the user's own configuration."""

import re
import shlex
import shutil
from collections.abc import Sequence

from rayrig._base.errors import RayrigError

# Nobody is there to type a password for each host, and a stall must last five minutes to end a job.
_OPTIONS = ("BatchMode=yes", "ConnectTimeout=30", "ServerAliveInterval=30", "ServerAliveCountMax=10")
_OWN_CONNECTION = "-oControlMaster=no"  # it uses a master of the user's, and leaves none behind


def command(host: str, *options: str) -> list[str]:
    if not shutil.which("ssh"):
        raise RayrigError(f"cannot reach {host}: there is no ssh command here", "Install OpenSSH's client.")
    return ["ssh", "-T", *(f"-o{option}" for option in _OPTIONS), _OWN_CONNECTION, *options, "--", host]


def for_any_shell(argv: Sequence[str]) -> str:
    """A line for a login shell. Within quotes, csh still minds `!` and line ends, and fish backslashes."""
    line = f"exec {shlex.join(argv)}"
    if not re.search(r"[!\n\\]", line):
        return line
    escaped = re.sub(r"[!\n\\']", lambda found: f"\\0{ord(found[0]):03o}", line)
    return f"""exec sh -c 'eval "$(printf %b "$0")"' '{escaped}'"""


def was_dropped(status: int | None, said: str) -> bool:
    """Before any greeting, as by an sshd over its MaxStartups. A jump host's own errors end in the same words."""
    is_final = re.search(r"open failed|denied|resolve|refused|timed out|[Hh]ost key|[Nn]o route|unreachable", said)
    return (
        status == 255
        and not is_final
        and bool(re.search(r"exchange_identification|Connection (closed|reset) by", said))
    )
