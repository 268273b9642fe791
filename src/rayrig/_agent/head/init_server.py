"""Where the drivers on the head's host say what they want, before they connect."""

import asyncio
import contextlib
import os
from collections.abc import Awaitable, Callable, Iterator

import psutil
from msgspec.structs import replace

from rayrig._agent.head import init_rules
from rayrig._agent.node.dashboard import Dashboard
from rayrig._agent.node.ray_node import Node
from rayrig._agent.policy.members import Members
from rayrig._agent.process.agent import Agent
from rayrig._base import codec
from rayrig._base.errors import RayrigError
from rayrig._base.log import passed_over
from rayrig._base.model.node import Users
from rayrig._base.model.ray_config import InitAnswer, InitRequest, RayConfig
from rayrig._base.text import printable
from rayrig._ray.hooks.this_node import init_socket_in

_REQUEST_SECONDS = 60


class InitServer:
    """Answers each driver's `ray.init()`: join the cluster, wait while its Ray restarts, or start a Ray of your own."""

    def __init__(
        self,
        agent: Agent,
        node: Node,
        members: Members,
        dashboard: Dashboard,
        restart: Callable[[RayConfig], Awaitable[None]],
    ) -> None:
        self._agent, self._node, self._members = agent, node, members
        self._dashboard, self._restart = dashboard, restart
        self._turn = asyncio.Lock()
        self._connecting = 0
        self._has_own_rays = False
        self._drivers: set[psutil.Process] = set()  # the command's

    async def open(self) -> None:
        self._server = await asyncio.start_unix_server(self._serve, init_socket_in(self._agent.scratch), limit=16 << 20)

    def drivers_at_work(self) -> Iterator[str]:
        """Those of the command's programs that have called `ray.init()` and still run, each by its script and pid."""
        for driver in self._drivers:
            with passed_over(psutil.Error):
                if driver.is_running() and (words := driver.cmdline()):  # a zombie has none
                    script = next((it for it in words if it.endswith(".py")), driver.name())
                    yield f"{printable(os.path.basename(script))} (pid {driver.pid})"

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), passed_over(OSError, asyncio.TimeoutError, asyncio.CancelledError):
            line = await asyncio.wait_for(reader.readline(), _REQUEST_SECONDS)
            async with self._turn:
                try:
                    answer = await self._answer(codec.decode(line, InitRequest))
                except (ValueError, RayrigError) as error:
                    answer = InitAnswer(refusal=f"ray.init(): {error}")
                self._connecting += 1
            try:
                writer.write(codec.line(answer))
                await reader.read()
            finally:
                self._connecting -= 1

    async def _answer(self, request: InitRequest) -> InitAnswer:
        node, nodes = self._node, self._members.nodes
        if request.program == self._agent.spec.id:
            with passed_over(psutil.Error):
                self._drivers.add(psutil.Process(request.pid))
            await node.regain(request.config.masks)
        narrowed = node.narrowed(request.config.masks)
        if narrowed.misses and node.launched.gpus:
            return InitAnswer(refusal=f"{narrowed.warning}. A mask can only narrow them.")
        counts = [len(it.share.gpus[: self._agent.settings.gpus]) for it in nodes if it.share]
        most_gpus = sum(counts) if self._agent.spec.placement.divided else max(counts)
        most_nodes = self._agent.settings.max_nodes or 0
        later = init_rules.within_reach(request, node.launched, nodes=len(nodes), most_nodes=most_nodes)
        sizes = {name: amount for name, amount in request.config.sizes.items() if name not in later}
        request = replace(request, config=replace(request.config, sizes=sizes))
        config, settled, warnings = init_rules.wanted(
            request, self._agent.settings, node.launched, narrowed, nodes=len(nodes), most_gpus=most_gpus
        )
        settled += later
        if request.dashboard_port:
            settled, warnings = (*settled, "dashboard_port"), (*warnings, *await self._open(request.dashboard_port))
        step = await self._step(request, config, len(nodes))
        if step == "own Ray":
            self._has_own_rays = True
            environ, arguments = node.for_own_ray(config)
            return InitAnswer(warnings=warnings, settled=settled, environ=environ, own_ray=arguments)
        if step == "restart":
            node.keeps_its_claims = self._has_own_rays
            await self._restart(config)
        elif step == "cannot":
            if refusal := init_rules.refusal(request, config):
                return InitAnswer(refusal=refusal)
            settled = ("dashboard_port", *later)
            warnings = (*warnings, *([init_rules.mask_is_not_heeded(config)] if config.masks else []))
            warnings += tuple(f"{name} does not reach Ray's daemons, which are up already" for name in config.environ)
        elif config != node.config and not request.names_an_address:
            warnings += ("this program joins a cluster that is in use, as another one's ray.init() has made it",)
        is_hiding = request.names_an_address and request.config.masks and step != "restart"
        return InitAnswer(
            warnings=warnings, settled=settled, environ=node.encryption | ({} if is_hiding else node.masks)
        )

    async def _step(self, request: InitRequest, config: RayConfig, nodes: int) -> init_rules.Step:
        present = self._node.config
        if request.program != self._agent.spec.id:  # an `exec`
            return "join" if init_rules.is_part_of(config, present) else "cannot"
        users = Users()
        if config != present or request.wants_it_empty or init_rules.wants_its_own(request, config):
            connecting = self._connecting  # before Ray is asked, so that each driver is in one count at least
            users = await self._node.ray.count_users(but_for=request.pid)
            users.drivers += connecting
        return init_rules.step(request, config, present, users, nodes=nodes)

    async def _open(self, port: int) -> list[str]:
        try:
            await self._dashboard.open(port)
        except RayrigError as error:
            return [f"ray.init(dashboard_port={port}) has no effect: {error.message}"]
        return []
