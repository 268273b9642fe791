"""The head's watch on the work itself: all signs of progress in one place, and a word when ranks stand still."""

import asyncio
import math
import time
from collections.abc import Sequence

from msgspec.structs import replace

from rayrig._agent.head.server import HeadServer
from rayrig._agent.policy.ranks import Ranks, Seen, Standstill
from rayrig._agent.process.agent import Agent
from rayrig._base.host.steady import steady_time
from rayrig._base.model.failure import Failure
from rayrig._base.model.node import Demand
from rayrig._run.outcome import Outcome
from rayrig._run.run_log import Entry
from rayrig._transport.tcp.messages import Report

_MOST_WARNINGS = 10  # in one attempt
_REPORT_SECONDS = 1.6  # for every node's next one
_AT_THE_START = 2  # rounds of collectives, which setting up a model takes


class Progress:
    """One attempt's progress. Collectives, a rank's own work, finished tasks, saves, compiles and new output count."""

    def __init__(self, agent: Agent, attempt: int, server: HeadServer) -> None:
        self._agent, self._attempt, self._server = agent, attempt, server
        self.ranks = Ranks()
        self._efforts: dict[str, int] = {}  # by node
        self._task_rounds = self._other_work = self._rank_count = 0
        self._told: set[str] = set()
        self._judged_at = 0.0

    @property
    def mark(self) -> object:
        """It differs whenever there has been any."""
        return self.ranks.advances, self.ranks.moves, self._other_work, self._agent.streams.activity()

    @property
    def has_got_somewhere(self) -> bool:
        has_stepped = self.ranks.advances > _AT_THE_START * self._rank_count
        return has_stepped or bool(self._other_work) or self._agent.streams.may_show_progress

    def hear_node(self, name: str, report: Report) -> None:
        self._other_work += report.effort > self._efforts.get(name, 0)
        self._efforts[name] = report.effort or self._efforts.get(name, 0)
        if new := self.ranks.hear(name, report.ranks):
            self._rank_count += len(new)
            self._log(new)

    def hear_ray(self, demand: Demand) -> None:
        self._other_work += demand.task_rounds > self._task_rounds
        self._task_rounds = demand.task_rounds or self._task_rounds

    def tick(self) -> None:
        if (now := steady_time()) - self._judged_at >= 1:
            self._judged_at = now
            for standstill in self.ranks.tick(now):
                if len(self._told) < _MOST_WARNINGS:
                    self._agent.in_background(self._warn_of(standstill))

    async def explained(self, outcome: Outcome) -> Outcome:
        """A command's failure, with the rank that has failed first."""
        failure = await self.who_failed() if outcome.reason == "failed" else None
        return outcome.caused_by(failure) if failure and not self._agent.was_signalled else outcome

    def explained_stall(self, outcome: Outcome) -> Outcome:
        """A stall, on the host of the rank that the others wait for."""
        awaited = next((seen for it in self.ranks.standstills.values() for seen in it.awaited), None)
        if not (awaited and outcome.failure):
            return outcome
        cause = f"{outcome.failure.cause}, waiting for rank {awaited.rank.rank}"
        return outcome.caused_by(replace(outcome.failure, host=awaited.host, cause=cause))

    async def who_failed(self, seconds: float = math.inf) -> Failure | None:
        """The rank that has failed first, for a command that has just failed after running this long."""
        if not self.ranks:
            return None
        ended_at = time.time()
        await asyncio.sleep(_REPORT_SECONDS)
        found = self.ranks.first_to_fail(ended_at, seconds)
        return Failure(phase="run", host=found[0], cause=found[1]) if found else None

    async def _warn_of(self, standstill: Standstill) -> None:
        """Once for each rank and place, since a long save comes again and again."""
        text, place = standstill.told((await self._server.gather_stacks()).stacks if standstill.awaited else ())
        if place not in self._told and not self._agent.is_ending:
            self._told.add(place)
            self._agent.console.say(f"warning: {text}")
            self._server.warn_clients(self._agent.failure(text, host="PyTorch"))
            self._agent.notifier.tell("hang", self._attempt, f"may be hung: {text}")
            if self._agent.recorder:
                self._agent.recorder.log(Entry(kind="Standstill", text=text))

    def _log(self, new: Sequence[Seen]) -> None:
        """For `logs --rank`."""
        workers = [[it.rank.rank, it.host, it.rank.worker] for it in new]
        if self._agent.recorder:
            self._agent.recorder.log(Entry(kind="Ranks", details={"attempt": self._attempt, "workers": workers}))
