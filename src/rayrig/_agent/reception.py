"""Where the drivers on the head's host say what they want, before they connect."""

import asyncio
import contextlib
import json
from collections.abc import Awaitable, Callable

import msgspec

from rayrig._adapter.hooks.this_node import reception_in
from rayrig._agent import shaping
from rayrig._agent.agent import Agent
from rayrig._agent.dashboard import Dashboard
from rayrig._agent.members import Members
from rayrig._agent.node import Node
from rayrig._errors import RayrigError
from rayrig._log import passed_over
from rayrig._model.node import Users
from rayrig._model.shape import Answer, Shape, Wish

_WISH_SECONDS = 60


class Reception:
    def __init__(
        self,
        agent: Agent,
        node: Node,
        members: Members,
        dashboard: Dashboard,
        restart: Callable[[Shape], Awaitable[None]],
    ) -> None:
        self._agent, self._node, self._members = agent, node, members
        self._dashboard, self._restart = dashboard, restart
        self._turn = asyncio.Lock()
        self._connecting = 0
        self._has_own_rays = False

    async def open(self) -> None:
        self._server = await asyncio.start_unix_server(self._serve, reception_in(self._agent.scratch), limit=16 << 20)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), passed_over(OSError, asyncio.TimeoutError, asyncio.CancelledError):
            line = await asyncio.wait_for(reader.readline(), _WISH_SECONDS)
            async with self._turn:
                try:
                    answer = await self._answer(msgspec.convert(json.loads(line), Wish))
                except (ValueError, RayrigError) as error:
                    answer = Answer(refusal=f"ray.init(): {error}")
                self._connecting += 1
            try:
                writer.write(json.dumps(msgspec.to_builtins(answer)).encode() + b"\n")
                await reader.read()
            finally:
                self._connecting -= 1

    async def _answer(self, wish: Wish) -> Answer:
        node, nodes = self._node, self._members.nodes
        if wish.program == self._agent.spec.id:
            await node.regain(wish.shape.masks)
        narrowed = node.narrowed(wish.shape.masks)
        if narrowed.misses and node.launched.gpus:
            return Answer(refusal=f"{narrowed.warning}. A mask can only narrow them.")
        counts = [len(it.share.gpus[: self._agent.settings.gpus]) for it in nodes if it.share]
        most_gpus = sum(counts) if self._agent.spec.placement.divided else max(counts)
        shape, settled, warnings = shaping.wanted(
            wish, self._agent.settings, node.launched, narrowed, nodes=len(nodes), most_gpus=most_gpus
        )
        if wish.dashboard_port:
            settled, warnings = (*settled, "dashboard_port"), (*warnings, *await self._open(wish.dashboard_port))
        step = await self._step(wish, shape, len(nodes))
        if step == "own Ray":
            self._has_own_rays = True
            environ, arguments = node.for_own_ray(shape)
            return Answer(warnings=warnings, settled=settled, environ=environ, own_ray=arguments)
        if step == "restart":
            node.keeps_its_claims = self._has_own_rays
            await self._restart(shape)
        elif step == "cannot":
            if refusal := shaping.refusal(wish, shape):
                return Answer(refusal=refusal)
            settled = ("dashboard_port",)
            warnings = (*warnings, *([shaping.mask_is_not_heeded(shape)] if shape.masks else []))
            warnings += tuple(f"{name} does not reach Ray's daemons, which are up already" for name in shape.environ)
        elif shape != node.shape and not wish.names_an_address:
            warnings += ("this program joins a cluster that is in use, as another one's ray.init() has made it",)
        is_hiding = wish.names_an_address and wish.shape.masks and step != "restart"
        return Answer(warnings=warnings, settled=settled, environ=node.encryption | ({} if is_hiding else node.masks))

    async def _step(self, wish: Wish, shape: Shape, nodes: int) -> shaping.Step:
        present = self._node.shape
        if wish.program != self._agent.spec.id:  # an `exec`
            return "join" if shaping.is_part_of(shape, present) else "cannot"
        users = Users()
        if shape != present or wish.wants_it_empty or shaping.wants_its_own(wish, shape):
            connecting = self._connecting  # before Ray is asked, so that each driver is in one count at least
            users = await self._node.ray.count_users(but_for=wish.pid)
            users.drivers += connecting
        return shaping.step(wish, shape, present, users, nodes=nodes)

    async def _open(self, port: int) -> list[str]:
        try:
            await self._dashboard.open(port)
        except RayrigError as error:
            return [f"ray.init(dashboard_port={port}) has no effect: {error.message}"]
        return []
