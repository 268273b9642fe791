"""Ray's dashboard, started when its owner first uses it. Until then only its port exists, on loopback."""

import asyncio
import contextlib
import time
from collections.abc import Callable

from rayrig._base.host.network import LOOPBACK, free_ports, listen
from rayrig._base.host.peers import is_ours
from rayrig._base.log import passed_over
from rayrig._base.settings import Settings
from rayrig._ray.hooks.this_node import DASHBOARD_START_SECONDS
from rayrig._run.record import Contact
from rayrig._transport.tcp.dial import UnreachableError, dial
from rayrig._transport.tcp.messages import OpenDashboard
from rayrig._transport.tcp.relay import Streams, relay

_DIAL_SECONDS = 30
_MOST_STARTS = 2  # for one caller
_REFUSAL = b"HTTP/1.0 401 Unauthorized\r\n\r\nThis dashboard belongs to another user.\n"


class Dashboard:
    """The head's port for Ray's dashboard, which starts the real one at its owner's first call."""

    def __init__(self, settings: Settings, start: Callable[[int], None], has_tokens: Callable[[], bool]) -> None:
        self._settings, self._start, self._has_tokens = settings, start, has_tokens
        self.has_run = False
        self._listener = listen(LOOPBACK, [settings.dashboard_port or free_ports(1, settings.ports)[0]])
        self.port: int = self._listener.getsockname()[1]
        self._real_port: int | None = None
        self._servers: dict[int, asyncio.Server] = {}

    async def open(self, port: int | None = None) -> None:
        """Its own port, or one more."""
        if (port or self.port) not in self._servers:
            listener = listen(LOOPBACK, [port]) if port else self._listener
            self._servers[port or self.port] = await asyncio.start_server(lambda *it: self.serve(it), sock=listener)

    def is_at(self, port: int | None) -> None:
        """None: there is none, and the next call starts one."""
        self._real_port, self.has_run = port, self.has_run or bool(port)

    async def serve(self, caller: Streams, *, is_owner: bool | None = None) -> None:
        """Only its owner starts it. Others then get as far as Ray, if that will ask them for the token."""
        reader, writer = caller
        with contextlib.closing(writer), passed_over(OSError, asyncio.TimeoutError):
            if is_owner is None:
                is_owner = is_ours(writer.get_extra_info("socket"))
            if (is_owner or self._has_tokens()) and (real := await self._connect(_MOST_STARTS if is_owner else 0)):
                with contextlib.closing(real[1]):
                    await relay(caller, real)
            elif not is_owner:
                await asyncio.wait_for(reader.read(1 << 16), 5)
                writer.write(_REFUSAL)

    async def _connect(self, starts: int) -> Streams | None:
        deadline = time.monotonic() + DASHBOARD_START_SECONDS
        while time.monotonic() < deadline and (self._real_port or starts):
            if self._real_port is None:
                self._real_port, starts = free_ports(1, self._settings.ports)[0], starts - 1
                self._start(self._real_port)
                self.has_run = True
            with contextlib.suppress(ConnectionRefusedError):
                return await asyncio.open_connection(LOOPBACK, self._real_port)
            await asyncio.sleep(0.05)
        return None


class Gateway:
    """A port on a worker's loopback that leads to the head's dashboard, for Ray's state API."""

    def __init__(self, settings: Settings, head: Contact, port_on_head: int) -> None:
        self._head = head
        self._listener = listen(LOOPBACK, [port_on_head, *free_ports(1, settings.ports)])
        self.ports: tuple[int, int] = self._listener.getsockname()[1], port_on_head

    async def open(self) -> None:
        self._server = await asyncio.start_server(lambda *streams: self._forward(streams), sock=self._listener)

    async def _forward(self, caller: Streams) -> None:
        with contextlib.closing(caller[1]), passed_over(UnreachableError):
            is_owner = is_ours(caller[1].get_extra_info("socket"))
            with contextlib.closing(await dial(self._head, _DIAL_SECONDS)) as channel:
                channel.send(OpenDashboard(is_owner=is_owner))
                await relay(caller, channel.streams)
