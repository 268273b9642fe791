"""The commands that start agents on the hosts of the scheduler's job that we are in."""

import os
import re
import shlex
import shutil
from typing import NamedTuple

from rayrig._base.environ import Changes
from rayrig._base.host.network import host_name
from rayrig._base.hostlist import same_host
from rayrig._base.model.placement import Placement
from rayrig._base.settings import Settings
from rayrig._providers import slurm
from rayrig._providers.allocation import without_ranks
from rayrig._ray.hooks.variables import OF_ONE_HOST
from rayrig._run.agent_spec import Shell
from rayrig._transport import ssh
from rayrig._transport.stdio.reverse_connection import ReverseConnection
from rayrig._transport.stdio.shells import agent_command, our_python

_OF_ONE_TASK = re.compile(r"PBS_(NODENUM|TASKNUM|MOMPORT)|NCPUS|SGE_(JOB_SPOOL_DIR|BINDING|HGR_.*)|QRSH_.*|QUEUE")


class Shells(NamedTuple):
    """The commands that reach each host of a job."""

    first: Shell | None = None  # if we are not on the first host ourselves
    others: tuple[Shell, ...] = ()
    on_head: tuple[str, ...] = ()  # how a later command gets there


def of_allocation(placement: Placement, settings: Settings) -> Shells:
    """Where a scheduler runs our script once, we start the agents on the job's other hosts."""
    agent = agent_command(settings)
    if placement.scheduler == "slurm" and not placement.rank:
        head, others = slurm.steps(placement, agent, os.environ)
        is_there = placement.rank == 0 or slurm.this_node(os.environ)
        return Shells(None if is_there else head, tuple(others), head.argv)
    if placement.rank is not None or not placement.hosts:
        return Shells(on_head=agent if settings.wrap or settings.requirements else ())
    first, others = placement.hosts[0], [_within_job(placement, host, settings) for host in placement.hosts[1:]]
    there = None if same_host(first, host_name()) else _within_job(placement, first, settings)
    return Shells(there, tuple(others), _to_the_head(first, agent, is_this_host=there is None))


def _within_job(placement: Placement, host: str, settings: Settings) -> Shell:
    agent, start, stale = agent_command(settings), placement.remote_starts.get(host), without_ranks(os.environ)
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
