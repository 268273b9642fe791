"""The allocation that we are in, else this machine."""

import os
import shlex
from dataclasses import dataclass

from msgspec.structs import replace

from rayrig import _allocation
from rayrig._allocation import azureml, ranks, slurm
from rayrig._errors import USAGE_STATUS, RayrigError
from rayrig._host.network import LOOPBACK, host_name, same_host
from rayrig._host.processes import command_lines_above
from rayrig._launchers import clusters, fanout, slurm_commands
from rayrig._launchers.agent_command import agent_command
from rayrig._launchers.describe import describe
from rayrig._launchers.job import Job, Plan, Started
from rayrig._launchers.linked import LinkedPlan
from rayrig._model.placement import Placement
from rayrig._model.record import ClusterRecord, Route
from rayrig._model.ticket import Helper, Ticket, WorkingFolder
from rayrig._say import say
from rayrig._units import count


@dataclass
class OwnProcess:
    """The plain case: in the foreground, this very process becomes the keeper of the first agent."""

    ticket: Ticket

    def describe(self) -> str:
        return describe(self.ticket, self.ticket.helpers, inspect=True)

    def run(self) -> int:
        from rayrig._agent import keeper
        from rayrig._agent.console import Console

        clusters.claim(self.ticket)
        return keeper.keep(self.ticket, Console())

    def start(self, *, wait: bool = True) -> Started:
        first = Helper(argv=agent_command(self.ticket.settings), hosts=(self.ticket.label or host_name(),))
        return LinkedPlan(self.ticket, first, is_local=True).start()


@dataclass
class RayIsUp:
    """Azure ML's own Ray distribution has started a cluster before us."""

    address: str
    job: Job

    def describe(self) -> str:
        return f"Ray is already up at {self.address}; would run: {shlex.join(self.job.command)}"

    def run(self) -> int:
        self.start()
        if not self.job.command:
            return 0
        try:
            os.execvpe(self.job.command[0], self.job.command, {**os.environ, "RAY_ADDRESS": self.address})
        except OSError as error:
            raise RayrigError(f"cannot run {self.job.command[0]}: {error.strerror}", status=127) from None

    def start(self, *, wait: bool = True) -> Started:
        say(f"Ray is already up at {self.address}, so it is used as it is")
        name = self.job.name("azureml")
        record = ClusterRecord(name=name, state="running", provider="azureml", created_at=0, ray_address=self.address)
        return Started(record=record, environ={})


def plan(job: Job) -> Plan:
    if address := azureml.running_ray(os.environ):
        return RayIsUp(address, job)
    hydra = ranks.hydra_address(command_lines_above()) if "PMI_RANK" in os.environ else {}
    placement = _narrowed(_allocation.detect({**os.environ, **hydra}), job.settings.nodes)
    settings = job.settings
    if placement.size == 1 and (settings.nodes or 1) > 1:
        return _divided(job, placement)
    starts = fanout.starts(placement, settings)
    is_alone = placement.size == 1 and placement.job_id is None
    ticket = _ticket(job, placement, loopback=is_alone, on_head=starts.on_head)
    if placement.rank and not job.joins:
        ticket = replace(ticket, role="worker", command=())
    if settings.wrap or starts.first:
        first = starts.first or Helper(argv=agent_command(settings), hosts=(ticket.label or host_name(),))
        ticket = replace(ticket, label=first.hosts[0], folder=WorkingFolder(path=os.getcwd()))
        return LinkedPlan(ticket, first, starts.others)
    return OwnProcess(replace(ticket, helpers=starts.others))


def _narrowed(placement: Placement, nodes: int | None) -> Placement:
    """With our own host first, and no more hosts than were asked for."""
    if nodes and 1 < placement.size < nodes:
        has = count(placement.size, "node" if placement.rank is None else "rank")
        raise RayrigError(f"--nodes asks for {nodes}, and this {placement.provider} job has {has}", status=USAGE_STATUS)
    if placement.rank is not None or not placement.hosts:
        return placement
    ours = slurm.this_node(os.environ) or host_name()
    hosts = sorted(placement.hosts, key=lambda host: not same_host(host, ours))[:nodes]
    return replace(placement, hosts=tuple(hosts), size=len(hosts))


def _divided(job: Job, placement: Placement) -> Plan:
    """Several nodes on one machine, through the same agents and rendezvous as on many."""
    nodes = job.settings.nodes or 1
    if job.joins:
        raise RayrigError("one machine can be added only as one node", "Leave out --nodes.", status=USAGE_STATUS)
    starts = fanout.starts(placement, job.settings)
    local = starts.first or Helper(
        argv=agent_command(job.settings), hosts=(slurm.this_node(os.environ) or host_name(),)
    )
    placement = replace(placement, rank=None, size=nodes, hosts=local.hosts * nodes, head_hint=None)
    ticket = replace(_ticket(job, placement, loopback=True, on_head=starts.on_head), divide_host=True)
    if job.settings.wrap or starts.first:
        return LinkedPlan(replace(ticket, label=local.hosts[0]), local, (local,) * (nodes - 1))
    return OwnProcess(replace(ticket, helpers=(local,) * (nodes - 1)))


def _ticket(job: Job, placement: Placement, *, loopback: bool, on_head: tuple[str, ...]) -> Ticket:
    if job.joins and job.joins.contact:
        loopback = job.joins.contact.addresses == (LOOPBACK,)
    slurm_job = slurm.job_id(os.environ)
    return job.ticket(
        placement.provider,
        label=slurm.this_node(os.environ) or next((it for it in placement.hosts if same_host(it, host_name())), None),
        placement=placement,
        route=Route(
            launcher=clusters.submitter_of(job.settings.name, placement.job_id) or "here",
            job_id=placement.job_id,
            scheduler="slurm" if slurm_job else None,
            start_agent=on_head,
        ),
        loopback=loopback and not job.settings.interface,
        ask_end_time=slurm_commands.ask_end_time(slurm_job) if slurm_job else (),
        requeue=slurm_commands.requeue(slurm_job) if slurm_job and job.settings.requeue else (),
    )
