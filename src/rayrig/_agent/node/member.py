"""A node's half of its dealings with the head. The head's own node is a member like any other."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from rayrig._agent.node import logs
from rayrig._agent.node.ray_node import Node
from rayrig._agent.process.agent import Agent
from rayrig._base.model.failure import Failure
from rayrig._transport.tcp import messages
from rayrig._transport.tcp.messages import LogFile, Message


class Membership:
    """Carries out the head's orders on this node, and answers through `send`.

    `send_log` takes the log files, and may wait until there is room for the next.
    """

    def __init__(
        self, agent: Agent, node: Node, send: Callable[[Message], None], send_log: Callable[[LogFile], Awaitable[None]]
    ) -> None:
        self._agent, self._node, self.send, self._send_log = agent, node, send, send_log
        self._running: asyncio.Task[None] | None = None
        cause = "the process that forks Ray's workers was killed, and its workers with it"
        node.remark = lambda text: send(messages.Remark(text))
        node.ray.on_workers_lost = lambda: send(messages.Trouble(agent.failure(cause), fatal=False))

    def run(self, ray: Coroutine[Any, Any, None]) -> None:
        """Start this node's Ray and report on it, in the place of any earlier start."""
        self._stop_running()
        self._running = self._agent.in_background(ray)

    def obey(self, order: Message) -> None:
        agent, node = self._agent, self._node
        match order:
            case messages.SendLogs(most_bytes):
                node.tell_of_shortages()  # the head asks for logs when something has gone wrong
                agent.in_background(self._send_logs(most_bytes))
            case messages.KeepFiles():
                agent.in_background(node.keep_files(self.send))
            case messages.SendStacks():
                self._answer(node.stacks())
            case _ if agent.is_ending:
                pass
            case messages.Reconfigure(config):
                node.prepare_for(config)
                self._stop_running()
            case messages.Check():
                self._answer(node.check(order, self.send))
            case messages.HealthCheck():
                self._answer(node.answer_health_check(self.send))
            case messages.Leave():
                node.on_ray_down = self.tell_that_ray_is_down

    def tell_that_ray_is_down(self, failure: Failure) -> None:
        self.send(messages.RayIsDown(failure))

    def _answer(self, work: Awaitable[Message]) -> None:
        async def answer() -> None:
            self.send(await work)

        self._agent.in_background(answer())

    async def _send_logs(self, most_bytes: int) -> None:
        for file in logs.collect(self._agent.scratch, most_bytes):
            await self._send_log(file)
        self.send(messages.LogsSent())

    def _stop_running(self) -> None:
        if self._running:
            self._running.cancel()
