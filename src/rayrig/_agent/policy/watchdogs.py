"""The parts of the policy that end what is stuck."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rayrig._agent.policy.events import Action, Refuse, Say, Send, ShowStacks
from rayrig._base.model.failure import Failure
from rayrig._base.model.node import Demand, Pending
from rayrig._base.units import count, format_duration
from rayrig._run.agent_spec import AgentSpec
from rayrig._run.outcome import Outcome
from rayrig._transport.tcp.messages import Trouble, Watch

# Long enough for a node that has just registered to be counted, and for a program to give up by itself.
STUCK_FOR = 6
WARN_AFTER = 13
STARVED_FOR = 20
_MOST_STARVED_TOLD = 3
_LONGEST_TICK = 5
_FAILING_SECONDS = 30


class Stall:
    """Ends a command that has made no progress for too long."""

    def __init__(self, limit: float | None, host: str) -> None:
        self._limit, self._host = limit or math.inf, host
        self._progress: object = None
        self._silent_for, self._looked_at = 0.0, math.inf

    def judge(self, progress: object, now: float) -> Iterator[Action]:
        # While the whole job is suspended there are no ticks, and that time does not count.
        passed, self._looked_at = min(max(0, now - self._looked_at), _LONGEST_TICK), now
        self._silent_for, self._progress = self._silent_for + passed if progress == self._progress else 0, progress
        if self._silent_for >= self._limit:
            cause, self._limit = f"the job has made no progress for {format_duration(self._limit)}", math.inf
            failure = Failure(phase="run", host=self._host, cause=cause, remedy="--stall sets that time.")
            yield ShowStacks(Outcome.of_failure(failure, "stalled"))


class Refusal(NamedTuple):
    """A request that no node can meet has been made to raise in one of a command's processes."""

    failure: Failure
    at: float

    def explain(self, outcome: Outcome, now: float) -> Outcome:
        """A command that fails soon afterwards has failed of it."""
        is_the_cause = outcome.reason == "failed" and now - self.at < _FAILING_SECONDS
        return Outcome.of_failure(self.failure, "stalled") if is_the_cause else outcome


class Impossible:
    """Has a request that no node can meet raise in the process that is blocked on it, and warns the others."""

    def __init__(self, spec: AgentSpec, host: str) -> None:
        self._spec, self._host = spec, host
        self._pending_since: dict[str, float] = {}  # by request; infinite once it has been told
        self._stuck_since: dict[str, float] = {}  # by driver
        self._refusal: Refusal | None = None  # the latest, of the run's own command

    def judge(self, demand: Demand, clients: Sequence[Watch], now: float, given_back: int = 0) -> Iterator[Action]:
        if self._spec.settings.wait_for_resources:
            return
        impossible = {waiting.request: waiting for waiting in demand.pending if waiting.impossible}
        self._pending_since = {request: self._pending_since.get(request, now) for request in impossible}
        self._stuck_since = {driver: self._stuck_since.get(driver, now) for driver in demand.stuck}
        programs = {driver: driver.rpartition("/")[2] for driver in demand.stuck}
        for driver in _due(self._stuck_since, now - STUCK_FOR):
            failure = self._failure(demand.stuck[driver], given_back)
            own = [it for it in clients if it.program == programs[driver]]
            yield from (Send(it, Trouble(failure, reason="stalled")) for it in own)
            self._pending_since[demand.stuck[driver].request] = math.inf
            if programs[driver] == self._spec.id and self._spec.command:
                self._refusal = Refusal(failure, now)
            elif not any(it.working for it in own):  # an attached program interrupts itself
                continue
            self._stuck_since[driver] = now  # it may block again
            yield Refuse(driver, f"{failure.cause}\n{failure.remedy}")
        for request in _due(self._pending_since, now - WARN_AFTER):
            failure = self._failure(impossible[request], given_back)
            others = (it for it in clients if not it.bystander and it.program not in programs.values())
            yield from (Send(client, Trouble(failure, fatal=False)) for client in others)
            if self._spec.id not in programs.values():
                yield Say(f"warning: {failure}")

    def explain(self, outcome: Outcome, now: float) -> Outcome:
        return self._refusal.explain(outcome, now) if self._refusal else outcome

    def _failure(self, waiting: Pending, given_back: int) -> Failure:
        remedy = "Ask for less or start a larger cluster. With --wait-for-resources it waits for new nodes."
        if given_back and not self._spec.settings.max_nodes:
            remedy = (
                f"It has given back {count(given_back, 'node')}. --min-nodes keeps them, and --max-nodes asks again."
            )
        return Failure(
            phase="run",
            host=self._host,
            cause=f"a program asks for {waiting.request}, which can never run: {waiting.reason}",
            remedy=remedy,
        )


class Starved:
    """Warns of a request that waits while nothing changes, since those who wait for it may hold what it needs."""

    def __init__(self) -> None:
        self._waiting: list[Pending] = []
        self._since = math.inf
        self._told: set[str] = set()

    def judge(self, demand: Demand, clients: Sequence[Watch], now: float) -> Iterator[Action]:
        waiting = sorted((it for it in demand.pending if not it.impossible), key=lambda it: it.request)
        if waiting != self._waiting:
            self._waiting, self._since = waiting, now
        for it in waiting if now - self._since >= STARVED_FOR else ():
            if it.request not in self._told and len(self._told) < _MOST_STARVED_TOLD:
                self._told.add(it.request)
                cause = f"a request for {it.request} has waited for {format_duration(now - self._since)}: {it.reason}"
                failure = Failure(phase="run", host="Ray", cause=cause)
                yield from (Send(to, Trouble(failure, fatal=False)) for to in clients if not to.bystander)
                yield Say(f"warning: {cause}")


def _due(since: dict[str, float], latest: float) -> list[str]:
    """Each only once."""
    due = [key for key, began in since.items() if began <= latest]
    since.update(dict.fromkeys(due, math.inf))
    return due
