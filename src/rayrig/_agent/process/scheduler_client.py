"""What an agent asks of the scheduler whose job it is in. Each call is a command, and runs outside any container."""

import asyncio
import itertools
import math
from collections.abc import Callable

import msgspec

from rayrig._agent.policy.clock import Clock
from rayrig._agent.process.agent import Agent
from rayrig._base.host.children import output_of
from rayrig._base.host.commands import PATIENCE_SECONDS
from rayrig._base.host.steady import steady_time
from rayrig._base.host.threads import in_thread
from rayrig._base.model.placement import JobNews
from rayrig._run import run_log
from rayrig._run.record import ClusterRecord
from rayrig._transport.stdio.messages import Call, CallDone

_ANSWER_SECONDS = 20
_LOOK_SECONDS = 60
_LEAD_SECONDS = 3


class SchedulerClient:
    """Calls the scheduler from inside a job."""

    def __init__(self, agent: Agent, hear: Callable[[JobNews], None] = lambda news: None) -> None:
        self._hear, agent.on_call_done = hear, self._on_done
        self._agent, self._command = agent, agent.spec.placement.scheduler_client
        self._is_in_a_container = bool(agent.settings.wrap) and agent.spec.role == "head"
        self._gives_notice = bool(agent.settings.warn_signal or agent.settings.restarts)
        self._numbers = itertools.count()
        self._under_way: dict[int, asyncio.Future[str]] = {}
        self._asking: asyncio.Future[str] | None = None
        self._own_step: asyncio.Task[None] | None = None

    async def follow(self, clock: Clock) -> None:
        """Just before we act on the job's time limit, which may have been moved. For a notice, now and then too."""
        placement, settings = self._agent.spec.placement, self._agent.settings
        if placement.size == 1 or placement.divided:
            self.listen_for_notice()
        if not clock.schedulers_end:
            await self.ask()
        if settings.warn_signal and not clock.ends_at:
            self._agent.console.say("warning: --warn-signal has no effect before a time limit, since the job has none")
        while self._command:
            soon = steady_time() + _LEAD_SECONDS
            longest = _LOOK_SECONDS if self._gives_notice else math.inf
            await asyncio.sleep(min(longest, clock.next_moment(soon + 1) - soon))
            await self.ask()

    def listen_for_notice(self) -> None:
        """For a head without other nodes. Slurm tells only a job's steps that the grace time has begun."""
        if self._gives_notice and self._agent.spec.placement.rank is None and not self._own_step:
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
        return bool(news and news.is_preempted and news.is_running and steady_time() < (news.ends_at or 0))

    async def insist(self, *words: str, record: ClusterRecord | None = None) -> str:
        """Run a call that must not be lost, for as long as the scheduler is away, and log it with the run.

        Once we have been told to end, it gets no longer than any other. Returns why it has failed.
        """
        record = self._agent.recorder.record if self._agent.recorder and not record else record
        if record:  # first, since a requeue may end us at once
            noting = in_thread(run_log.note, record, "Call", f"asking the scheduler: {' '.join(words)}")
            await asyncio.wait([noting], timeout=1)
        call = asyncio.ensure_future(self.run(*words, seconds=PATIENCE_SECONDS))
        while not (await asyncio.wait([call], timeout=_ANSWER_SECONDS))[0]:
            if self._agent.was_signalled:
                call.cancel()
                return "the scheduler has not answered"
        if record and call.result():
            in_thread(run_log.note, record, "Refusal", call.result())
        return call.result()

    async def _wait_for_a_signal(self) -> None:
        if self._command:
            await self.run("wait", seconds=None)
            await self.ask()

    async def run(
        self,
        *words: str,
        seconds: float | None = _ANSWER_SECONDS,
        is_for_the_node_provider: bool = False,
        given: str = "",
    ) -> str:
        """Returns what it prints, which is why it has failed."""
        agent = self._agent
        if not (command := agent.spec.placement.node_provider if is_for_the_node_provider else self._command):
            return "there is no scheduler here that rayrig can ask"
        if not self._is_in_a_container or agent.spec.output == "detached":
            return await output_of(agent.children.start, [*command, *words], seconds, given)
        done = self._under_way[number := next(self._numbers)] = asyncio.get_running_loop().create_future()
        agent.console.emit(Call(number, words, seconds, is_for_the_node_provider, given))
        await asyncio.wait([done], timeout=seconds and seconds + 5)
        del self._under_way[number]
        return done.result() if done.done() else "there was no answer from outside the container"

    def _on_done(self, call: CallDone) -> None:
        if done := self._under_way.get(call.number):
            done.set_result(call.output)
