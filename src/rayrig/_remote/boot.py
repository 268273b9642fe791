"""From any login shell to the remote server. The script comes on stdin, so no setting is in a command line."""

import os
import shlex
import sys

from rayrig._remote.messages import REQUEST_HANDLE, Envelope
from rayrig._remote.notes import Site
from rayrig._transport.stdio import shells

FAR_COMMAND = "far-end"
SETUP_FAILED, NOT_FOUND = 126, 127
# Profiles define `module` and `conda`. They must not eat our input, and Debian's forgets the PATH that it is given.
_LOG_IN = (
    f"""exec 9<&0 </dev/null bash -lc 'IFS= read -rd "" _boot <&{REQUEST_HANDLE}; eval "$_boot"' rayrig "$PATH" """
)
FROM_STDIN = ("sh", "-c", f"exec {REQUEST_HANDLE}<&0; {_LOG_IN}")
# With a terminal for stdin, an earlier session leaves it all in a private file. Both take its name.
INTO_A_FILE = ("sh", "-c", 'umask 077; set -C; cat >"$0"')
FROM_A_FILE = ("sh", "-c", f'exec {REQUEST_HANDLE}<"$0"; rm "$0"; {_LOG_IN}')

_SEARCH = f"""
_go() {{ exec "$@" {FAR_COMMAND} <&9 9<&-; }}
_with() {{ "$1" -c 'from rayrig import __version__' 2>/dev/null && _go "$1" -m rayrig; }}
_on_the_path() {{ type -P rayrig >/dev/null && _go rayrig; _with python3; }}
_search() {{
  set +eu; trap - EXIT
  [[ $_named ]] && _with "${{_named/#\\~/$HOME}}"
  _on_the_path
  [[ $SHELL == */bash ]] || {{ PATH=$(exec -l "$SHELL" -c 'printenv PATH' | tail -n 1):$PATH; _on_the_path; }}
  _with "$_ours"
  [[ -t 2 ]] && echo "rayrig: error: $_not_found" >&2
  exit {NOT_FOUND}
}}
PATH=$PATH:$1
"""


def script(site: Site, envelope: Envelope, *, needs_setup: bool = False) -> bytes:
    """A line of the setup that only suits the nodes may fail here, unless the job is to run on this very host."""
    on_failure = f"trap 'exit {SETUP_FAILED}' EXIT" if needs_setup else "trap _search EXIT"
    variables = {"_named": site.python or "", "_ours": sys.executable, "_not_found": not_found(site.host)}
    lines = [f"{name}={shlex.quote(value)}" for name, value in variables.items()]
    lines += [_SEARCH, on_failure, *shells.setting_up(site.setup), "_search"]
    return os.fsencode("\n".join(lines)) + b"\0" + envelope.encode()


def not_found(host: str) -> str:
    return f"rayrig is not found on {host}; install it there, or lead to it with --setup or --python"
