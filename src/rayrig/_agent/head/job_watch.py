"""Keeping up with the job's end, which an administrator may move and a preemption may bring forward."""

import asyncio
import math

from rayrig._agent.policy.clock import Clock
from rayrig._agent.process.agent import Agent
from rayrig._agent.process.scheduler_client import SchedulerClient
from rayrig._base.host.steady import steady_time
from rayrig._run import calls

_LOOK_SECONDS = 60
_LEAD_SECONDS = 3


class JobWatch:
    """Asks the scheduler for news whenever they may matter. The client passes the answers on to the policy."""

    def __init__(self, agent: Agent, scheduler: SchedulerClient) -> None:
        self._agent, self._placement, self._scheduler = agent, agent.spec.placement, scheduler
        self.gives_notice = bool(
            self._placement.scheduler_client and (agent.settings.warn_signal or agent.settings.restarts)
        )
        self._own_step: asyncio.Task[None] | None = None

    async def follow(self, clock: Clock) -> None:
        """Ask just before the clock acts on the job's limit, and now and then if the command is to get notice."""
        if self._placement.size == 1 or self._placement.divided:
            self.listen_for_notice()
        if not clock.schedulers_end:
            await self._scheduler.ask()
        if self._agent.settings.warn_signal and not clock.ends_at:
            self._agent.console.say("warning: --warn-signal has no effect before a time limit, since the job has none")
        while self._placement.scheduler_client:
            soon = steady_time() + _LEAD_SECONDS
            await asyncio.sleep(
                min(_LOOK_SECONDS if self.gives_notice else math.inf, clock.next_moment(soon + 1) - soon)
            )
            await self._scheduler.ask()

    def listen_for_notice(self) -> None:
        """Start a step for a head without other nodes, since Slurm tells only steps that a grace time has begun."""
        if self.gives_notice and self._placement.rank is None and not self._own_step:
            self._own_step = self._agent.in_background(self._wait_for_a_signal())

    async def close(self) -> None:
        """End that step in good order. Slurm keeps the node for seconds more if a step's srun is killed."""
        if self._own_step:
            self._own_step.cancel()
            await asyncio.wait([self._own_step])

    async def _wait_for_a_signal(self) -> None:
        await self._scheduler.call(calls.AwaitSignal(), None)
        await self._scheduler.ask()
