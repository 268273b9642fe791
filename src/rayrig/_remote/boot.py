"""From any login shell to the remote server. The script comes on stdin, so no setting is in a command line."""

import io
import os
import shlex
import sys
import zipfile
from pathlib import Path

import rayrig
from rayrig._packages import bootstrap, wheel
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

# Only our own release will do: one that is installed there, or else the one that a laptop has brought.
_SEARCH = f"""
_go() {{ exec "$@" {FAR_COMMAND} <&9 9<&-; }}
_is_ours='import rayrig, sys; sys.exit(rayrig.__version__ != sys.argv[1])'
_with() {{ "$@" -c "$_is_ours" "$_version" 2>/dev/null && _go "$@" -m rayrig; }}
_on_the_path() {{ [[ $(rayrig --version 2>/dev/null) == "rayrig $_version" ]] && _go rayrig; _with python3; }}
_place() {{ _brought=${{RAYRIG_HOME:-${{XDG_STATE_HOME:-~/.local/state}}/rayrig}}/releases/$_release; }}
_search() {{
  set +eu; trap - EXIT; _place
  [[ $_named ]] && _with "${{_named/#\\~/$HOME}}"
  _on_the_path
  _with "${{_brought/#\\~/$HOME}}/bin/python" -I
  [[ $SHELL == */bash ]] || {{ PATH=$(exec -l "$SHELL" -c 'printenv PATH' | tail -n 1):$PATH; _on_the_path; }}
  _with "$_ours"
  [[ -t 2 ]] && echo "rayrig: error: $_not_found" >&2
  exit {NOT_FOUND}
}}
_install() {{ set +eu; trap - EXIT; _place; exec python3 -c "$_bootstrap" "$_brought" <&9 9<&-; }}
PATH=$PATH:$1
"""


def script(site: Site, envelope: Envelope, *, needs_setup: bool = False) -> bytes:
    """A line of the setup that only suits the nodes may fail here, unless the job is to run on this very host."""
    return _script(site, "_search", f"exit {SETUP_FAILED}" if needs_setup else "_search") + envelope.encode()


def installer(site: Site) -> bytes:
    """For the same command: a script that installs our release, and then all that it needs from us."""
    parcel = io.BytesIO()
    with zipfile.ZipFile(parcel, "w") as archive:
        archive.writestr(*wheel.packed())
        needed = (line for line in wheel.requirements() if not line.startswith("ray["))  # only the nodes run Ray
        archive.writestr("requirements.txt", "\n".join([*needed, "uv"]))
        for pip in Path(os.__file__).parent.glob("ensurepip/_bundled/pip-*.whl"):
            archive.writestr(pip.name, pip.read_bytes())
    return _script(site, "_install", "_install", _bootstrap=Path(bootstrap.__file__).read_text()) + parcel.getvalue()


def _script(site: Site, function: str, on_failure: str, **variables: str) -> bytes:
    variables |= {"_named": site.python or "", "_ours": sys.executable, "_version": rayrig.__version__}
    variables |= {
        "_release": wheel.release(),
        "_not_found": f"this rayrig is not on {site.host} yet; `rayrig ls` brings it",
    }
    lines = [f"{name}={shlex.quote(value)}" for name, value in variables.items()]
    lines += [_SEARCH, f"trap '{on_failure}' EXIT", *shells.setting_up(site.setup), function]
    return os.fsencode("\n".join(lines)) + b"\0"
