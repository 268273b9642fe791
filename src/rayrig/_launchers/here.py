"""The allocation that we are in, else this machine."""

import dataclasses
import os
import shlex
import sys

from msgspec.structs import replace

from rayrig._base.errors import USAGE_STATUS, RayrigError
from rayrig._base.host import entered, origin
from rayrig._base.host.network import LOOPBACK, host_name
from rayrig._base.host.processes import command_lines_above
from rayrig._base.hostlist import same_host
from rayrig._base.model.placement import Placement
from rayrig._base.say import say, warn
from rayrig._base.settings import Settings
from rayrig._base.text import storable
from rayrig._base.units import count
from rayrig._launchers import containers, job_shells
from rayrig._launchers.direct import Direct
from rayrig._launchers.plan import Plan, Started
from rayrig._monitor import rerun
from rayrig._providers import allocation, azureml, ranks, slurm
from rayrig._providers.slurm import variables as slurm_variables
from rayrig._run import records
from rayrig._run.agent_spec import AgentSpec, WorkingFolder
from rayrig._run.launch import Launch
from rayrig._run.record import ClusterRecord, Route
from rayrig._transport.stdio import shells
from rayrig._transport.tcp import meeting


@dataclasses.dataclass
class RayIsUp:
    """Azure ML's own Ray distribution has started a cluster before us, so there is nothing to launch."""

    address: str
    launch: Launch

    def describe(self) -> str:
        return f"Ray is already up at {self.address}; would run: {shlex.join(self.launch.command)}"

    def run(self) -> int:
        self.start()
        if not (command := self.launch.command):
            return 0
        try:
            os.execvpe(command[0], command, {**os.environ, **self.launch.settings.env, "RAY_ADDRESS": self.address})
        except OSError as error:
            raise RayrigError(f"cannot run {command[0]}: {error.strerror}", status=127) from None

    def start(self, *, wait: bool = True) -> Started:
        say(f"Ray is already up at {self.address}, so it is used as it is")
        settings = self.launch.settings
        for flag in (name for name in ("restarts", "spares", "stall") if getattr(settings, name)):
            warn(f"--{flag} has no effect on a Ray that rayrig has not started")
        return Started(
            record=records.new(self.launch, "azureml", state="running", ray_address=self.address), environ={}
        )


def plan(launch: Launch, cluster: ClusterRecord | None) -> Plan:
    if address := azureml.running_ray(os.environ):
        return RayIsUp(address, launch)
    settings, is_submitted = launch.settings, launch.settings.on != "here"
    containers.check_that_we_see_the_job(os.environ, launch.command)
    slurm_variables.correct()
    hydra = ranks.hydra_address(command_lines_above()) if "PMI_RANK" in os.environ else {}
    found = allocation.detect({**os.environ, **hydra})
    placement = _narrowed(found, settings)
    notices = (*placement.notices, *_about_idle_nodes(found, placement), *slurm.about_steps(placement, os.environ))
    placement = replace(placement, notices=notices)
    if settings.max_nodes and (is_submitted or placement.scheduler == "slurm"):
        python = (sys.executable, *["-E"] * sys.flags.ignore_environment)
        placement = replace(placement, node_provider=(*python, "-m", "rayrig._launchers.node_provider"))
    first, others, on_head = job_shells.of_allocation(placement, settings)
    label = _slurms_name(placement) or next((it for it in placement.hosts if same_host(it, host_name())), None)
    own = first or shells.local(settings, label)
    is_private = placement.size == 1 and placement.job_id is None
    if placement.size == 1 and (nodes := _held(settings) or 1) > 1:  # the same agents and rendezvous as on many hosts
        if cluster:
            raise RayrigError("one machine can be added only as one node", "Leave out --nodes.", status=USAGE_STATUS)
        placement = replace(placement, rank=None, size=nodes, hosts=own.hosts * nodes, head_hint=None, divided=True)
        others, is_private = (own,) * (nodes - 1), True
    if cluster and cluster.contact:
        is_private = cluster.contact.addresses == (LOOPBACK,)
    placement = replace(placement, loopback=is_private and not settings.interface)
    spec = AgentSpec.of(launch, label=label, placement=placement, contact=cluster and cluster.contact)
    spec = replace(spec, has_head_step=any(shell.head_step_on for shell in others))
    if (first or others) and not placement.divided and origin.VARIABLE not in os.environ:
        spec = replace(spec, environ={**origin.described()})
    if placement.rank and not cluster:
        spec = replace(spec, role="worker", command=())
    elif is_submitted or not cluster:
        _warn_of_unused(settings, placement)
        spec = _recorded(spec, on_head)
    spec = replace(spec, output="kept") if is_submitted else spec
    if settings.wrap or first or (settings.requirements and not entered.is_inside(settings.requirements)):
        return Direct(
            replace(spec, label=own.hosts[0], folder=WorkingFolder(path=os.getcwd())),
            own,
            others,
            complete=_with_a_token,
        )
    return Direct(replace(spec, others=others), own, is_local=True, complete=_with_a_token)


def _with_a_token(spec: AgentSpec) -> AgentSpec:
    if spec.placement.size == 1 or not (meeting.weak_secret(spec) and azureml.has_tracking(os.environ)):
        return spec
    from rayrig._providers.azureml import own_job

    return own_job.with_token(spec)


def _slurms_name(placement: Placement) -> str | None:
    """For this host. Another scheduler's job may have inherited one."""
    return slurm.this_node(os.environ) if placement.scheduler == "slurm" else None


def _held(settings: Settings) -> int | None:
    return settings.nodes and settings.nodes + settings.spares


def _narrowed(placement: Placement, settings: Settings) -> Placement:
    """With our own host first, and no more hosts than were asked for."""
    nodes, has = _held(settings), count(placement.size, "node" if placement.rank is None else "rank")
    may_divide = placement.size == 1 and settings.on == "here"
    if nodes and placement.size < nodes and not may_divide:
        asked = f"--nodes and --spares ask for {nodes}" if settings.spares else f"--nodes asks for {nodes}"
        raise RayrigError(f"{asked}, and this {placement.provider} job has {has}", status=USAGE_STATUS)
    if not nodes and placement.size <= settings.spares:
        raise RayrigError(f"--spares {settings.spares} leaves none of the {has} here", status=USAGE_STATUS)
    if placement.rank is not None or not placement.hosts:
        return placement
    ours = _slurms_name(placement) or host_name()
    hosts = sorted(placement.hosts, key=lambda host: not same_host(host, ours))[:nodes]
    return replace(placement, hosts=tuple(hosts), size=len(hosts))


def _about_idle_nodes(found: Placement, placement: Placement) -> list[str]:
    held = sum(map(len, slurm.host_groups(os.environ))) if found.scheduler == "slurm" else len({*found.hosts})
    used = len({*placement.hosts}) or placement.size
    return [f"this cluster uses {used} of the job's {count(held, 'node')}"] if used < held else []


def _our_stderr() -> str | None:
    return storable(path) if os.path.isfile(path := os.path.realpath("/proc/self/fd/2")) else None


def _recorded(spec: AgentSpec, on_head: tuple[str, ...]) -> AgentSpec:
    placement, settings = spec.placement, spec.settings
    if settings.on == "here" and not settings.name:
        spec = replace(spec, name=f"{placement.provider}-{spec.id[:6]}")
    route = Route(
        launcher=settings.on,
        job_id=placement.job_id,
        scheduler=placement.scheduler,
        site=placement.site,
        start_agent=on_head,
        job_log=_our_stderr() if placement.scheduler == "slurm" else None,
    )
    record = records.new(spec, placement.provider, route=route, requeues=placement.requeues)
    record = replace(record, attempt=1 + placement.requeues)  # unless a stored one knows better
    if settings.on == "here" and placement.scheduler_client:
        record = replace(record, fingerprint=rerun.fingerprint(record, os.environ))
    if settings.on == "here" and placement.requeues:
        return _run_afresh(spec, record)
    return replace(spec, record=record)


def _run_afresh(spec: AgentSpec, record: ClusterRecord) -> AgentSpec:
    of_the_job = rerun.of_the_same_job(record, records.load_all()[0])
    if not (earlier := rerun.earlier_self(record, of_the_job)):
        return replace(spec, record=replace(record, attempt=1) if of_the_job else record)
    # To run again for the sake of a later command uses up none of its own.
    restarts = record.restarts and record.restarts + sum(it.reason in ("finished", "failed") for it in earlier.attempts)
    record = replace(record, id=earlier.id, name=earlier.name, restarts=restarts)
    return replace(
        spec, name=record.name, settings=dataclasses.replace(spec.settings, restarts=restarts), record=record
    )


def _warn_of_unused(settings: Settings, placement: Placement) -> None:
    """What depends on where we find ourselves, and so is beyond an option's scope."""
    if settings.max_nodes and not placement.node_provider:
        warn("--max-nodes has no effect outside a Slurm job; it also works with --on pbs and --on sge")
    if settings.release_after and not placement.node_provider and not (placement.can_shrink and placement.rank is None):
        warn("--release-after can give back only nodes that join later: it takes a Slurm job in which rayrig runs once")
    if settings.nodes and placement.rank is not None and settings.nodes + settings.spares < placement.size:
        warn(f"--nodes has no effect, since the job's own launcher has started {count(placement.size, 'rank')}")
