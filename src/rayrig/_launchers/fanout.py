"""Where a scheduler runs our script once: the commands that start agents on the job's other hosts."""

import os
import re
import shlex
import shutil
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from rayrig._allocation import slurm
from rayrig._host import ssh
from rayrig._host.network import host_name, same_host
from rayrig._launchers import slurm_commands
from rayrig._launchers.agent_command import agent_command
from rayrig._model.gpu import MASK_VARIABLES, ROCR
from rayrig._model.placement import Placement
from rayrig._model.ticket import Changes, Helper
from rayrig._settings import Settings

# The job's own task layout would otherwise apply to our step of one agent per node.
_STEP_LAYOUT = re.compile(
    r"(SLURM|SRUN)_(NTASKS.*|NPROCS|CPUS_PER_(TASK|GPU)|TRES_(PER_TASK|BIND)|GPUS|GPUS_(PER_.*|ON_NODE)|JOB_GPUS"
    r"|GRES|(CPU|GPU|MEM)_BIND.*|DISTRIBUTION|LABELIO|STD(IN|OUT|ERR)MODE|EXACT|EXCLUSIVE|HINT|STEP_?ID|STEP_.*|PTY_.*)"
)
_OF_ONE_HOST = re.compile(r"HOSTNAME|HOST|TMPDIR|DISPLAY|SHLVL|_|SSH_.*|XDG_(RUNTIME|SESSION)_.*|.*_VISIBLE_DEVICES")
_SRUN = (
    "srun",
    "--job-name=rayrig",
    "--overlap",
    "--whole",
    "--ntasks-per-node=1",
    "--cpu-bind=none",
    "--mpi=none",
    "--export=ALL",
    "--kill-on-bad-exit=0",  # whether a lost node ends the job is the head's decision
    "--no-kill",
    "--wait=0",
    "--quiet",
)


class Starts(NamedTuple):
    first: Helper | None = None  # if we are not on the first host ourselves
    others: tuple[Helper, ...] = ()
    on_head: tuple[str, ...] = ()  # how a later command gets there


def starts(placement: Placement, settings: Settings) -> Starts:
    agent = agent_command(settings)
    if slurm.in_job(os.environ):
        return _in_slurm(placement, agent)
    if placement.rank is not None or not placement.hosts:
        return Starts(on_head=agent if settings.wrap else ())
    helpers = [_remote_shell(placement.provider, host, agent) for host in placement.hosts]
    first = None if same_host(placement.hosts[0], host_name()) else helpers[0]
    return Starts(first, tuple(helpers[1:]), helpers[0].argv)


def step_environ() -> Changes:
    """What to take from the environment before srun. Slurm sets each node's own masks anew."""
    slurms = {os.environ.get(ROCR), os.environ.get("SLURM_JOB_GPUS")} - {None}
    masks = [name for name in (*MASK_VARIABLES.values(), "GPU_DEVICE_ORDINAL") if os.environ.get(name) in slurms]
    return dict.fromkeys([*filter(_STEP_LAYOUT.fullmatch, os.environ), *masks])


def _in_slurm(placement: Placement, agent: tuple[str, ...]) -> Starts:
    if placement.rank:
        return Starts()
    components = slurm.host_groups(os.environ)
    component_of = {host: number for number, hosts in enumerate(components) for host in hosts}
    # A step inherits the job's request, such as a GPU for each task, and not what each node was given.
    gpus = slurm_commands.gpus_by_host(placement.job_id or "")
    ours = slurm.this_node(os.environ)
    head = ours or components[0][0]

    def step(hosts: Sequence[str]) -> Helper:
        options = [f"--het-group={component_of[hosts[0]]}"] if components[1:] else [f"--jobid={placement.job_id}"]
        options += [f"--nodes={len(hosts)}", f"--ntasks={len(hosts)}", f"--nodelist={','.join(hosts)}"]
        if any(gpus.values()):
            options.append(f"--gres=gpu:{gpus[hosts[0]]}" if gpus.get(hosts[0]) else "--gres=none")
        if hosts[0] == head:
            options.append("--unbuffered")
        return Helper(argv=(*_SRUN, *options, *agent), hosts=tuple(hosts), environ=step_environ())

    if placement.rank == 0:
        return Starts(on_head=step([head]).argv)
    alike = defaultdict(list)
    for host in placement.hosts:
        if host != head:
            alike[component_of[host], gpus.get(host)].append(host)
    return Starts(None if ours else step([head]), tuple(map(step, alike.values())), step([head]).argv)


def _remote_shell(provider: str, host: str, agent: tuple[str, ...]) -> Helper:
    if provider == "lsf" and shutil.which("blaunch"):
        return Helper(argv=("blaunch", host, shlex.join(agent)), hosts=(host,))
    carried: Changes = {name: value for name, value in os.environ.items() if not _OF_ONE_HOST.fullmatch(name)}
    line = f"cd {shlex.quote(os.getcwd())}; exec {shlex.join(agent)}"
    return Helper(argv=(*ssh.command(host), line), hosts=(host,), carried=carried)
