"""The head's calls that change the cluster's size. `_launchers/node_provider.py` runs those for more nodes."""

import asyncio
import dataclasses
import os
from collections.abc import Callable

import msgspec

from rayrig._agent.policy import events
from rayrig._agent.process.agent import Agent
from rayrig._agent.process.scheduler_client import SchedulerClient
from rayrig._base.host.steady import steady_time
from rayrig._base.model.ray_config import NodeSize
from rayrig._base.settings import Settings
from rayrig._base.settings.option import options_of
from rayrig._run.launch import Launch

_ANSWER_SECONDS = 120  # a busy scheduler is slow, and a submission that is cut off may leave a job that we do not know


class NodeProvider:
    def __init__(self, agent: Agent, scheduler_client: SchedulerClient, decide: Callable[[events.Event], None]) -> None:
        self._agent, self._spec, self._scheduler_client, self._decide = agent, agent.spec, scheduler_client, decide
        self._one_at_a_time = asyncio.Lock()
        self._has_asked = False

    async def add(self, order: events.AddNodes, like: NodeSize, ends_at: float | None) -> None:
        assert self._agent.recorder
        settings = self._settings_for(order.nodes, like, ends_at and ends_at - steady_time())
        cluster, self._has_asked = self._agent.recorder.record, True
        launch = Launch(id=order.launch, name=cluster.name, settings=settings, joins=True, only_for=cluster.id)
        match await self._run("add", os.getcwd(), given=launch.encode()):
            case dict() as jobs:
                self._decide(events.JobSubmitted(order.launch, jobs[order.launch], order.nodes))
            case trouble:
                self._decide(events.JobOver(order.launch, trouble))

    async def look(self, launches: tuple[str, ...]) -> None:
        if isinstance(over := await self._run("over", self._spec.name, *launches), dict):
            for launch, why in over.items():
                self._decide(events.JobOver(launch, why))

    async def cancel(self, launches: tuple[str, ...] = ()) -> None:
        """Those, or all that are queued."""
        if self._has_asked and isinstance(trouble := await self._run("cancel", self._spec.name, *launches), str):
            self._agent.console.say(f"warning: {trouble}")

    async def shrink(self, order: events.Shrink) -> None:
        trouble = await self._scheduler_client.insist("shrink", order.job, *order.nodes)
        self._decide(events.Shrunk(trouble or None))

    async def _run(self, *words: str, given: str = "") -> dict[str, str] | str:
        """The answer, by launch, or why there is none."""
        async with self._one_at_a_time:
            output = await self._scheduler_client.run(
                *words, seconds=_ANSWER_SECONDS, is_for_the_node_provider=True, given=given
            )
        try:
            return msgspec.json.decode(last := output.rpartition("\n")[2], type=dict[str, str])
        except msgspec.DecodeError:
            return last

    def _settings_for(self, nodes: int, like: NodeSize, seconds: float | None) -> Settings:
        ours, placement = self._spec.settings, self._spec.placement
        kept = {name: getattr(ours, name) for name, it in options_of(Settings).items() if "join" in it.scope.verbs}
        settings = dataclasses.replace(Settings(**kept), nodes=nodes, hosts=(), time=seconds)
        if ours.on != "here":
            return settings
        gpus = None if ours.rehearse else len(like.gpus) or None
        return dataclasses.replace(settings, cpus=like.cpus, gpus=gpus, memory=ours.memory or placement.grant.memory)
