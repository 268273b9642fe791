"""`--on ssh`: hosts that we can log in to. They need no shared files, and no way to log in to each other."""

import signal
from collections import Counter

from msgspec.structs import replace

from rayrig._base.errors import USAGE_STATUS, RayrigError
from rayrig._base.hostlist import expand_hosts
from rayrig._base.model.placement import Placement
from rayrig._base.say import warn
from rayrig._base.settings import Settings
from rayrig._base.units import count
from rayrig._launchers.agent_group import HeadLostError
from rayrig._launchers.direct import Direct
from rayrig._launchers.plan import Plan, Started
from rayrig._run import records, recovery
from rayrig._run.agent_spec import AgentSpec
from rayrig._run.launch import Launch
from rayrig._run.outcome import Outcome
from rayrig._run.record import ClusterRecord, Route
from rayrig._transport.stdio import shells


def plan(launch: Launch, cluster: ClusterRecord | None) -> Plan:
    hosts = _hosts(launch.settings)
    return _Resuming(launch, hosts) if launch.settings.restarts else _on(hosts, launch, cluster)


class _Resuming:
    """The plan for a run over ssh that goes on from another host when its head is lost."""

    def __init__(self, launch: Launch, hosts: list[str]) -> None:
        self._launch, self._hosts = launch, hosts

    def describe(self) -> str:
        return _on(self._hosts, self._launch).describe()

    def start(self, *, wait: bool = True) -> Started:
        return _on(self._hosts, self._launch).start(wait=wait)

    def run(self) -> int:
        hosts, record = self._hosts, None
        while True:
            direct = _on(hosts, self._launch, earlier=record)
            try:
                status = direct.run()
                if not ((record := direct.record) and _is_to_run_again(record) and _has_lost_its_head(record)):
                    return status
            except HeadLostError as lost:
                record = direct.record and records.latest(direct.record)
                if record and record.exit_status == 128 + signal.SIGHUP:  # it took the lost link for our hang-up
                    record = direct.record
                if not (record and _is_to_run_again(record)):
                    raise
                warn(f"{lost.failure.host}: {lost.failure.cause}")
                record = record.ended(Outcome.of_failure(lost.failure, "node-lost"))
            hosts, record = [*hosts[1:], hosts[0]], record.run_again(None, None)


def _is_to_run_again(record: ClusterRecord) -> bool:
    return isinstance(recovery.decide(record, recovery.Observation.of_a_gone_head(record.requeues)), recovery.Requeue)


def _has_lost_its_head(record: ClusterRecord) -> bool:
    return bool(record.failure and record.failure.host == record.host)


def _on(
    hosts: list[str], launch: Launch, cluster: ClusterRecord | None = None, earlier: ClusterRecord | None = None
) -> Direct:
    settings = launch.settings
    used = hosts[: settings.nodes and settings.nodes + settings.spares]
    first, *others = logins = [shells.login(host, settings) for host in used]
    labels = tuple(shell.hosts[0] for shell in logins)
    route = Route(launcher="ssh", host=hosts[0], logins=tuple(used), start_agent=first.argv, preamble=first.preamble)
    record = records.new(launch, "ssh", route=route)
    if earlier:
        record = replace(record, created_at=earlier.created_at, attempt=earlier.attempt, earlier=earlier.earlier)
    spec = AgentSpec.of(
        launch,
        label=labels[0],
        placement=Placement(provider="ssh", size=len(labels), hosts=labels),
        contact=cluster and cluster.contact,
        record=None if cluster else record,
    )
    return Direct(spec, first, others, ships_folder=True)


def _hosts(settings: Settings) -> list[str]:
    hosts = expand_hosts(",".join(settings.hosts))
    if not hosts:
        raise RayrigError("--on ssh needs --hosts", "For example: --hosts node1,node2", status=USAGE_STATUS)
    if repeated := [host for host, times in Counter(map(str.lower, hosts)).items() if times > 1]:
        raise RayrigError(f"--hosts names {repeated[0]} more than once", status=USAGE_STATUS)
    if (settings.nodes or 1) + settings.spares > len(hosts):
        has = count(len(hosts), "host")
        asked = f"--nodes asks for {settings.nodes}" if not settings.spares else "--nodes and --spares ask for more"
        raise RayrigError(f"{asked}, and --hosts names {has}", status=USAGE_STATUS)
    return hosts
