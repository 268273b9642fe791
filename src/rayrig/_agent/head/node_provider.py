"""The head's calls that change the cluster's size. `_launchers/node_provider.py` runs those for more nodes."""

import asyncio
import dataclasses
import os
from collections.abc import Callable

from rayrig._agent.policy import events
from rayrig._agent.process.agent import Agent
from rayrig._agent.process.scheduler_client import SchedulerClient
from rayrig._base.host.steady import steady_time
from rayrig._base.model.ray_config import NodeSize
from rayrig._base.settings import Settings
from rayrig._base.settings.option import options_of
from rayrig._run import calls
from rayrig._run.launch import Launch

_ANSWER_SECONDS = 120  # a busy scheduler is slow, and a submission that is cut off may leave a job that we do not know


class NodeProvider:
    """Carries out the policy's scaling actions as calls to the scheduler, and reports their results as events."""

    def __init__(self, agent: Agent, scheduler_client: SchedulerClient, decide: Callable[[events.Event], None]) -> None:
        self._agent, self._spec, self._scheduler_client, self._decide = agent, agent.spec, scheduler_client, decide
        self._one_at_a_time = asyncio.Lock()
        self._has_asked = False

    async def add(self, order: events.AddNodes, like: NodeSize, ends_at: float | None) -> None:
        assert self._agent.recorder
        settings = self._settings_for(order.nodes, like, ends_at and ends_at - steady_time())
        cluster, self._has_asked = self._agent.recorder.record, True
        launch = Launch(id=order.launch, name=cluster.name, settings=settings, joins=True, only_for=cluster.id)
        match await self._call(calls.AddNodes(launch.encode(), os.getcwd())):
            case calls.Done(jobs=jobs):
                self._decide(events.JobSubmitted(order.launch, jobs[order.launch], order.nodes))
            case calls.Refused(why) | calls.NoAnswer(why):
                self._decide(events.JobOver(order.launch, why))

    async def look(self, launches: tuple[str, ...]) -> None:
        if isinstance(ended := await self._call(calls.EndedJobs(self._spec.name, launches)), calls.Done):
            for launch, why in ended.jobs.items():
                self._decide(events.JobOver(launch, why))

    async def cancel(self, launches: tuple[str, ...] = ()) -> None:
        """Cancel the jobs of these launches, or else all that are queued."""
        reply = await self._call(calls.CancelJobs(self._spec.name, launches)) if self._has_asked else calls.Done()
        if not isinstance(reply, calls.Done):
            self._agent.console.say(f"warning: {reply.why}")

    async def shrink(self, order: events.Shrink) -> None:
        self._decide(events.Shrunk(await self._scheduler_client.insist(calls.Shrink(order.job, order.nodes))))

    async def _call(self, call: calls.ForMoreNodes) -> calls.Reply:
        async with self._one_at_a_time:
            return await self._scheduler_client.call(call, _ANSWER_SECONDS)

    def _settings_for(self, nodes: int, like: NodeSize, seconds: float | None) -> Settings:
        ours, placement = self._spec.settings, self._spec.placement
        kept = {name: getattr(ours, name) for name, it in options_of(Settings).items() if "join" in it.scope.verbs}
        settings = dataclasses.replace(Settings(**kept), nodes=nodes, hosts=(), time=seconds)
        if ours.on != "here":
            return settings
        gpus = None if ours.rehearse else len(like.gpus) or None
        return dataclasses.replace(settings, cpus=like.cpus, gpus=gpus, memory=ours.memory or placement.grant.memory)
