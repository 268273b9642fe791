"""Stock Ray's fixed ports, which notebooks for Azure ML spell out. We use them where they are free."""

import asyncio
import contextlib
import dataclasses

from rayrig._base.errors import RayrigError
from rayrig._base.host.network import LOOPBACK, listen
from rayrig._base.log import passed_over
from rayrig._base.say import warn
from rayrig._base.settings import Settings
from rayrig._transport.tcp.relay import relay

CLIENT = 10001
DASHBOARD = 8265
SPARE_CLIENT = "spare_client"  # in the details of a record's route: its head serves Ray Client unasked


def with_dashboard(settings: Settings) -> Settings:
    """For a head on this machine, whose user has chosen no ports."""
    if settings.dashboard_port or settings.ports:
        return settings
    try:
        listen(LOOPBACK, [DASHBOARD]).close()
    except RayrigError:
        return settings
    return dataclasses.replace(settings, dashboard_port=DASHBOARD)


async def serve_client(host: str, port: int) -> None:
    """Pass calls on to Ray Client's real port, until this is cancelled."""

    async def forward(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), passed_over(OSError):
            server = await asyncio.open_connection(host, port)
            with contextlib.closing(server[1]):
                await relay((reader, writer), server)

    try:
        with contextlib.closing(await asyncio.start_server(forward, host, CLIENT)):
            await asyncio.Event().wait()
    except OSError:
        warn(f"port {CLIENT} is taken, so Ray Client is served only on {port}")
