"""What an agent asks of the scheduler whose job it is in. Each errand is a command, and runs outside any container."""

import asyncio
import itertools
import math
import time
from collections.abc import Callable

import msgspec

from rayrig._agent.agent import Agent
from rayrig._agent.clock import Clock
from rayrig._host.children import output_of
from rayrig._links.messages import Errand, ErrandDone
from rayrig._model.placement import JobNews

_ANSWER_SECONDS = 20
_LOOK_SECONDS = 60
_LEAD_SECONDS = 3
_GIVING_UP_SECONDS, _GIVING_UP_LOOK_SECONDS = 1800, 15  # Slurm takes five minutes as a rule


class Liaison:
    def __init__(self, agent: Agent, hear: Callable[[JobNews], None] = lambda news: None) -> None:
        self._hear, agent.on_errand_done = hear, self._on_done
        self._agent, self._command = agent, agent.ticket.placement.liaison
        self._is_in_a_container = bool(agent.settings.wrap) and agent.ticket.role == "head"
        self._gives_notice = bool(agent.settings.warn_signal or agent.settings.restarts)
        self._numbers = itertools.count()
        self._under_way: dict[int, asyncio.Future[str]] = {}
        self._asking: asyncio.Future[str] | None = None
        self._own_step: asyncio.Task[None] | None = None

    async def follow(self, clock: Clock) -> None:
        """Just before we act on the job's time limit, which may have been moved. For a notice, now and then too."""
        placement, settings = self._agent.ticket.placement, self._agent.settings
        if placement.size == 1 or placement.divided:
            self.listen_for_notice()
        if not clock.schedulers_end:
            await self.ask()
        if settings.warn_signal and not clock.ends_at:
            self._agent.console.say("warning: --warn-signal has no effect before a time limit, since the job has none")
        while self._command:
            soon = time.time() + _LEAD_SECONDS
            longest = _LOOK_SECONDS if self._gives_notice else math.inf
            await asyncio.sleep(min(longest, clock.next_moment(soon + 1) - soon))
            await self.ask()

    def listen_for_notice(self) -> None:
        """For a head without other nodes. Slurm tells only a job's steps that the grace time has begun."""
        if self._gives_notice and self._agent.ticket.placement.rank is None and not self._own_step:
            self._own_step = self._agent.in_background(self._wait_for_a_signal())

    async def close(self) -> None:
        """Slurm keeps the node for seconds more if a step's srun is killed."""
        if self._own_step:
            self._own_step.cancel()
            await asyncio.wait([self._own_step])

    async def ask(self) -> JobNews | None:
        """Those who ask at the same time get one answer."""
        if not self._asking or self._asking.done():
            self._asking = asyncio.ensure_future(self.run("news"))
        try:
            news = msgspec.json.decode((await asyncio.shield(self._asking)).rpartition("\n")[2], type=JobNews)
        except msgspec.DecodeError:
            return None
        self._hear(news)
        return news

    async def is_in_grace_time(self) -> bool:
        news = await self.ask()
        return bool(news and news.is_preempted and news.is_running and time.time() < (news.ends_at or 0))

    async def sees_the_head_given_up(self, is_back: Callable[[], bool]) -> bool:
        """False if it comes back or the job ends first, or if the scheduler keeps that host."""
        ask_at, deadline = 0.0, time.monotonic() + _GIVING_UP_SECONDS
        while self._command and (now := time.monotonic()) < deadline and not (self._agent.was_signalled or is_back()):
            if now >= ask_at:
                news, ask_at = await self.ask(), now + _GIVING_UP_LOOK_SECONDS
                if news and (news.is_headless or not news.is_running):
                    return news.is_running
            await asyncio.sleep(0.25)
        return False

    async def _wait_for_a_signal(self) -> None:
        if self._command:
            await self.run("wait", seconds=None)
            await self.ask()

    async def run(
        self, *words: str, seconds: float | None = _ANSWER_SECONDS, is_for_the_supplier: bool = False, given: str = ""
    ) -> str:
        """Returns what it prints, which is why it has failed."""
        agent = self._agent
        if not (command := agent.ticket.placement.supplier if is_for_the_supplier else self._command):
            return "there is no scheduler here that rayrig can ask"
        if not self._is_in_a_container or agent.ticket.output == "detached":
            return await output_of(agent.children.start, [*command, *words], seconds, given)
        done = self._under_way[number := next(self._numbers)] = asyncio.get_running_loop().create_future()
        agent.console.emit(Errand(number, words, seconds, is_for_the_supplier, given))
        await asyncio.wait([done], timeout=seconds and seconds + 5)
        del self._under_way[number]
        return done.result() if done.done() else "there was no answer from outside the container"

    def _on_done(self, errand: ErrandDone) -> None:
        if done := self._under_way.get(errand.number):
            done.set_result(errand.output)
