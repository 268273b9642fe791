"""Plans that use a cluster which is already up: an agent on its head, or a node for a program on this host."""

import os

from msgspec.structs import replace

from rayrig._base.errors import USAGE_STATUS, RayrigError
from rayrig._base.host import origin
from rayrig._base.host.network import LOOPBACK, host_name
from rayrig._base.hostlist import same_host
from rayrig._base.model.placement import Placement
from rayrig._base.settings import Settings
from rayrig._base.units import listed
from rayrig._launchers import terminal
from rayrig._launchers.direct import Direct
from rayrig._launchers.plan import Plan
from rayrig._monitor.run_status import RunStatus
from rayrig._providers import slurm
from rayrig._run import records
from rayrig._run.agent_spec import AgentSpec, Shell, WorkingFolder
from rayrig._run.launch import Launch
from rayrig._run.record import ClusterRecord, Route
from rayrig._transport.stdio import shells


def command_on_head(
    seen: RunStatus,
    command: tuple[str, ...],
    settings: Settings,
    *,
    detach: bool,
    run: str | None = None,
    node: str | None = None,
) -> Plan:
    """Plan an `exec`, on the head unless a node is named. `run` is its id, if it has one already."""
    cluster = seen.record
    if seen.status and cluster.hosts:  # the record also has the hosts that have left
        present = {cluster.hosts[0], *(node.host for node in seen.status.nodes)}
        cluster = replace(cluster, hosts=tuple(it for it in cluster.hosts if it in present))
    size = None if detach else terminal.size()
    env = {"TERM": os.environ["TERM"]} if size and "TERM" in os.environ else {}
    launch = Launch.new(
        Settings(env=env | settings.env, fetch=settings.fetch, ignore=settings.ignore), cluster.name, command=command
    )
    launch = replace(launch, id=run or launch.id)
    # The job is not this command's to cancel.
    route = replace(cluster.route.without_secrets, launcher="here", preamble=cluster.route.preamble)
    record = records.new(launch, cluster.provider, within=cluster.name, route=route, requeues=cluster.requeues)
    spec = AgentSpec.of(launch, "exec_session", record=record, terminal=size)
    if node and not same_host(node := _node_named(node, seen), cluster.host or ""):
        return _on_head(_as_if_the_head_were(node, cluster), replace(spec, node=node))
    return _on_head(cluster, spec)


def _node_named(name: str, seen: RunStatus) -> str:
    hosts = [node.host for node in seen.status.nodes] if seen.status else list(seen.record.hosts)
    if found := next((it for it in hosts if same_host(it, name)), None):
        return found
    raise RayrigError(f"{seen.record.name} has no node {name}", f"It has: {listed(hosts, 8)}.", status=USAGE_STATUS)


def _as_if_the_head_were(node: str, cluster: ClusterRecord) -> ClusterRecord:
    """With the command that reaches its job's first host turned to that one."""
    added = (it for it in records.load_all()[0] if it.joins == cluster.name and not it.is_over)
    route = next((it.route for it in added if any(same_host(node, host) for host in it.hosts)), cluster.route)
    argv = route.start_agent
    if argv[:1] == ("srun",):
        argv = tuple(f"--nodelist={node}" if it.startswith("--nodelist=") else it for it in argv)
    elif "ssh" in argv and "--" in argv:
        to_the_head = Shell(argv=argv[argv.index("ssh") :], hosts=())
        argv = shells.to_another_host(to_the_head, node, route.logins).argv
    elif not same_host(node, host_name()):
        raise RayrigError(f"we know no way from here to {node}", "Run this there.")
    hosts = (node, *(it for it in cluster.hosts if it != node))
    return replace(cluster, host=node, hosts=hosts, route=replace(route, start_agent=argv))


def stopper(run: ClusterRecord) -> Plan:
    stops = replace(run, route=Route())  # from the head's own host, no tunnel is wanted
    return _on_head(run, AgentSpec.of(Launch.new(Settings(start_timeout=30), run.name), "stopper", stops=stops))


def driver_node(cluster: ClusterRecord, settings: Settings) -> Plan:
    """A Ray driver needs a node on its own host. This one has no resources, so no task comes to it."""
    assert cluster.contact
    launch = Launch.new(Settings(temp_dir=settings.temp_dir, ports=settings.ports), cluster.name, joins=True)
    placement = Placement(loopback=cluster.contact.addresses == (LOOPBACK,))
    spec = AgentSpec.of(launch, "driver", contact=cluster.contact, placement=placement)
    return Direct(spec, shells.local(launch.settings), is_local=True)


def _on_head(cluster: ClusterRecord, spec: AgentSpec) -> Plan:
    spec, route = replace(spec, contact=cluster.contact), cluster.route
    if route.start_agent:
        environ, is_ssh = slurm.for_a_step(os.environ), route.start_agent[0] == "ssh"
        hosts = (cluster.host or "",)
        head = Shell(argv=route.start_agent, hosts=hosts, preamble=route.preamble, environ=environ, is_ssh=is_ssh)
        spec = replace(spec, folder=WorkingFolder(path=os.getcwd()))
        if not (route.host and spec.command):
            return Direct(replace(spec, environ={**origin.described()}), head)
        others = [shells.to_another_host(head, host, route.logins) for host in cluster.hosts[1:]]
        return Direct(spec, head, others, ships_folder=True)
    if not same_host(cluster.host or "", host_name()):
        raise RayrigError(f"we know no way from here to {cluster.host}, the head of {cluster.name}", "Run this there.")
    return Direct(spec, shells.local(spec.settings), is_local=True)
