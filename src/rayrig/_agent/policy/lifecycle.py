"""What the head does about each event, from the meeting of its nodes to the end of its last attempt on them.

Nodes join, fail and answer in any order, and a command often fails of a dead node before the news of that death has
come. Handlers that acted on sockets and timers would have more orders than any lab could try. So the policy has no
clock, socket or process: it is given one event and the time, and returns actions. Tests drive it through any order.

A lost node goes this way. The head's server sees its socket close, and tells us `Lost`. `_lose` takes it out, and
`_do_without` brings in a spare or carries on if --min-nodes allows. Otherwise `_cut_short` has the command stopped
(STOP), `_check` asks the nodes that are left and has a new agent started on the lost host (CHECK), and `_choose`
begins the next attempt (START). If those nodes will not do, the policy returns an Outcome, and `head/last_word.py`
asks `_run/recovery.py` whether to requeue the job.

The methods yield their actions. `decide` stops at the first Outcome, so no code after such a yield is run.

`Phase` draws the states.
"""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

from rayrig._agent.policy import events
from rayrig._agent.policy.clock import Clock
from rayrig._agent.policy.events import Action, Event
from rayrig._agent.policy.gatherings import Gatherings
from rayrig._agent.policy.members import Duty, Member, Members
from rayrig._agent.policy.preflight import Preflight
from rayrig._agent.policy.scale_down import ScaleDown
from rayrig._agent.policy.scale_up import ScaleUp
from rayrig._agent.policy.watchdogs import Impossible, Stall, Starved
from rayrig._base.errors import RayrigError
from rayrig._base.model.failure import Failure, failure_of
from rayrig._base.model.node import Demand, Drained, GcsUp
from rayrig._base.model.placement import JobNews
from rayrig._base.model.ray_config import RayConfig
from rayrig._base.units import count, listed
from rayrig._run.agent_spec import AgentSpec
from rayrig._run.outcome import CUT_SHORT, SIGNAL_LAG, TERMINATED, Outcome
from rayrig._run.phase import Phase
from rayrig._run.record import MOST_FRUITLESS, ClusterRecord
from rayrig._transport.stdio.messages import Unstarted
from rayrig._transport.tcp.messages import (
    Checked,
    GivenBack,
    HealthCheck,
    Reconfigure,
    Stop,
    StopProgram,
    Trouble,
    Watch,
)

ANSWER_SECONDS = 30  # at the preflight, and to a health check
_MOST_ALIKE = 3  # remarks, however many nodes make them
_NEWS_SECONDS = 2  # for that of a death to reach us
_PAUSE_SECONDS = 2  # after a start that has failed, so that one passing fault does not use up the restarts
_UNLUCKY_AFTER = 600  # a quiet job that loses a node after this long may well have been at work
_AFTERMATH_SECONDS = 120  # a command that fails this soon after a loss has failed of it


class Policy:
    """The state machine of a cluster, from the meeting of its nodes to the end of its last attempt on them."""

    def __init__(self, spec: AgentSpec, host: str, now: float) -> None:
        self._spec, self._settings, self._host = spec, spec.settings, host
        self.members, self.clock = Members(spec.placement), Clock(spec, host, now)
        self.clients: list[Watch] = []
        self.phase = Phase.INSPECT
        self.attempt = spec.attempt
        self.first_gpus = spec.record.gpus if spec.record else ()  # of each node of the first attempt
        self.ray_address: str | None = None
        self.was_asked_to_stop = False
        self._cannot_restart_in_place = False  # though the attempt was cut short
        self._has_carried_on = False  # this attempt has lost one of the job's own nodes, as --min-nodes allows
        self.at_fault: set[str] = set()  # the hosts that have failed this attempt
        self._preflight, self._gatherings = Preflight(self.members), Gatherings(self.members)
        self._scale_up, self.scale_down = ScaleUp(spec, self.members), ScaleDown(spec, self.members, self._dismiss)
        self._impossible, self._starved = Impossible(spec, host), Starved()
        self._stall = Stall(self._settings.stall, host)
        self._soonest, self._deadline = now, now + self._settings.start_timeout  # for the present phase's end
        self._reconfigure: Reconfigure | None = None
        self._last_loss: tuple[Failure, float] | None = None  # and when; at minus infinity it excuses no failure
        self._last_outcome: Outcome | None = None  # of the attempt that is being judged or replaced
        self._unanswered: set[Member] = set()  # in the health check
        self.fruitless = spec.record.fruitless if spec.record else 0  # attempts in a row
        self._fruitless_until = -math.inf  # a loss before then adds to those; progress sets it to minus infinity
        self._remarks = Counter[str]()
        self._has_a_queue = bool(spec.placement.scheduler_client)

    @property
    def may_run_again(self) -> bool:
        return self.attempt <= self._settings.restarts and self.fruitless < MOST_FRUITLESS

    @property
    def is_under_way(self) -> bool:
        """Whether a command has been started, and no later start of Ray is going on."""
        return self.phase in (Phase.RUN, Phase.JUDGE) or bool(self._last_outcome)

    def seat_the_head(self, own: Member) -> None:
        """Begin the meeting, with the head's own node as its first member."""
        self.members.add(own)
        self.phase = Phase.MEET

    def end(self) -> None:
        """Take note of an outcome that was not the policy's own, such as a signal."""
        self.phase = Phase.ENDED

    def is_cancelled(self, now: float, *, was_signalled: bool) -> bool:
        """By the user, perhaps after the outcome. A restart would undo that."""
        return self.was_asked_to_stop or (was_signalled and not self.clock.is_past_the_jobs_end(now))

    def concluded(self, record: ClusterRecord, outcome: Outcome, now: float, *, was_signalled: bool) -> ClusterRecord:
        """The record with this last word, and with all that `recovery.decide` needs to know of it."""
        is_cancelled = self.is_cancelled(now, was_signalled=was_signalled)
        is_stall_curable = self._cannot_restart_in_place and outcome.reason == "stalled"
        return record.ended(
            outcome, is_cancelled=is_cancelled, is_stall_curable=is_stall_curable, fruitless=self.fruitless
        )

    def decide(self, event: Event, now: float) -> list[Action]:
        actions = list(self._gatherings.decide(event, now))
        self.was_asked_to_stop |= isinstance(event, Stop)
        if isinstance(event, events.Remarked) and self._remarks[event.text] < _MOST_ALIKE:
            self._remarks[event.text] += 1
            actions.append(events.Say(f"warning: {event.member.name}: {event.text}"))
        if self.phase != Phase.ENDED:
            for action in self._about_the_cluster(event, now):
                actions.append(action)
                if isinstance(action, Outcome):
                    break
        elif isinstance(event, events.Joined):
            actions.append(events.Send(event.member, Stop()))
        if isinstance(event, events.Lost) and event.is_gone and event.member in self.members:
            self.members.remove(event.member)
        if actions and isinstance(actions[-1], Outcome):
            self.phase = Phase.ENDED
        return actions

    def _about_the_cluster(self, event: Event, now: float) -> Iterator[Action]:
        match event:
            case events.Joined(member):
                self._scale_up.note(member, now)
                self.scale_down.note(member, now)
                yield from self._admit(member, now)
            case Unstarted(hosts, failure):
                self._preflight.recalled -= {*hosts}
                if absent := self.members.give_up_on(hosts):
                    self._blame(absent)
                    yield from self._do_without(failure, now)
            case events.Answered(member, Checked() as answer):
                self._preflight.hear(member, answer)
                self._blame_if_damaged(member)
                if member.faults and self.phase == Phase.CHECK:
                    yield from self._preflight.recall_if_short()
                elif member.faults and self.phase != Phase.STOP:  # in `stop`, the preflight is about to ask again
                    yield from self._preflight.remarks(self.members.employed)
            case events.Answered(member, HealthCheck(damage)):
                member.note_damage(damage)
                self._blame_if_damaged(member)
                self._unanswered.discard(member)
            case GcsUp(address) if self.phase in (
                Phase.START,
                Phase.RECONFIGURE,
            ):  # if the head starts again, so do the others
                self.ray_address = address
                self._scale_up.begin_anew()
                yield from self.scale_down.begin_anew()
                for member in list(self.members.present.values())[1:]:
                    yield from self._start(member)
            case events.Started(member, up) if member in self.members and up.ray_address == self.ray_address:
                member.up, member.failed_starts = None if member.is_spare else up, 0
                member.report(up.status)
                self.members.starting.discard(member)
            case events.Lost(member, failure, stays=stays):
                yield from self._lose(member, failure, now, stays=stays)
            case events.Disturbed(member, failure) if member.up:
                yield from self._excuse_the_command(failure, f"warning: {failure}", now)
            case events.Resetting(member) if self.phase == Phase.CHECK and member in self._preflight.awaited:
                self._deadline = max(self._deadline, now + ANSWER_SECONDS)
                yield from self._preflight.note_reset(member)
            case events.Reconfigured(config) if self.phase == Phase.RUN:
                yield from self._change_config(Reconfigure(config), now)
            case events.CommandEnded(outcome) if self.phase in (Phase.RUN, Phase.RECONFIGURE):
                outcome = outcome if self._excuse(now) else self._impossible.explain(outcome, now)
                yield from self._judge(self.clock.explain(outcome, now, was_stopped=False), now)
            case events.StacksShown(outcome) if self.phase in (Phase.RUN, Phase.RECONFIGURE):
                yield from self._cut_short(outcome, now)
            case events.AttemptStopped() if self.phase == Phase.STOP:
                yield from self._check(now)
            case Demand():
                yield from self._on_demand(event, now)
            case Drained() | events.Shrunk():
                yield from self.scale_down.hear(event, now)
            case events.JobSubmitted() | events.JobOver():
                yield from self._scale_up.hear(event, now)
            case events.AskedToGiveBack(asker, host):
                is_up, refusal = self.phase == Phase.RUN, events.Send(asker, GivenBack("the cluster is starting"))
                yield from self.scale_down.ask(asker, host, now) if is_up else [refusal]
            case JobNews():
                self._has_a_queue &= event.is_a_batch_job
                self.clock.hear(event)
            case events.GotSomewhere():
                self.fruitless, self._fruitless_until = 0, -math.inf
            case events.Tick(progress):
                yield from self._on_tick(progress, now)
            case _:
                yield from self._about_clients(event)
        yield from self._move_on(now)

    def _about_clients(self, event: Event) -> Iterator[Action]:
        match event:
            case events.Came(client):
                self.clients.append(client)
            case events.Left(client):
                self.clients.remove(client)
                if client.owner:
                    yield Outcome(0, "finished")
            case Stop():
                yield Outcome(TERMINATED, "cancelled") if self._spec.command else Outcome(0, "finished")
            case StopProgram(program):
                yield from (events.Send(client, event) for client in self.clients if client.program == program)

    def _enter(self, phase: Phase, now: float, *, at_most: float, at_least: float = 0) -> None:
        self.phase, self._soonest, self._deadline = phase, max(self._soonest, now + at_least), now + at_most

    def _move_on(self, now: float) -> Iterator[Action]:
        members = self.members
        if now < self._soonest:
            return
        if self.phase == Phase.MEET and members.are_all_here:
            yield from self._share_out(now)
        elif self.phase == Phase.CHECK and self._preflight.has_heard_enough:
            yield from self._choose(now)
        elif self.phase == Phase.START and not members.starting:
            self._enter(Phase.RUN, now, at_most=self._settings.start_timeout if self._spec.owned else math.inf)
            self.clock.start_running(now)
            self._fruitless_until = now + _UNLUCKY_AFTER
            yield events.Run()
        elif self.phase == Phase.RECONFIGURE and not members.starting:
            self._enter(Phase.RUN, now, at_most=math.inf)
            yield events.RunOn()
        elif self.phase == Phase.JUDGE and not self._unanswered:
            yield from self._close_health_check(now)

    def _on_tick(self, progress: object, now: float) -> Iterator[Action]:
        for action in self.clock.tick(now):
            if not isinstance(action, Outcome):
                yield action
            elif self.phase == Phase.JUDGE or (
                self.phase in (Phase.STOP, Phase.CHECK) and self._is_time_left(action, now)
            ):
                pass  # the attempt that it was meant for is over
            else:
                yield from self._cut_short(action, now)
        if self.phase == Phase.RUN:
            yield from self._stall.judge(progress, now)
            yield from self.scale_down.tick(now, self.clock.ends_at)
        if now >= self._deadline:
            yield from self._time_out(now)

    def _time_out(self, now: float) -> Iterator[Action]:
        seconds, members = self._settings.start_timeout, self.members
        self._deadline = now + seconds
        if self.phase == Phase.MEET:
            remedy = "Check that rayrig starts there and can reach the head. --start-timeout waits longer."
            self._blame(absent := members.give_up_on())
            failure = self._failure(f"did not join within {seconds:g} s", remedy, host=listed(absent))
            yield from self._do_without(failure, now)
        elif self.phase in (Phase.START, Phase.RECONFIGURE):
            late = [member for member in members.present.values() if member in members.starting]
            cause, remedy = f"Ray did not start within {seconds:g} s", "--start-timeout waits longer."
            if members.head in late:
                yield from self._lose(members.head, self._failure(cause, remedy), now, stays=True)
            else:
                yield from self._lose_all(late, cause, remedy, now)
        elif self.phase in (Phase.CHECK, Phase.JUDGE):
            silent = (self._preflight.awaited if self.phase == Phase.CHECK else self._unanswered) - {members.head}
            self._preflight.awaited, self._preflight.recalled = set(), set()
            self._unanswered.discard(members.head)
            late = [member for member in members.present.values() if member in silent]
            yield from self._lose_all(late, f"has not answered for {ANSWER_SECONDS} s", "", now)
        elif self.phase == Phase.STOP:
            yield from self._check(now)
        elif not any(client.owner for client in self.clients):
            failure = self._failure("the program that asked for this cluster never connected")
            yield Outcome.of_failure(failure, "not-started")

    def _on_demand(self, demand: Demand, now: float) -> Iterator[Action]:
        dead = set(demand.dead_nodes)
        for member in [it for it in self.members.present.values() if it.up and it.up.node_id in dead]:
            failure = self._failure("Ray has declared this node dead", host=member.name)
            yield from self._lose(member, failure, now, stays=self.may_run_again and not member.is_optional)
        if self.phase == Phase.RUN:
            if demand.has_heard and self._settings.restarts:
                self.clock.note_that_train_has_heard()
            yield from self.clock.idle(now, is_busy=demand.busy or any(client.working for client in self.clients))
            yield from self.scale_down.judge(demand.idle_nodes, now)
            yield from self._scale_up.judge(demand, now, self.clock.ends_at)
            yield from self._impossible.judge(demand, self.clients, now, self.scale_down.given_back)
            yield from self._starved.judge(demand, self.clients, now)

    # Bringing nodes in

    def _admit(self, member: Member, now: float) -> Iterator[Action]:
        self.members.add(member)
        head, theirs = self.members.head, member.join.versions
        if differing := [name for name, version in head.join.versions.items() if theirs.get(name) != version]:
            there = ", ".join(f"{name} {theirs.get(name)}" for name in differing)
            here = ", ".join(f"{name} {head.join.versions[name]}" for name in differing)
            cause, remedy = f"has {there}, and the head {head.name} has {here}", "Use one environment on all nodes."
            failure = Failure(phase="check", host=member.name, cause=cause, remedy=remedy)
            yield events.Send(member, Trouble(failure))  # its own user may be reading there
            yield from self._lose(member, failure, now)
            return
        if self._reconfigure:
            yield events.Send(member, self._reconfigure)
        if self._settings.spares and member.is_optional and not member.join.added:
            self.members.keep_a_latecomer(member)
        if member.is_spare:  # it has missed the preflight's opening
            yield from self._preflight.ask(member)
        if self.ray_address:
            yield from self._start(member)

    def _share_out(self, now: float) -> Iterator[Action]:
        members, settings = self.members, self._settings
        try:
            members.share_out(settings.gpus, settings.spares)
        except RayrigError as error:
            yield Outcome.of_failure(failure_of(error, self.phase, self._host))
        if self._last_loss and members.hoped_for < self._fewest:  # several ranks, one node
            yield from self._end_for(self._last_loss[0], now)
        elif settings.restarts or settings.spares:
            yield from self._check(now)
        else:
            self.phase = Phase.START
            yield events.StartNode(members.head)

    def _check(self, now: float) -> Iterator[Action]:
        self._enter(Phase.CHECK, now, at_most=ANSWER_SECONDS)
        if self._last_outcome:  # each node ends its Ray, and keeps the config that the command will ask for
            reconfigure = self._reconfigure or Reconfigure(RayConfig())
            yield from (events.Send(member, reconfigure) for member in self.members.present.values())
        yield from self._preflight.open()

    def _choose(self, now: float) -> Iterator[Action]:
        chosen, last = self._preflight.choose(), self._last_outcome
        yield from self._preflight.remarks(chosen)
        must_leave_a_broken_gpu = last and self._has_a_queue and not self._preflight.has_replaced_the_damaged(chosen)
        short = [it for it in self.members.seated if it.has_lost_gpus] if len(chosen) < self._fewest else []
        if short := short or self._preflight.short_of(self.first_gpus, chosen, self._settings):
            self.at_fault |= {member.join.host for member in short}
            cause = "it has fewer GPUs than the run began with, so the run does not go on there"
            self._last_loss = (self._failure(cause, host=listed([it.name for it in short])), now)
            yield from [events.Say(f"warning: {self._last_loss[0]}")] if last else []
        if len(chosen) < self._fewest or must_leave_a_broken_gpu or short:
            self._cannot_restart_in_place = bool(last)
            if last:
                yield last
            assert self._last_loss
            yield self._outcome_for(self._last_loss[0])
        self.first_gpus = self.first_gpus or tuple(member.gpu_count(self._settings) for member in chosen)
        if last:
            self.attempt, self._last_outcome, self._last_loss, self.at_fault = self.attempt + 1, None, None, set()
            self.clock.begin(now, may_run_again=self.may_run_again)
            self._stall = Stall(self._settings.stall, self._host)
            yield events.RunAgain(last)
        self.members.employ(chosen)
        self._has_carried_on = False
        self._enter(Phase.START, now, at_most=self._settings.start_timeout)
        yield events.StartNode(self.members.head)

    def _start(self, member: Member) -> Iterator[Action]:
        member.up = None
        if member.is_optional and not member.share:
            self.members.share_with(member)
        if self._is_waited_for(member):
            self.members.starting.add(member)
        yield events.StartNode(member)

    def _is_waited_for(self, member: Member) -> bool:
        """An added node is waited for only once it may be making up for a lost one."""
        if member.is_optional:
            return self._has_carried_on and self.phase != Phase.RUN and not member.join.driver_only
        return bool(member.share) and not member.is_spare

    def _change_config(self, reconfigure: Reconfigure, now: float) -> Iterator[Action]:
        self._enter(Phase.RECONFIGURE, now, at_most=self._settings.start_timeout)
        self.ray_address, self._reconfigure = None, reconfigure
        head, *others = self.members.present.values()
        self.members.starting = {*self.members.employed}
        yield from (events.Send(member, reconfigure) for member in others)
        yield events.StartNode(head)

    # Losing nodes

    @property
    def _fewest(self) -> int:
        return min(self._settings.min_nodes or self.members.wanted, max(self.members.wanted, 1))

    def _lose(self, member: Member, failure: Failure, now: float, *, stays: bool = False) -> Iterator[Action]:
        is_between_attempts = self.phase in (Phase.STOP, Phase.CHECK)
        if member not in self.members or (stays and (is_between_attempts or member.is_spare)):
            return
        if member.is_leaving:
            yield from self.scale_down.let_go(member, now)
            return
        if member is self.members.head:
            if self.phase == Phase.START:
                self._last_loss = (failure, now)
                self._note_failure(member)
            yield from self._end_for(failure, now) if stays else [Outcome.of_failure(failure)]
            return
        if member.is_optional:
            yield from self._lose_an_added_node(member, failure, now)
            return
        was_at_work = not (member.is_spare or is_between_attempts)
        self._take_out(member, stays=stays)
        if was_at_work:
            yield from self._do_without(failure, now)
        else:
            self._last_loss = (failure, -math.inf) if is_between_attempts else self._last_loss
            yield events.Say(f"warning: {failure}" if is_between_attempts else f"warning: a spare is lost: {failure}")
        if not stays:
            yield self._dismiss(member)
        elif self.ray_address:
            yield events.StartNode(member)  # as a spare, which ends what is left of its Ray

    def _lose_an_added_node(self, member: Member, failure: Failure, now: float) -> Iterator[Action]:
        was_at_work = (member.up or member in self.members.starting) and not member.join.driver_only
        yield from self._scale_up.note_loss(member, str(failure), now)
        yield self._dismiss(member)
        if not was_at_work:
            return
        if (
            self._has_carried_on
            and self.members.hoped_for < self._fewest
            and self.phase in (Phase.START, Phase.RUN, Phase.RECONFIGURE)
        ):
            yield from self._do_without(failure, now)  # it had made up for one of the job's own nodes
        else:
            yield from self._excuse_the_command(failure, f"a node has left: {failure}", now)

    def _excuse_the_command(self, failure: Failure, news: str, now: float) -> Iterator[Action]:
        """The cluster goes on after this failure. But if the command fails of it, the fault is not its own."""
        is_news = not self._last_loss or self._last_loss[0] != failure or now > self._last_loss[1] + _NEWS_SECONDS
        self._last_loss = (failure, now)
        if is_news:
            yield events.Say(news)
        if self.phase == Phase.JUDGE:
            yield from self._end_for(failure, now)

    def _lose_all(self, late: list[Member], cause: str, remedy: str, now: float) -> Iterator[Action]:
        if late and (self._settings.spares or self.phase in (Phase.CHECK, Phase.JUDGE)):
            for member in late:
                yield from self._lose(member, self._failure(cause, remedy, host=member.name), now)
        elif late:  # in one line
            for member in late:
                self._take_out(member, stays=False)
            yield from self._do_without(self._failure(cause, remedy, host=listed([it.name for it in late])), now)
            yield from map(self._dismiss, late)

    def _take_out(self, member: Member, *, stays: bool) -> None:
        """Stop counting on this node, but keep it among those present for its logs."""
        self._note_failure(member)
        member.up, member.has_failed = None, True
        for waiting in (self.members.starting, self._preflight.awaited, self._unanswered):
            waiting.discard(member)
        member.duty = Duty.SPARE if stays else Duty.OPTIONAL

    def _note_failure(self, member: Member) -> None:
        member.failed_starts += self.phase == Phase.START and member in self.members.starting
        self.at_fault.add(member.join.host)

    def _blame_if_damaged(self, member: Member) -> None:
        if member.damage:
            self.at_fault.add(member.join.host)

    def _blame(self, absent: list[str]) -> None:
        """Of a rank that never came, the host may be unknown."""
        self.at_fault |= {name.partition(" ")[0] for name in absent} & {*self._spec.placement.hosts}

    def _dismiss(self, member: Member) -> Action:
        self.members.remove(member)
        self._gatherings.give_up_on(member)
        self._preflight.awaited.discard(member)
        self._unanswered.discard(member)
        return events.Send(member, Stop())

    def _do_without(self, failure: Failure, now: float) -> Iterator[Action]:
        members, self._last_loss = self.members, (failure, -math.inf if self.phase == Phase.MEET else now)
        left, is_running = members.hoped_for, self.phase in (Phase.RUN, Phase.RECONFIGURE)
        is_enough = left >= (self._settings.min_nodes or math.inf) and self.phase != Phase.JUDGE
        can_take_a_spare = self.phase == Phase.START or (is_running and is_enough)
        if self.phase == Phase.MEET and left >= self._spec.placement.size - self._settings.spares:
            yield events.Say(f"warning: a spare takes its place: {failure}")
        elif can_take_a_spare and (spare := members.employ_a_spare(unchecked=self._preflight.awaited)):
            yield events.Say(f"warning: the spare {spare.name} takes its place: {failure}")
            yield from self._start(spare) if self.ray_address else ()
        elif is_enough:
            self._has_carried_on = True
            yield events.Say(f"warning: carrying on with {count(left, 'node')}: {failure}")
        else:
            yield from self._end_for(failure, now)

    # Ending an attempt

    def _outcome_for(self, failure: Failure) -> Outcome:
        """What does not start at the first attempt is more likely set up wrongly than broken."""
        has_run = self.phase in (Phase.RUN, Phase.RECONFIGURE, Phase.JUDGE) or (
            self.attempt > 1 and bool(self._settings.restarts)
        )
        return Outcome.of_failure(failure, "node-lost" if has_run else "not-started")

    def _end_for(self, failure: Failure, now: float) -> Iterator[Action]:
        outcome = self._outcome_for(failure)
        yield from self._cut_short(outcome, now) if outcome.reason == "node-lost" else [outcome]

    def _excuse(self, now: float) -> Failure | None:
        """The loss for which a command that fails just now would run again."""
        loss = self._last_loss
        return loss[0] if loss and self.may_run_again and now - loss[1] < _AFTERMATH_SECONDS else None

    def _judge(self, outcome: Outcome, now: float) -> Iterator[Action]:
        """A command often hears of a node's death before we do, and fails of it."""
        if outcome.reason in CUT_SHORT:
            yield from self._cut_short(outcome, now)
        elif outcome.reason != "failed" or not self.may_run_again:
            yield outcome
        elif loss := self._excuse(now):
            yield from self._end_for(loss, now)
        else:
            self._enter(Phase.JUDGE, now, at_least=_NEWS_SECONDS, at_most=ANSWER_SECONDS)
            self.clock.stop_running()
            self._last_outcome = outcome
            self._unanswered = {*self.members.employed}
            yield from (events.Send(member, HealthCheck()) for member in self.members.employed)

    def _close_health_check(self, now: float) -> Iterator[Action]:
        assert self._last_outcome
        if broken := [member for member in self.members.employed if member.damage]:
            first = min(broken, key=lambda member: member.place)
            failure = Failure(phase="run", host=first.name, cause="; ".join(first.damage))
            self._last_loss = (failure, now)
            yield from self._end_for(failure, now)
        else:
            yield self._last_outcome

    def _is_time_left(self, outcome: Outcome, now: float) -> bool:
        return bool(self._last_outcome) and self.clock.has_time_for_another(outcome, now)

    def _count_if_fruitless(self, outcome: Outcome, now: float) -> Iterator[Action]:
        is_lost_early = outcome.reason == "node-lost" and now < self._fruitless_until
        is_stalled = outcome.reason == "stalled" and self._fruitless_until > -math.inf
        had_restarts, self.fruitless = self.may_run_again, self.fruitless + 1 if is_lost_early or is_stalled else 0
        if had_restarts and not self.may_run_again:
            yield events.Say(f"warning: {MOST_FRUITLESS} attempts in a row have made no progress, so none follows")

    def _cut_short(self, outcome: Outcome, now: float) -> Iterator[Action]:
        if self.phase in (Phase.RUN, Phase.RECONFIGURE, Phase.JUDGE):
            yield from self._count_if_fruitless(outcome, now)
        is_possible_here = self.phase not in (Phase.MEET, Phase.STOP, Phase.CHECK) and self.clock.has_time_for_another(
            outcome, now
        )
        if self.scale_down.has_unseated and len(self.members.seated) + len(self.members.gone) < self._fewest:
            is_possible_here = False
        if not (self.may_run_again and is_possible_here):
            self._cannot_restart_in_place = True
            yield (self._last_outcome or outcome) if self.phase in (Phase.STOP, Phase.CHECK) else outcome
            return
        # A scheduler that cancels the job ends its nodes first, so we leave its signal the time to come.
        lag = SIGNAL_LAG if self._spec.placement.job_id else 0
        lag = max(lag, _PAUSE_SECONDS if self.phase == Phase.START else 0)
        self._soonest = now
        self._enter(Phase.STOP, now, at_least=lag, at_most=self._settings.start_timeout)
        self.clock.stop_running()
        self.ray_address, self._last_outcome = None, outcome
        self.members.starting = set()
        for member in self.members.present.values():
            member.up = None
        gone = Trouble(outcome.failure or self._failure("the cluster starts again"), reason=outcome.reason)
        yield from (events.Send(client, gone) for client in self.clients if not client.bystander)
        yield events.StopAttempt(outcome)

    def _failure(self, cause: str, remedy: str = "", **fields: Any) -> Failure:
        return Failure(**{"phase": self.phase, "host": self._host, "cause": cause, "remedy": remedy, **fields})
