"""`--on azureml`. A job that holds its head is submitted like any other; here are those whose nodes are all workers."""

import contextlib
import dataclasses
from collections.abc import Iterator

from msgspec.structs import replace

from rayrig._agent.policy.members import rank_seat
from rayrig._base.errors import USAGE_STATUS, RayrigError
from rayrig._base.host.network import host_name
from rayrig._base.host.threads import Apart
from rayrig._base.model.failure import ClusterError
from rayrig._base.model.placement import Placement
from rayrig._base.say import say
from rayrig._base.units import count
from rayrig._launchers.direct import Direct
from rayrig._launchers.plan import Plan, Started
from rayrig._launchers.submitted import Submitted
from rayrig._monitor.find import find_running
from rayrig._monitor.tunnel import Tunnel
from rayrig._providers.azureml import mounts
from rayrig._providers.azureml.scheduler import AzureML
from rayrig._providers.azureml.submission import AzureJob
from rayrig._providers.azureml.token_server import Invitation, TokenServer
from rayrig._run import transitions
from rayrig._run.agent_spec import AgentSpec
from rayrig._run.launch import Launch
from rayrig._run.record import ClusterRecord, Contact
from rayrig._transport.stdio import shells
from rayrig._transport.tcp.meeting import new_token


def plan(launch: Launch, cluster: ClusterRecord | None) -> Plan:
    return plan_of(AzureJob(launch), cluster)


def plan_of(job: AzureJob, cluster: ClusterRecord | None) -> Plan:
    submitted = Submitted(job.launch, AzureML(), job)
    return submitted if job.has_head else _Workers(job, submitted, cluster)


class _Workers:
    """The plan for a job whose nodes all join a head that is outside Azure ML.

    A head that we start here waits for the first node, so that its time limit does not run in the queue.
    """

    def __init__(self, job: AzureJob, submitted: Submitted, cluster: ClusterRecord | None) -> None:
        self._job, self._submitted, self._cluster = job, submitted, cluster

    def describe(self) -> str:
        return self._job.describe()

    def run(self) -> int:
        if self._cluster:
            with self._joined(self._cluster):
                return self._submitted.follow()
        with self._first_node() as (contact, links):
            status = self._head(contact, links, is_local=False).run()
        self._submitted.release()
        return status

    def start(self, *, wait: bool = True) -> Started:
        if not wait:
            raise RayrigError(
                "--detach cannot be used here: this process must let the job's nodes in", status=USAGE_STATUS
            )
        if self._cluster:
            with self._joined(self._cluster):
                return Started(record=self._cluster, release=self._submitted.release)
        with self._first_node() as (contact, links):
            started = self._head(contact, links, is_local=True).start()
        if started.record and self._job.launch.owned:
            Tunnel(started.record, None, only_print=False).serve_in_background()

        def release() -> None:
            try:
                started.release()
            finally:
                self._submitted.release()

        return dataclasses.replace(started, release=release)

    @contextlib.contextmanager
    def _joined(self, cluster: ClusterRecord) -> Iterator[None]:
        wanted = cluster.nodes + self._job.nodes
        with self._first_node():
            self._submitted.wait_until(lambda _: find_running(cluster.name).record.nodes >= wanted)
            transitions.note_running(self._submitted.record)
            say(f"joined {cluster.name} with {count(self._job.nodes, 'node')}")
            yield

    @contextlib.contextmanager
    def _first_node(self) -> Iterator[tuple[Contact, dict[str, str]]]:
        """Gives the head's contact and the nodes' mounts. Inside, the other nodes are still let in."""
        job, token_server = self._job, TokenServer(self._job.keys, self._job.head_settings)
        job.outside_head = notice = token_server.notice
        own = Contact(addresses=notice.addresses, ports=(notice.head_port,), key=job.run.name, secret=new_token())
        contact = (self._cluster and self._cluster.contact) or own
        with token_server.listener, self._submitted.sent():
            serving = Apart(token_server.serve(Invitation(contact=contact, env=job.settings.env), job.run.tracking()))
            try:
                self._submitted.wait_until(lambda _: token_server.mounts is not None)
                yield contact, token_server.mounts or {}
            except ClusterError as error:
                raise RayrigError(str(error), job.run.portal, status=error.status) from None
            finally:
                serving.cancel()

    def _head(self, contact: Contact, links: dict[str, str], *, is_local: bool) -> Direct:
        job, settings = self._job, self._job.head_settings
        settings = dataclasses.replace(settings, min_nodes=settings.min_nodes and settings.min_nodes + 1)
        seats = (host_name(), *map(rank_seat, range(job.nodes)))
        spec = AgentSpec.of(
            replace(job.launch, settings=settings, command=mounts.filled_in(job.launch.command, links)),
            record=replace(self._submitted.record, mounts=mounts.by_name(links)),
            placement=Placement(provider="azureml", size=len(seats), hosts=seats),
            contact=contact,
            environ=mounts.as_variables(links),
        )
        return Direct(spec, shells.local(settings), is_local=is_local)
