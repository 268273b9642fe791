"""Rank 0: it meets the others, starts Ray, runs the command or stays, and ends the cluster."""

import contextlib
import os
import time
from collections import Counter
from pathlib import Path

from msgspec.structs import replace

from rayrig._adapter import environment
from rayrig._agent import logs, summary
from rayrig._agent.agent import Agent, Ending
from rayrig._agent.clock import Clock
from rayrig._agent.dashboard import Dashboard
from rayrig._agent.door import Door
from rayrig._agent.helpers import Helpers
from rayrig._agent.ledger import Ledger
from rayrig._agent.membership import Membership
from rayrig._agent.node import Node
from rayrig._agent.visitors import Visitors
from rayrig._errors import RayrigError
from rayrig._host import records
from rayrig._host.environ import changed
from rayrig._host.network import host_name, is_loopback, machine_id
from rayrig._model.node import Demand
from rayrig._model.record import ClusterRecord, Contact
from rayrig._model.status import ClusterStatus
from rayrig._model.ticket import Listening, Lost, Ready
from rayrig._rendezvous import meeting
from rayrig._rendezvous.channel import Channel
from rayrig._rendezvous.messages import Access, Join, LogsSent, Message, OpenDashboard, SendLogs, Trouble

_LOG_SECONDS = 20
_PATHS = ("PATH", "LD_LIBRARY_PATH")  # as `setup` left them, for later commands


class Head:
    def __init__(self, agent: Agent) -> None:
        self._agent, self._ticket, self._settings = agent, agent.ticket, agent.settings
        ticket = agent.ticket
        self._door = Door(ticket, self._serve)
        self._logs = logs.LogFolder(Path(ticket.settings.logs or records.folder_of(ticket.name) / "logs"))
        self._membership = Membership(agent, self._door.token, self._logs)
        self._visitors = Visitors(agent, self._status)
        self._helpers = Helpers(agent)
        self._clock = Clock(agent)
        self._ledger = Ledger(ticket.name, agent.started_at)
        self._node: Node | None = None
        self._dashboard: Dashboard | None = None
        self._demand = Demand()
        self._record = ClusterRecord(
            name=ticket.name,
            state="starting",
            provider=ticket.placement.provider,
            created_at=agent.started_at,
            host=host_name(),
            route=ticket.route,
            mounts=ticket.mounts,
        )
        agent.on_lost = self._membership.lose_unmet

    async def run(self) -> None:
        agent = self._agent
        agent.in_background(self._clock.enforce_limit())
        node = await self._start()
        self._announce(node)
        agent.in_background(self._clock.warn_in_time(self._save))
        agent.in_background(self._ledger.run(self._status))
        if self._ticket.owned:
            agent.in_background(self._visitors.expect_owner())
        if self._ticket.command:
            await agent.run_command(self._ticket.command, changed(os.environ, node.changes))

    async def wind_down(self, ending: Ending) -> int:
        agent = self._agent
        self._door.end_meeting()
        self._visitors.say_goodbye(ending)
        if self._node:
            self._node.ray.kill()
        if hours := self._ledger.close():
            agent.console.say(hours)
        is_worth_keeping = ending.went_wrong and agent.phase in ("start", "run")
        if is_worth_keeping or self._settings.logs:
            await self._gather_logs()
        if where := self._logs.summary(agent.host):
            agent.console.say(where)
        if ending.failure:
            agent.console.failed(ending.failure)
        requeue = self._ticket.requeue if self._clock.has_warned else ()
        self._close_record(ending, is_requeued=bool(requeue))
        # Last, because mpirun kills all ranks as soon as one has failed.
        await self._membership.stop_all(ending.status)
        await self._helpers.finish(2)
        if requeue:
            agent.console.say(f"requeueing the job. {await agent.children.output_of(requeue)}".strip())
        return ending.status

    async def _start(self) -> Node:
        agent, membership = self._agent, self._membership
        node = self._node = Node(agent)
        own = membership.roster.add(node.introduce(), None)
        contact = await self._door.open()
        self._save(contact=contact)
        agent.console.emit(Listening(contact))
        self._helpers.start(contact)
        for notice in self._notices():
            agent.console.say(notice)
        share = await membership.meet(own, self._helpers.complaints)
        self._door.end_meeting()
        agent.console.progress("starting Ray")
        dashboard = self._dashboard = Dashboard(self._settings, node.ray.start_dashboard)
        node.ray.on_gcs_up, node.ray.on_demand = membership.start_nodes, self._on_demand
        starting = node.start(
            share,
            cluster=self._ticket.name,
            token=self._door.token,
            address=self._ray_address(contact),
            head=None,
            dashboard_port=dashboard.port,
        )
        own.up, up = await membership.in_time(starting)
        own.report(own.up.status)
        agent.in_background(node.sampler.run(own.report))
        await dashboard.open()
        await membership.await_nodes()
        self._record = replace(
            self._record, ray_address=up.ray_address, client_port=up.client_port, dashboard_port=dashboard.port
        )
        return node

    def _notices(self) -> list[str]:
        notices = list(self._ticket.placement.notices)
        if self._door.weak_secret:
            notices.append(f"warning: {meeting.WEAK_ADMISSION}")
        if environment.ray_release() < environment.FIRST_RAY_WITH_TOKENS:
            notices.append(
                f"warning: Ray {environment.ray_version()} has no tokens, so anyone who can reach this "
                "cluster's ports can run code as you; Ray 2.52 has them"
            )
        return notices

    def _ray_address(self, contact: Contact) -> str:
        """The one that most of the others reached us at."""
        channels = (member.channel for member in self._membership.roster.members.values() if member.channel)
        used = Counter(channel.own_address for channel in channels if not is_loopback(channel.own_address))
        return used.most_common(1)[0][0] if used and not self._settings.interface else contact.addresses[0]

    def _announce(self, node: Node) -> None:
        agent, nodes = self._agent, self._membership.roster.nodes
        agent.phase = "run"
        for remark in summary.remarks(nodes):
            agent.console.say(remark)
        agent.console.say(summary.ready_line(self._ticket.name, nodes, time.time() - agent.started_at, self._settings))
        self._save(state="running")
        self._membership.on_change = self._save
        for_visitors = {**{name: os.environ[name] for name in _PATHS if name in os.environ}, **node.changes}
        self._visitors.let_in(lambda: Access(self._record, for_visitors, machine_id()))
        agent.console.emit(Ready(self._record, node.changes))

    async def _serve(self, channel: Channel, first: Message) -> None:
        if isinstance(first, Join):
            await self._membership.serve(channel, first)
        elif isinstance(first, Trouble):  # it could not even inspect its host
            self._membership.lose_unmet(Lost(("",), first.failure))
        elif isinstance(first, SendLogs):
            await self._gather_logs()
            channel.send(LogsSent(self._logs.summary(self._agent.host)))
        elif isinstance(first, OpenDashboard) and self._dashboard:
            await self._dashboard.serve(*channel.streams)
        else:
            await self._visitors.serve(channel, first)

    def _on_demand(self, demand: Demand) -> None:
        self._demand = demand
        self._membership.lose_dead_nodes(demand.dead_nodes)
        self._clock.note(busy=demand.busy or self._visitors.any_working or self._agent.phase != "run")
        if not self._settings.wait_for_resources:
            self._visitors.judge(demand.pending)

    def _status(self) -> ClusterStatus:
        return self._ledger.status(self._record.state, self._membership.roster.nodes, self._demand)

    def _save(self, **fields: object) -> None:
        if not self._agent.is_ending:
            nodes = len(self._membership.roster.nodes)
            self._record = replace(self._record, nodes=nodes, ends_at=self._clock.ends_at, **fields)
            with contextlib.suppress(RayrigError):  # a full home folder is no reason to end a job
                records.save(self._record)

    async def _gather_logs(self) -> None:
        roster = self._membership.roster
        most_bytes = logs.budget(len(roster.members))
        roster.awaited.clear()
        for member in list(roster.members.values()):
            roster.ask(member, SendLogs(most_bytes))
        for file in logs.collect(self._agent.scratch, most_bytes):
            self._logs.write(self._agent.host, file)
        await roster.all_answered(_LOG_SECONDS if self._settings.logs else _LOG_SECONDS / 4)

    def _close_record(self, ending: Ending, *, is_requeued: bool) -> None:
        kept = str(self._logs.path) if self._logs.has_files else None
        ended = records.mark_ended(self._record, exit_status=ending.status, failure=ending.failure, logs=kept)
        if is_requeued:
            with contextlib.suppress(RayrigError):
                records.save(replace(ended, state="queued", exit_status=None, failure=None))
        elif not kept:
            records.discard_if_bare(self._ticket.name)
