"""Rank 0. It tells its policy what happens, and does what that says: start nodes, run the command, end."""

import asyncio
import os
import signal
import time
from collections import Counter
from collections.abc import Awaitable, Iterator

from msgspec.structs import replace

from rayrig._agent import command_environ, summary
from rayrig._agent.head import journal
from rayrig._agent.head.accounting import Accounting
from rayrig._agent.head.init_server import InitServer
from rayrig._agent.head.job_watch import JobWatch
from rayrig._agent.head.last_word import LastWord
from rayrig._agent.head.node_provider import NodeProvider
from rayrig._agent.head.progress import Progress
from rayrig._agent.head.requeues import Requeues
from rayrig._agent.head.server import HeadServer
from rayrig._agent.node import checkup
from rayrig._agent.node.dashboard import Dashboard
from rayrig._agent.node.ray_node import ATTEMPT, Node
from rayrig._agent.policy import events
from rayrig._agent.policy.lifecycle import Policy
from rayrig._agent.policy.members import Member
from rayrig._agent.process.agent import Agent, Role
from rayrig._agent.process.scheduler_client import SchedulerClient
from rayrig._base.environ import changed
from rayrig._base.errors import RayrigError
from rayrig._base.host.network import is_loopback, machine_id
from rayrig._base.host.steady import steady_time
from rayrig._base.host.threads import in_thread
from rayrig._base.model.failure import CLUSTER_FAILED, failure_of
from rayrig._base.model.node import Demand, Drained, GcsUp
from rayrig._base.model.ray_config import RayConfig
from rayrig._base.model.stacks import grouped
from rayrig._base.model.status import ClusterStatus, Hours
from rayrig._base.settings.fields import outlives_a_node
from rayrig._base.units import listed
from rayrig._ray.hooks.this_node import COMMAND
from rayrig._run import calls
from rayrig._run.outcome import Outcome
from rayrig._run.phase import Phase
from rayrig._transport.stdio.messages import CallDone, Ended, Listening, Ready, Unstarted
from rayrig._transport.tcp import meeting, messages
from rayrig._transport.tcp.listener import Listener
from rayrig._transport.tcp.messages import Access

_TICK_SECONDS = 0.25
_NOTE_HOURS_SECONDS = 60  # so that a head that is killed has left most of its account
_LOG_SECONDS = _CANCEL_SECONDS = 20
_PARTING_SECONDS = 1  # for a command whose cluster is broken
_PATHS = ("PATH", "LD_LIBRARY_PATH")  # for an `exec` that cannot read our note


class Head(Role):
    """The role of the first node: it connects the policy to the nodes, the command, the scheduler and the record."""

    def __init__(self, agent: Agent) -> None:
        assert agent.recorder
        self._agent, self._spec, self._settings, self._recorder = agent, agent.spec, agent.settings, agent.recorder
        self._policy = Policy(agent.spec, agent.host, agent.started_at)
        self._members = self._policy.members
        self._scheduler_client = SchedulerClient(agent, self._decide)
        self._requeues = Requeues(agent, agent.recorder.record, self._scheduler_client, self._policy.clock)
        self._node_provider = NodeProvider(agent, self._scheduler_client, self._decide)
        self._server = HeadServer(agent, self._policy, self._scheduler_client, self._decide, self._status, self._access)
        self._job_watch = JobWatch(agent, self._scheduler_client)
        self._last_word = LastWord(agent, self._policy, self._server, self._scheduler_client, self._requeues)
        self._accounting = Accounting(agent.spec.name, agent.started_at, self._members.idle, self._avoidable)
        self._accounting.command, self._earlier_hours = agent.recorder.record.command, agent.recorder.record.hours
        self._begin_progress()
        suffix = f"-{agent.recorder.record.id[:6]}"  # which a name of our own making has already
        self._run_name = agent.spec.name.removesuffix(suffix) + suffix
        self._demand = Demand()
        self._is_up = asyncio.Event()
        self._node: Node | None = None
        self._listener: Listener | None = None
        self._environ: dict[str, str] = {}  # the command's, from the first start on
        self._began_at = agent.started_at
        self._remarked: set[str] = set()
        self._server.logs.attempt = self._policy.attempt if self._settings.restarts else None

    @property
    def phase(self) -> Phase:
        return self._policy.phase

    @property
    def is_under_way(self) -> bool:
        return self._policy.is_under_way

    def hear(self, news: Unstarted | CallDone) -> None:
        self._decide(news) if isinstance(news, Unstarted) else self._scheduler_client.on_done(news)

    def ask_if_notice(self) -> Awaitable[bool] | None:
        return self._scheduler_client.is_in_grace_time() if self._listener and self._job_watch.gives_notice else None

    async def run(self) -> None:
        agent, settings = self._agent, self._settings
        if settings.restarts and self._spec.attempt > settings.restarts + 1:
            return agent.fail(
                agent.failure(f"the job has been requeued, and --restarts {settings.restarts} is used up")
            )
        await checkup.wait_for_the_driver(agent)
        self._node = Node(agent)
        self._policy.seat_the_head(own := Member(self._node.introduce()))
        self._own = self._server.connect_own(own, self._node)
        self._recorder.log(journal.first_entry(self._spec, own, agent.started_at))
        self._listener, self._contact = await meeting.open_listener(self._spec, self._server.serve)
        self._recorder.note(contact=self._contact)
        agent.console.emit(Listening(self._contact))
        agent.start_others(self._contact)
        for notice in summary.notices(self._spec, self._node, is_admission_weak=bool(self._listener.weak_secret)):
            agent.console.say(notice)
        if not self._members.are_all_here:
            agent.console.progress(f"waiting for {self._spec.placement.size} nodes")
        agent.in_background(self._keep_time())
        return await meeting.publish(self._spec, self._contact)

    async def wind_down(self, outcome: Outcome) -> int:
        agent, policy, was_signalled = self._agent, self._policy, self._agent.was_signalled
        if self._listener:
            meeting.close(self._spec, self._listener)
        await self._server.send_clients_away(outcome)
        if self._node:
            if outcome.went_wrong:
                self._node.tell_of_shortages()
            self._node.ray.kill()
            self._node.kernels.begin_last_save()
        met = (it.join for it in self._members.present.values())
        self._accounting.note_waiting(len({(it.host, gpu) for it in met for gpu in it.gpus[: self._settings.gpus]}))
        if hours := self._accounting.close(outcome):
            agent.console.say(hours)
        self._note_hours()
        await asyncio.wait([agent.in_background(self._node_provider.cancel())], timeout=_CANCEL_SECONDS)
        if self._settings.logs or (outcome.went_wrong and self._node and self._node.has_started):
            await self._server.gather_logs(_LOG_SECONDS if self._settings.logs else _LOG_SECONDS / 4)
        if where := self._server.logs.summary(agent.host):
            agent.console.say(where)
        await self._last_word.keep_files(outcome, self._run_name)
        if agent.was_terminated and self._job_watch.gives_notice and (news := await self._scheduler_client.ask()):
            policy.clock.hear(news)
        outcome = policy.clock.explain(outcome, steady_time(), was_stopped=was_signalled or policy.was_asked_to_stop)
        if outcome.failure and outcome.failure.phase == "meet" and not outcome.failure.log_tail:
            complaints = "\n".join(filter(None, (link.complaints() for link in agent.links)))
            outcome = outcome._replace(failure=replace(outcome.failure, log_tail=complaints))
        record = await self._last_word.conclude(outcome, self._accounting.held_in_attempt)
        await self._job_watch.close()
        await self._server.wait_for_files()
        await asyncio.gather(agent.notifier.finished(), *([self._node.kernels.saved()] if self._node else []))
        # This comes last, because mpirun kills all ranks as soon as one has failed.
        await self._server.close(outcome.status, record)
        return outcome.status

    def _decide(self, event: events.Event) -> None:
        if self._agent.is_ending:  # also by a signal
            self._policy.end()
        now, phase = steady_time(), self._policy.phase
        actions = self._policy.decide(event, now)
        if entry := journal.entry_of(event, actions, now, has_moved_on=self._policy.phase != phase):
            self._recorder.log(entry)
        if isinstance(event, events.Lost):
            self._progress.ranks.hear(event.member.name, ())
        for action in actions:
            self._apply(action)

    def _apply(self, action: events.Action) -> None:
        agent = self._agent
        match action:
            case events.StartNode(member) if member is self._members.head:
                self._own.run(self._start_own(member))
            case events.StartNode(member):
                self._start_other(member)
            case events.Send(to, message):
                self._server.send(to, message)
            case events.Recall(host):
                agent.recall(host, self._contact)
            case events.Run():
                self._announce()
            case events.RunOn():
                self._remark()
                self._is_up.set()
            case events.Say(text):
                agent.console.say(text)
            case events.Warn(ends_at):
                self._warn(ends_at)
            case events.RequeueInGraceTime() if not agent.was_terminated:
                # If that fails, it is tried again at the end.
                agent.in_background(self._scheduler_client.call(calls.Requeue()))
            case events.Refuse() if self._node:
                self._node.ray.order(action)
            case events.ShowStacks(outcome):
                self._accounting.note_stall(self._settings.stall or 0)
                agent.in_background(self._show_stacks(outcome))
            case events.StopAttempt(outcome):
                self._is_up.clear()
                self._accounting.stop_attempt(outcome)
                agent.in_background(self._stop_attempt(outcome))
            case events.RunAgain(last):
                self._server.logs.attempt = self._policy.attempt
                agent.notifier.tell("restart", self._policy.attempt - 1, f"runs again: {last.summary}", last)
                self._recorder.note(fruitless=self._policy.fruitless)
                self._recorder.run_again(last, self._accounting.end_attempt())
                agent.console.emit(Ended(self._recorder.record))
            case events.Gathered(asyncio.Event() as asker):
                asker.set()
            case Outcome():
                agent.end(action)
            case _ if isinstance(action, events.Scaling):
                self._scale(action)

    def _scale(self, action: events.Scaling) -> None:
        agent, node_provider = self._agent, self._node_provider
        assert self._node
        match action:
            case events.AddNodes():
                agent.in_background(node_provider.add(action, self._node.launched, self._policy.clock.ends_at))
            case events.LookAtJobs(launches):
                agent.in_background(node_provider.look(launches))
            case events.CancelJobs(launches):
                agent.in_background(node_provider.cancel(launches))
            case events.Shrink():
                agent.in_background(node_provider.shrink(action))
            case events.GaveBack(names):
                self._accounting.note_given_back(names, steady_time())
                agent.console.say(f"gave back {listed(names)}")
            case _:
                self._node.ray.order(action)

    async def _keep_time(self) -> None:
        if self._job_watch.gives_notice and self._spec.placement.ends_at:  # it may have moved since the job began
            await self._scheduler_client.ask()
        noted_at = time.monotonic()
        while True:
            self._decide(events.Tick(self._settings.stall and self._progress.mark))
            if self._is_up.is_set() and not self._agent.is_ending:
                self._watch_the_work()
                self._note_nodes()
                if self._members.is_the_head_alone:
                    self._job_watch.listen_for_notice()
                if time.monotonic() - noted_at > _NOTE_HOURS_SECONDS:
                    noted_at = time.monotonic()
                    self._note_hours()
                    if self._settings.restarts:  # our launcher goes on from this, if we are lost
                        in_thread(self._agent.console.emit, Ended(self._recorder.record))
            await asyncio.sleep(_TICK_SECONDS)

    def _begin_progress(self) -> None:
        self._progress = Progress(self._agent, self._policy.attempt, self._server)
        self._has_got_somewhere = False
        self._server.on_report, self._server.who_failed = self._progress.hear_node, self._progress.who_failed
        if self._agent.streams.news:
            self._agent.streams.news.begin_attempt()

    def _watch_the_work(self) -> None:
        self._progress.tick()
        self._accounting.note_hung(self._progress.ranks.hung_gpus())
        if self._settings.restarts and not self._has_got_somewhere and self._progress.has_got_somewhere:
            self._has_got_somewhere = True
            self._decide(events.GotSomewhere())
            self._recorder.note(fruitless=self._policy.fruitless)

    def _note_hours(self) -> None:
        hours = (self._earlier_hours or Hours()).plus(self._accounting.hours())
        self._recorder.note(gpu_hours=self._accounting.held_in_attempt, hours=hours if hours.held else None)

    # Ray's nodes

    async def _start_own(self, own: Member) -> None:
        try:
            await self._run_own(own)
        except (RayrigError, OSError) as raised:
            if self._policy.phase != Phase.START:
                raise
            error = raised if isinstance(raised, RayrigError) else RayrigError(str(raised))
            self._own.tell_that_ray_is_down(failure_of(error, self.phase, self._agent.host))

    async def _run_own(self, own: Member) -> None:
        agent, node = self._agent, self._node
        assert node and own.share and self._listener
        if not (dashboard := self._server.dashboard):
            meeting.close(self._spec, self._listener)
            agent.console.progress("starting Ray")
            dashboard = self._server.dashboard = Dashboard(
                self._settings, node.ray.start_dashboard, lambda: node.has_tokens
            )
            node.ray.on_gcs_up = lambda address: self._decide(GcsUp(address))
            node.ray.on_news, node.ray.on_dashboard_down = self._on_news, lambda: dashboard.is_at(None)
            node.on_ray_down = self._own.tell_that_ray_is_down
            self._address = self._ray_address()
            self._init_server = InitServer(agent, node, self._members, dashboard, self._reconfigure)
            await self._init_server.open()
        up, served = await node.start(
            own.share,
            cluster=self._spec.name,
            run=self._run_name,
            token=self._contact.secret,
            address=self._address,
            head=None,
            dashboard_ports=(dashboard.port, dashboard.port),
            attempt=self._policy.attempt,
        )
        dashboard.is_at(served.running_dashboard)
        await dashboard.open()
        self._recorder.note(ray_address=up.ray_address, client_port=served.client_port, dashboard_port=dashboard.port)
        self._recorder.note(has_tokens=node.has_tokens)
        self._own.send(up)
        await node.keep_reporting(self._own.send)

    def _start_other(self, member: Member) -> None:
        policy, channel = self._policy, self._server.channel_of(member)
        assert self._server.dashboard and policy.ray_address
        may_outlive_us = self._recorder.record.route.is_submitted and outlives_a_node(self._settings)
        is_a_standby = (policy.may_run_again or may_outlive_us) and member in self._members.standbys
        # The channel is not encrypted, and a command may hold a secret.
        record = replace(self._recorder.record.without_secrets, command=(), state="running", hosts=(self._agent.host,))
        start = messages.Start(
            share=None if member.is_spare else member.share,
            cluster=self._spec.name,
            run=self._run_name,
            ray_address=policy.ray_address,
            sealed_token=channel.mask(bytes.fromhex(self._contact.secret)),
            dashboard_port=self._server.dashboard.port,
            attempt=policy.attempt,
            watches=record if is_a_standby else None,
        )
        channel.send(start)

    async def _reconfigure(self, config: RayConfig) -> None:
        if self._policy.phase == Phase.RUN:
            self._own.obey(messages.Reconfigure(config))  # first, since it refuses a Python that is unfit
            self._is_up.clear()
            self._decide(events.Reconfigured(config))
        await self._is_up.wait()  # or the cluster ends, and the command with it

    def _ray_address(self) -> str:
        """The one that most of the others reached us at."""
        used = Counter(address for address in self._server.addresses_reached() if not is_loopback(address))
        return used.most_common(1)[0][0] if used and not self._settings.interface else self._contact.addresses[0]

    def _on_news(self, news: Demand | Drained) -> None:
        if isinstance(news, Demand):
            self._demand = news
            self._progress.hear_ray(news)
        self._decide(news)

    # The command

    def _announce(self) -> None:
        agent, node, attempt, is_first = self._agent, self._node, self._policy.attempt, not self._environ
        assert node
        self._remark()
        self._begin_progress()
        self._accounting.begin_attempt(self._status, is_the_first=attempt == 1)
        if is_first and (last := next(reversed(self._recorder.record.earlier), None)):  # its head may have been lost
            lost = Outcome(last.exit_status or CLUSTER_FAILED, last.reason or "unknown")
            agent.notifier.tell("restart", attempt - 1, f"runs again: {lost.summary}", lost)
        # Later attempts start with the same, though Ray by then has the config that the command has asked for.
        self._environ = (self._environ or changed(os.environ, node.changes)) | {ATTEMPT: str(attempt)}
        self._note = command_environ.note_of_the_head(self._environ, node.python, agent.scratch)
        self._note_nodes()
        self._recorder.note(state="running", gpus=self._policy.first_gpus)
        agent.in_background(self._requeues.begin_attempt(may_run_again=self._policy.may_run_again))
        if is_first:
            agent.in_background(self._accounting.run())
            agent.in_background(self._job_watch.follow(self._policy.clock))
        agent.in_background(self._run_command(steady_time() - self._began_at, is_first=is_first))

    async def _run_command(self, start_seconds: float, *, is_first: bool) -> None:
        agent, attempt = self._agent, self._policy.attempt
        assert self._node
        await self._recorder.place_output()
        agent.console.say(summary.ready_line(self._spec.name, self._members, start_seconds, self._settings, attempt))
        if is_first:
            agent.console.emit(Ready(self._recorder.record, self._node.changes))
        if self._spec.command:
            await agent.be_on_record()
        if self._policy.phase != Phase.RUN or attempt != self._policy.attempt:
            return
        self._is_up.set()
        if self._spec.command:
            outcome = await agent.run_command(self._environ | {COMMAND: self._note}, self._spec.command)
            if not (outcome.status or agent.was_signalled) and await self._has_had_ray_jobs(attempt):
                waiter = (self._node.ray_python.path, "-m", "rayrig._ray.ray_jobs")
                outcome = await agent.run_command(self._node.for_ray_jobs(self._environ), waiter)
            if not outcome.status and (left := sorted(self._init_server.drivers_at_work())):
                agent.console.say(summary.left_running_line(left))
            if not agent.was_signalled and attempt == self._policy.attempt:
                outcome = await self._progress.explained(outcome)
            if agent.was_signalled:
                agent.end(outcome)
            elif attempt == self._policy.attempt:
                self._decide(events.CommandEnded(outcome))

    async def _has_had_ray_jobs(self, attempt: int) -> bool:
        """They are submitted through the dashboard, which most runs never start."""
        assert self._node and self._server.dashboard

        def is_up() -> bool:
            return self._policy.phase == Phase.RUN and self._policy.attempt == attempt

        if not (self._server.dashboard.has_run and is_up()):
            return False
        return (await self._node.ray.count_users(but_for=0)).has_had_jobs and is_up()

    def _warn(self, ends_at: float) -> None:
        assert self._node
        if self._is_up.is_set():
            self._node.ray.give_notice(ends_at)
        if self._agent.command and (name := self._settings.warn_signal):
            self._agent.command.warn(signal.Signals[f"SIG{name}"])

    async def _show_stacks(self, outcome: Outcome) -> None:
        attempt, found = self._policy.attempt, await self._server.gather_stacks()
        self._agent.console.say(f"the job has stalled\n{grouped(found.stacks, self._status().nodes, found.silent)}")
        if attempt == self._policy.attempt:
            self._decide(events.StacksShown(self._progress.explained_stall(outcome)))

    async def _stop_attempt(self, outcome: Outcome) -> None:
        agent, self._began_at = self._agent, steady_time()
        agent.console.say(summary.cut_short_line(outcome, self._policy.attempt))
        stopping = agent.stop_command(_PARTING_SECONDS) if outcome.reason == "node-lost" else agent.stop_command()
        await asyncio.gather(stopping, self._server.gather_logs(_LOG_SECONDS / 4))
        self._decide(events.AttemptStopped())

    # What others learn

    def _remark(self) -> None:
        for remark in [it for it in summary.remarks(self._members.nodes) if it not in self._remarked]:
            self._remarked.add(remark)
            self._agent.console.say(remark)

    def _note_nodes(self) -> None:
        nodes = self._members.nodes
        hosts = tuple(dict.fromkeys([*self._recorder.record.hosts, *(node.join.host for node in nodes)]))
        self._recorder.note(nodes=len(nodes), hosts=hosts, ends_at=self._policy.clock.ends_at)

    def _status(self) -> ClusterStatus:
        status = self._accounting.status(self._recorder.record.state, self._members.nodes, self._demand)
        nodes, spares = map(self._progress.ranks.shown_in, status.nodes), (it.name for it in self._members.spares)
        return replace(status, nodes=tuple(nodes), spares=tuple(spares), attempt=self._policy.attempt)

    def _avoidable(self, name: str) -> Iterator[str]:
        """The flags with which this node would not be held just now."""
        member, demand, settings = self._members.present.get(name), self._demand, self._settings
        if not (member and member.up and self._is_up.is_set()):
            return
        is_at_work = demand.busy or self._spec.command or any(it.working for it in self._policy.clients)
        if not (is_at_work or settings.idle or self._spec.owned):
            yield "--idle"
        is_idle = member.up.node_id in demand.idle_nodes
        if is_idle and not settings.release_after and self._policy.scale_down.could_free(member):
            yield "--release-after"

    async def _access(self, node: str | None) -> Access:
        await self._is_up.wait()
        assert self._node
        if node:  # its variables stay in a file there, since they may hold secrets
            notes = (it.up.note for it in self._members.nodes if it.name == node and it.up)
            return Access(self._recorder.record, {}, "", next(notes, ""))
        environ = {**{name: os.environ[name] for name in _PATHS if name in os.environ}, **self._node.changes}
        return Access(self._recorder.record, environ, machine_id(), self._note)
