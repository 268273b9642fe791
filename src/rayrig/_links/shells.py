"""The commands that start an agent: here, in a container, or on other hosts."""

import importlib.util
import os
import re
import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from rayrig._adapter.hooks.variables import OF_ONE_HOST
from rayrig._adapter.interpreter import CHOSEN_BY_SETUP
from rayrig._allocation import slurm, without_ranks
from rayrig._host import ssh
from rayrig._host.network import host_name, same_host
from rayrig._links.reverse_connection import ReverseConnection
from rayrig._model.agent_spec import Changes, Shell
from rayrig._model.placement import Placement
from rayrig._settings import Settings

CHANGED_BY_SETUP = "_RAYRIG_SET_UP"
_OF_ONE_TASK = re.compile(r"PBS_(NODENUM|TASKNUM|MOMPORT)|NCPUS|SGE_(JOB_SPOOL_DIR|BINDING|HGR_.*)|QRSH_.*|QUEUE")
# Its arguments are Pythons to try. One without rayrig may borrow ours from the folders in $0, if it can see them.
_FIND_PYTHON = (
    'has="import rayrig._errors, msgspec, psutil"; borrow="import sys; sys.path += sys.argv.pop().split(chr(58))"; '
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


class Shells(NamedTuple):
    first: Shell | None = None  # if we are not on the first host ourselves
    others: tuple[Shell, ...] = ()
    on_head: tuple[str, ...] = ()  # how a later command gets there


def local(settings: Settings, label: str | None = None) -> Shell:
    return Shell(argv=_agent(settings), hosts=(label or host_name(),))


def login(host: str, settings: Settings) -> Shell:
    """To a host that may have neither our files nor our Python."""
    command = _agent(settings, elsewhere=True)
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


def of_allocation(placement: Placement, settings: Settings) -> Shells:
    """Where a scheduler runs our script once, we start the agents on the job's other hosts."""
    agent = _agent(settings)
    if placement.scheduler == "slurm" and not placement.rank:
        head, others = slurm.steps(placement, agent, os.environ)
        is_there = placement.rank == 0 or slurm.this_node(os.environ)
        return Shells(None if is_there else head, tuple(others), head.argv)
    if placement.rank is not None or not placement.hosts:
        return Shells(on_head=agent if settings.wrap else ())
    first, others = placement.hosts[0], [_within_job(placement, host, settings) for host in placement.hosts[1:]]
    there = None if same_host(first, host_name()) else _within_job(placement, first, settings)
    return Shells(there, tuple(others), _to_the_head(first, agent, is_this_host=there is None))


def setting_up(lines: Sequence[str], redirection: str = "") -> list[str]:
    """For bash: the user's lines, and a note of the variables and the Python that they have chosen."""
    return [_BEFORE_SETUP, *(f"{{ {line}\n}}{redirection} || exit" for line in lines), _AFTER_SETUP] if lines else []


def our_python(*, after_setup: bool = False) -> tuple[str, ...]:
    """A module's PYTHONPATH and PYTHONHOME are for its own Python."""
    on_the_path = {os.path.abspath(it) for it in os.environ.get("PYTHONPATH", "").split(os.pathsep) if it}
    can_ignore = sys.flags.ignore_environment or (after_setup and on_the_path.isdisjoint(_our_folders()))
    return (sys.executable, "-E") if can_ignore else (sys.executable,)


def _agent(settings: Settings, *, elsewhere: bool = False) -> tuple[str, ...]:
    """Whichever Python runs an agent, `_adapter/interpreter.py` chooses that of its Ray."""
    if not settings.wrap and not elsewhere:
        return (*our_python(), "-m", "rayrig._agent")
    pythons = ["python3", sys.executable] if settings.wrap else [sys.executable, "python3"]
    finder = ("sh", "-c", _FIND_PYTHON, ":".join(_our_folders()), *filter(None, [settings.python]), *pythons)
    return (*shlex.split(settings.wrap or ""), *finder)


def _our_folders() -> list[str]:
    packages = (importlib.util.find_spec(name) for name in ("rayrig", "msgspec", "psutil"))
    return list(dict.fromkeys(str(Path(it.origin).parents[1]) for it in packages if it and it.origin))


def _within_job(placement: Placement, host: str, settings: Settings) -> Shell:
    agent, start, stale = _agent(settings), placement.remote_starts.get(host), without_ranks(os.environ)
    if start and start.keeps_environ:
        return Shell(argv=(*start.argv, *([shlex.join(agent)] if start.takes == "line" else agent)), hosts=(host,))
    carried: Changes = {
        name: value
        for name, value in os.environ.items()
        if not (OF_ONE_HOST.fullmatch(name) or _OF_ONE_TASK.fullmatch(name) or name in stale)
    }
    if not start:
        return Shell(argv=(*ssh.command(host), _in_our_folder(agent)), hosts=(host,), carried=carried, is_ssh=True)
    if start.takes == "line":
        return Shell(argv=(*start.argv, _in_our_folder(agent)), hosts=(host,), carried=carried)
    reverse_connection = ReverseConnection(
        start=start.argv,
        agent=agent,
        otherwise=(*ssh.command(host), _in_our_folder(agent)) if shutil.which("ssh") else (),
        our_name=next((it for it in placement.hosts if same_host(it, host_name())), host_name()),
        ports=settings.ports,
        seconds=settings.start_timeout / 2,
    )
    return Shell(argv=reverse_connection.argv(our_python()), hosts=(host,), carried=carried)


def _to_the_head(host: str, agent: tuple[str, ...], *, is_this_host: bool) -> tuple[str, ...]:
    """A scheduler's remote start works only from inside the job, and a site may allow no ssh between its nodes."""
    over_ssh = (*ssh.command(host), _in_our_folder(agent)) if shutil.which("ssh") else ("ssh", host)
    if not is_this_host:
        return over_ssh
    return ("sh", "-c", f'[ "$(uname -n)" != "$0" ] || exec {shlex.join(agent)}; exec "$@"', host_name(), *over_ssh)


def _in_our_folder(agent: tuple[str, ...]) -> str:
    """A line for a login shell. Our Python may need our libraries to start."""
    libraries = [f"LD_LIBRARY_PATH={path}" for path in [os.environ.get("LD_LIBRARY_PATH")] if path]
    return ssh.for_any_shell(("env", *libraries, "sh", "-c", 'cd "$0"; exec "$@"', os.getcwd(), *agent))
