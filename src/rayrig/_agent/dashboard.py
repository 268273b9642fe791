"""Ray's dashboard, started when it is first used. Until then only its port exists, on loopback."""

import asyncio
import contextlib
import time
from collections.abc import Callable

from rayrig._host.network import LOOPBACK, free_ports, listen
from rayrig._rendezvous.relay import Streams, relay
from rayrig._settings import Settings

_START_SECONDS = 180


class Dashboard:
    def __init__(self, settings: Settings, start: Callable[[int], None]) -> None:
        self._settings, self._start = settings, start
        self._listener = listen(LOOPBACK, [settings.dashboard_port or free_ports(1, settings.ports)[0]])
        self.port: int = self._listener.getsockname()[1]
        self._real_port: int | None = None

    async def open(self) -> None:
        self._server = await asyncio.start_server(self.serve, sock=self._listener)

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError):
            real = await self._connect()
            with contextlib.closing(real[1]):
                await relay((reader, writer), real)

    async def _connect(self) -> Streams:
        if self._real_port is None:
            self._real_port = free_ports(1, self._settings.ports)[0]
            self._start(self._real_port)
        deadline = time.monotonic() + _START_SECONDS
        while True:
            try:
                return await asyncio.open_connection(LOOPBACK, self._real_port)
            except ConnectionRefusedError:
                if time.monotonic() > deadline:
                    raise
                await asyncio.sleep(0.05)
