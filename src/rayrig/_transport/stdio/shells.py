"""The commands that start an agent: here, in a container, or on other hosts."""

import importlib.util
import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from rayrig._base.errors import USAGE_STATUS, RayrigError
from rayrig._base.host import entered
from rayrig._base.host.network import host_name
from rayrig._base.settings import Settings
from rayrig._ray.interpreter import CHOSEN_BY_SETUP
from rayrig._run.agent_spec import AgentSpec, Shell
from rayrig._transport import ssh

CHANGED_BY_SETUP = "_RAYRIG_SET_UP"
_OUTSIDE = "_RAYRIG_OUTSIDE"
_NOTE_THE_OUTSIDE = ("sh", "-c", f'export {_OUTSIDE}="$(readlink /proc/self/ns/net)"; exec "$@"', "rayrig")
# Its arguments are Pythons to try. One without rayrig may borrow ours from the folders in $0, if it can see them.
_FIND_PYTHON = (
    'has="import rayrig._agent, msgspec, psutil"; '
    'borrow="import sys; sys.path += sys.argv.pop().split(chr(58))"; '
    'run="import runpy; runpy.run_module(\\"rayrig._agent\\", run_name=\\"__main__\\")"; '
    'for python; do for flag in "" -E; do "$python" $flag -c "$has" 2>/dev/null </dev/null && '
    'exec "$python" $flag -m rayrig._agent; done; done; '
    'for python; do "$python" -c "$borrow; $has" "$0" 2>/dev/null </dev/null && '
    'exec "$python" -c "$borrow; $run" "$0"; done; '
    'echo "rayrig is not installed in any of: $*. Install it there, or name a Python with --python." >&2; exit 127'
)
# A profile must not eat our input.
_AFTER_THE_PREAMBLE = (
    """exec 9<&0 </dev/null bash -lc 'IFS= read -rd "" _lines <&9; eval "$_lines"; exec "$@" <&9 9<&-' "$0" "$@" """
)
_BEFORE_SETUP = (
    "declare -A _before; for _name in $(compgen -e); do _before[$_name]=${!_name}; done; _python=$(type -P python3)"
)
_AFTER_SETUP = (
    'for _name in $(compgen -e) "${!_before[@]}"; do\n'
    '  [[ ${!_name-=} == "${_before[$_name]-=}" ]] || _set_up+=" $_name"\n'
    f"done; export {CHANGED_BY_SETUP}=${{_set_up-}}\n"
    f'[[ $(type -P python3) == "$_python" ]] || export {CHOSEN_BY_SETUP}=$(type -P python3)'
)


def local(settings: Settings, label: str | None = None) -> Shell:
    return Shell(argv=agent_command(settings), hosts=(label or host_name(),))


def login(host: str, settings: Settings) -> Shell:
    """To a host that may have neither our files nor our Python."""
    command = agent_command(settings, elsewhere=True)
    preamble = "\n".join(setting_up(settings.setup, " </dev/null")) if settings.setup else None
    if preamble:  # in a login shell, since `module` and `conda` are defined in its profile
        command = ("sh", "-c", _AFTER_THE_PREAMBLE, "rayrig", *command)
    argv = (*ssh.command(host), ssh.for_any_shell(command))
    return Shell(argv=argv, hosts=(host.rpartition("@")[2],), preamble=preamble, is_ssh=True)


def to_another_host(shell: Shell, host: str, logins: Sequence[str]) -> Shell:
    """The same command for that host, under the user that `logins` names for it, and otherwise under the same one."""
    *options, destination, line = shell.argv
    user, at, _ = destination.rpartition("@")
    login = next((it for it in logins if it.rpartition("@")[2] == host), user + at + host)
    return replace(shell, argv=(*options, login, line), hosts=(host,))


def setting_up(lines: Sequence[str], redirection: str = "") -> list[str]:
    """For bash: the user's lines, and a note of the variables and the Python that they have chosen."""
    return [_BEFORE_SETUP, *(f"{{ {line}\n}}{redirection} || exit" for line in lines), _AFTER_SETUP] if lines else []


def our_python(*, after_setup: bool = False) -> tuple[str, ...]:
    """A module's PYTHONPATH and PYTHONHOME are for its own Python."""
    on_the_path = {os.path.abspath(it) for it in os.environ.get("PYTHONPATH", "").split(os.pathsep) if it}
    can_ignore = sys.flags.ignore_environment or (after_setup and on_the_path.isdisjoint(_our_folders()))
    return (sys.executable, "-E") if can_ignore else (sys.executable,)


def agent_command(settings: Settings, *, elsewhere: bool = False) -> tuple[str, ...]:
    """Whichever Python runs an agent, `_ray/interpreter.py` chooses that of its Ray."""
    if settings.requirements:
        wrap = (*_NOTE_THE_OUTSIDE, *shlex.split(settings.wrap)) if settings.wrap else ()
        return (*entered.prefix(settings.requirements), *wrap, entered.PYTHON, "-m", "rayrig._agent")
    if not settings.wrap and not elsewhere:
        return (*our_python(), "-m", "rayrig._agent")
    pythons = ["python3", sys.executable] if settings.wrap else [sys.executable, "python3"]
    finder = ("sh", "-c", _FIND_PYTHON, ":".join(_our_folders()), *filter(None, [settings.python]), *pythons)
    return (*(() if elsewhere else _NOTE_THE_OUTSIDE), *shlex.split(settings.wrap or ""), *finder)


def check_the_wrap(spec: AgentSpec) -> None:
    """From inside: the prefix of --wrap has to pass on the environment and the host's network."""
    outside, is_a_node = os.environ.pop(_OUTSIDE, None), spec.role in ("head", "worker")
    if not (spec.settings.wrap and is_a_node) or spec.settings.on == "ssh":
        return
    if outside is None:
        remedy = "Without it, the job's GPU masks are lost. Leave out --cleanenv, --containall or `env -i`."
        raise RayrigError("the prefix of --wrap does not pass on the environment", remedy, status=USAGE_STATUS)
    has_peers = spec.joins or spec.placement.size > 1
    if outside and has_peers and outside != os.readlink("/proc/self/ns/net"):
        remedy = "The nodes could not reach each other. Leave out --net, or give Docker --network host."
        raise RayrigError("the prefix of --wrap does not pass on the host's network", remedy, status=USAGE_STATUS)


def _our_folders() -> list[str]:
    packages = (importlib.util.find_spec(name) for name in ("rayrig", "msgspec", "psutil"))
    return list(dict.fromkeys(str(Path(it.origin).parents[1]) for it in packages if it and it.origin))
