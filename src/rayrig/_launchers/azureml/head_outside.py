"""All of the job's nodes are workers: of a head on this machine, or of a cluster that is already up."""

import contextlib
import dataclasses
import os
import time
from collections.abc import Iterator

from msgspec.structs import replace

from rayrig._allocation.azureml import published_url
from rayrig._errors import USAGE_STATUS, RayrigError
from rayrig._host import records
from rayrig._host.network import LOOPBACK, host_name
from rayrig._launchers import clusters
from rayrig._launchers.agent_command import agent_command
from rayrig._launchers.azureml import logs, mounts
from rayrig._launchers.azureml.desk import Desk, Invitation
from rayrig._launchers.azureml.run import Run
from rayrig._launchers.azureml.submission import Submission
from rayrig._launchers.job import Started
from rayrig._launchers.linked import LinkedPlan
from rayrig._model.failure import ClusterError
from rayrig._model.placement import Placement
from rayrig._model.record import ClusterRecord, Contact
from rayrig._model.ticket import Helper, Ticket
from rayrig._rendezvous.meeting import new_token
from rayrig._say import say, warn
from rayrig._units import count


class HeadHere:
    """The head starts only once the nodes have come, so its time limits do not run while the job is queued."""

    def __init__(self, submission: Submission) -> None:
        self._submission = submission

    def describe(self) -> str:
        return self._submission.describe()

    def run(self) -> int:
        with self._head() as head:
            status = head.run()
        self._submission.release()
        return status

    def start(self, *, wait: bool = True) -> Started:
        _refuse_to_detach(wait)
        with self._head() as head:
            started = head.start()
        assert started.record

        def release() -> None:
            try:
                started.release()
            finally:
                self._submission.release()

        port, name = started.record.dashboard_port or 0, started.record.name
        url = published_url(os.environ, port) or f"http://{LOOPBACK}:{port}"
        say(f"the dashboard is at {url}; `rayrig dashboard {name} --token` prints its token")
        return dataclasses.replace(started, release=release)

    @contextlib.contextmanager
    def _head(self) -> Iterator[LinkedPlan]:
        submission = self._submission
        settings = dataclasses.replace(submission.head_settings, wrap=None, python=None)
        clusters.claim_name(submission.name, None)
        with contextlib.closing(Desk(submission.keys, settings)) as desk, submission.sent(desk.notice) as run:
            addresses, ports = desk.notice.addresses, (desk.notice.head_port,)
            contact = Contact(addresses=addresses, ports=ports, key=f"azureml/{run.name}", secret=new_token())
            with _queued(submission, submission.name):
                _receive_nodes(submission, desk, Invitation(contact=contact, env=submission.settings.env))
            hosts = (host_name(), *(arrival.host for arrival in desk.arrived.values()))
            links = next(iter(desk.arrived.values())).mounts
            ticket = Ticket(
                role="head",
                name=submission.name,
                settings=dataclasses.replace(settings, min_nodes=settings.min_nodes and settings.min_nodes + 1),
                placement=Placement(provider="azureml", size=len(hosts), hosts=hosts),
                route=submission.route,
                command=mounts.filled_in(submission.job.command, links),
                contact=contact,
                environ=mounts.as_variables(links),
                mounts=mounts.by_name(links),
                owned=submission.job.owned,
            )
            head = LinkedPlan(ticket, Helper(argv=agent_command(settings), hosts=hosts[:1]), is_local=True)
            try:
                yield head
            except ClusterError as error:
                raise RayrigError(str(error), run.portal, status=error.status) from None


class Joining:
    def __init__(self, submission: Submission) -> None:
        assert submission.job.joins
        self._submission, self._cluster = submission, submission.job.joins

    def describe(self) -> str:
        return self._submission.describe()

    def run(self) -> int:
        with self._joined() as run:
            for _ in self._submission.follow(to_the_end=True):
                pass
        return run.exit_status()

    def start(self, *, wait: bool = True) -> Started:
        _refuse_to_detach(wait)
        with self._joined():
            return Started(record=self._cluster, release=self._submission.cancel)

    @contextlib.contextmanager
    def _joined(self) -> Iterator[Run]:
        submission, cluster = self._submission, self._cluster
        assert cluster.contact
        before = self._nodes()
        with (
            contextlib.closing(Desk(submission.keys, submission.settings)) as desk,
            submission.sent(desk.notice) as run,
        ):
            with _queued(submission, f"{cluster.name[:50]}-more-{run.name[-4:]}") as record:
                _receive_nodes(
                    submission, desk, Invitation(contact=cluster.contact, env=submission.settings.env, added=True)
                )
                self._await_nodes(before + len(desk.arrived))
            records.save(replace(record, state="running"))
            say(f"joined {cluster.name} with {count(len(desk.arrived), 'node')}")
            yield run

    def _await_nodes(self, wanted: int) -> None:
        seconds = self._submission.settings.start_timeout
        deadline = time.monotonic() + seconds
        while self._nodes() < wanted:
            if self._submission.run.refresh_all().is_over:
                raise self._submission.run.failure()
            if time.monotonic() > deadline:
                raise RayrigError(f"the nodes did not join within {seconds:g} s", self._submission.run.portal)
            time.sleep(1)

    def _nodes(self) -> int:
        return clusters.find_running(self._cluster.name).record.nodes


def _receive_nodes(submission: Submission, desk: Desk, invitation: Invitation) -> None:
    run, nodes = submission.run, submission.nodes
    tracking = run.tracking()
    for _ in submission.follow(
        to_the_end=False, pause=lambda seconds: desk.serve(invitation, tracking, nodes, seconds)
    ):
        if run.is_over:
            raise run.failure()
        if len(desk.arrived) >= nodes or desk.is_overdue:
            break
    desk.close()
    try:
        desk.insist_on(range(nodes), submission.settings.min_nodes)
    except RayrigError as error:
        tails = logs.tails(run.log_files, without_rank_0=False)
        raise RayrigError(f"{error.message}\n{tails}".strip(), f"{error.remedy}\n{run.portal}") from None
    if len(desk.arrived) < nodes:
        warn(f"carrying on with {len(desk.arrived)} of the job's {nodes} nodes")


@contextlib.contextmanager
def _queued(submission: Submission, name: str) -> Iterator[ClusterRecord]:
    """So that `ls` and `down` know the job while we wait for its nodes."""
    record = ClusterRecord(
        name=name,
        state="queued",
        provider="azureml",
        created_at=time.time(),
        nodes=submission.nodes,
        route=submission.route,
        joins=submission.job.joins.name if submission.job.joins else None,
    )
    records.save(record)
    try:
        yield record
    finally:
        records.remove(name)


def _refuse_to_detach(wait: bool) -> None:
    if not wait:
        raise RayrigError("--detach cannot be used here: this process must let the job's nodes in", status=USAGE_STATUS)
