"""Telling the scheduler whether it may run the job again, since it also does so for causes of its own."""

import asyncio

from rayrig._agent.policy.clock import Clock
from rayrig._agent.process.agent import Agent
from rayrig._agent.process.scheduler_client import SchedulerClient
from rayrig._run import calls
from rayrig._run.record import ClusterRecord


class Requeues:
    """Allows the scheduler's own requeues while restarts are left, and forbids them once the run has ended for good.

    A script of the user's own may have more to do than our command, so there we forbid one less readily.
    """

    def __init__(self, agent: Agent, record: ClusterRecord, scheduler_client: SchedulerClient, clock: Clock) -> None:
        self._agent, self._scheduler_client, self._clock = agent, scheduler_client, clock
        settings, placement = agent.settings, agent.spec.placement
        self._are_ours_to_steer = bool(placement.scheduler_client and settings.restarts)
        self._is_submitted, self._has_been_requeued = record.route.is_submitted, placement.requeues > 0
        self._was_preempted = any(attempt.reason == "preempted" for attempt in record.earlier)
        self._has_lifted_a_ban = False  # perhaps that of an earlier command in the script
        self._allowing = asyncio.Lock()

    @property
    def is_or_was_preempted(self) -> bool:
        return self._clock.is_preempted or self._was_preempted

    async def begin_attempt(self, *, may_run_again: bool) -> None:
        """A job that we have submitted starts out allowed. The user's own may not."""
        if not self._are_ours_to_steer:
            return
        if self._is_submitted:
            if not may_run_again:
                await self.forbid()
        elif may_run_again:
            await self._allow()

    async def would_undo_the_end(self) -> bool:
        """Slurm marks a job in its grace time, and requeues it however it then ends, unless that is forbidden."""
        if not (self._are_ours_to_steer and await self._may_be_marked()):
            return False
        if not (news := await self._scheduler_client.ask()):
            return not self._agent.was_terminated
        return news.is_running and not (news.is_preempted and self._agent.was_terminated)

    async def forbid(self) -> None:
        await self._scheduler_client.insist(calls.AllowRequeue(False))

    async def _allow(self) -> None:
        async with self._allowing:
            news = await self._scheduler_client.ask() if self._has_been_requeued else None
            self._has_lifted_a_ban |= bool(news and not news.may_be_requeued)
            await self._scheduler_client.call(calls.AllowRequeue(True))

    async def _may_be_marked(self) -> bool:
        """Whether Slurm may have marked the job as preempted. That outlasts a requeue, and no command shows it.

        In the user's own script a present preemption does not count, since the rest of the script needs that requeue.
        """
        if self._is_submitted:
            return self._clock.is_preempted or self._has_been_requeued
        async with self._allowing:  # a quick command ends before that is done
            return not self._clock.is_preempted and (self._was_preempted or self._has_lifted_a_ban)
