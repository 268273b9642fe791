"""An agent's calls to the scheduler whose job it is in. They run outside any container."""

import asyncio
import itertools
from collections.abc import Callable

from rayrig._agent.process.agent import Agent
from rayrig._base.host.commands import PATIENCE_SECONDS
from rayrig._base.host.steady import steady_time
from rayrig._base.host.threads import in_thread
from rayrig._base.model.placement import JobNews
from rayrig._run import calls, run_log
from rayrig._run.record import ClusterRecord
from rayrig._transport.stdio.messages import CallDone, MakeCall

_ANSWER_SECONDS = 20


class SchedulerClient:
    """Calls the scheduler from inside a job. `hear` gets all news of the job, whoever has asked for it."""

    def __init__(self, agent: Agent, hear: Callable[[JobNews], None] = lambda news: None) -> None:
        self._agent, self._hear = agent, hear
        self._numbers = itertools.count()
        self._outside: dict[int, asyncio.Future[calls.Reply]] = {}  # the calls that our launcher is making for us
        self._asking: asyncio.Future[calls.Reply] | None = None

    async def ask(self) -> JobNews | None:
        """How the job stands, or None without an answer. Those who ask at the same time share one call."""
        if not self._asking or self._asking.done():
            self._asking = asyncio.ensure_future(self.call(calls.News()))
        reply = await asyncio.shield(self._asking)
        if news := reply.news if isinstance(reply, calls.Done) else None:
            self._hear(news)
        return news

    async def is_in_grace_time(self) -> bool:
        news = await self.ask()
        return bool(news and news.is_preempted and news.is_running and steady_time() < (news.ends_at or 0))

    async def insist(self, call: calls.Call, record: ClusterRecord | None = None) -> str | None:
        """Make a call that must not be lost, log it with the run, and return why it has failed.

        It waits for as long as the scheduler is away. Once we have been told to end, it gets no longer than any other.
        """
        record = self._agent.recorder.record if self._agent.recorder and not record else record
        if record:  # first, since a requeue may end us at once
            await asyncio.wait([in_thread(run_log.note, record, "Call", calls.told(call))], timeout=1)
        calling = asyncio.ensure_future(self.call(call, PATIENCE_SECONDS))
        while not (await asyncio.wait([calling], timeout=_ANSWER_SECONDS))[0]:
            if self._agent.was_signalled:
                calling.cancel()
                return "the scheduler has not answered"
        if isinstance(reply := calling.result(), calls.Done):
            return None
        if record:
            in_thread(run_log.note, record, type(reply).__name__, reply.why)
        return reply.why

    async def call(self, call: calls.Call, seconds: float | None = _ANSWER_SECONDS) -> calls.Reply:
        agent, spec = self._agent, self._agent.spec
        if not (spec.settings.wrap and spec.role == "head") or spec.output == "detached":
            return await calls.make(call, spec.placement, seconds, agent.children.start)
        done = self._outside[number := next(self._numbers)] = asyncio.get_running_loop().create_future()
        agent.console.emit(MakeCall(number, call, seconds))
        await asyncio.wait([done], timeout=seconds and seconds + 5)
        del self._outside[number]
        return done.result() if done.done() else calls.NoAnswer("there was no answer from outside the container")

    def on_done(self, made: CallDone) -> None:
        if done := self._outside.get(made.number):
            done.set_result(made.reply)
