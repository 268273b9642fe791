"""The dashboard on the laptop: ssh forwards a port to the login host, whose rayrig has a tunnel to the head."""

import asyncio
import contextlib
import socket
from collections.abc import Callable
from pathlib import Path

from rayrig._base.host.network import LOOPBACK, listen
from rayrig._base.host.peers import is_ours
from rayrig._base.host.threads import Apart
from rayrig._base.log import passed_over
from rayrig._base.say import say
from rayrig._remote.connection import Connection
from rayrig._remote.messages import Dashboard, Listening
from rayrig._remote.session import Session
from rayrig._transport.tcp.relay import relay


def forward(connection: Connection, name: str | None, port: int | None, show: Callable[[str], object]) -> int:
    """Until Ctrl-C or the cluster's end. `show` gets the address."""
    private = connection.scratch / "dashboard"
    with Session(connection, Dashboard(name)) as session, contextlib.ExitStack() as held:
        far = session.answer(Listening)
        listener = held.enter_context(listen(LOOPBACK, [port] if port else [far.port, 0]))
        held.enter_context(connection.forwarding(private, far.port))
        held.callback(Apart(_pass_on(listener, private, only_ours=not far.has_tokens)).cancel)
        with contextlib.suppress(KeyboardInterrupt):
            show(f"http://{LOOPBACK}:{listener.getsockname()[1]}")
            if far.has_tokens:
                say(f"sign in with the token from `rayrig dashboard {far.name} --token`")
            say(f"the tunnel through {connection.site.host} stays open until Ctrl-C")
            session.wait()
    return 0


async def _pass_on(listener: socket.socket, private: Path, *, only_ours: bool) -> None:
    """ssh's own port would make every user of this machine the owner."""

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), passed_over(OSError, asyncio.CancelledError):
            if not only_ours or is_ours(writer.get_extra_info("socket")):
                far = await asyncio.open_unix_connection(private)
                with contextlib.closing(far[1]):
                    await relay((reader, writer), far)

    with contextlib.closing(await asyncio.start_server(serve, sock=listener)):
        await asyncio.Event().wait()
