"""Ports on the laptop that lead to a job. ssh takes each call to the login host, whose rayrig has a line to the head.

ssh's own ports would be open to every user of the laptop, so it forwards only private sockets.
"""

import asyncio
import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from rayrig._base.host.network import LOOPBACK, listen
from rayrig._base.host.peers import is_ours
from rayrig._base.say import say
from rayrig._monitor import forwards
from rayrig._remote.connection import Connection
from rayrig._remote.messages import Dashboard, Forward, Listening
from rayrig._remote.session import Session
from rayrig._transport.tcp.relay import Streams, relay


@contextlib.contextmanager
def forwarded(connection: Connection, launch: str, ports: Sequence[str]) -> Iterator[None]:
    """To the socket that the remote server opens for this launch."""
    private = connection.scratch / "ports"
    with contextlib.ExitStack() as held:
        if ports:
            held.enter_context(connection.forwarding(private, str(forwards.socket_for(launch))))
            held.enter_context(
                forwards.opened(
                    ports, lambda port, it: _pass_on(it, private, port.to_bytes(forwards.PORT_BYTES, "big"))
                )
            )
        yield


def forward(connection: Connection, name: str | None, ports: Sequence[str]) -> int:
    """Until Ctrl-C or the run's end."""
    request = Forward(name, os.urandom(8).hex())
    with forwarded(connection, request.launch, ports), Session(connection, request) as session:
        with contextlib.suppress(KeyboardInterrupt):
            session.wait()
        return 0


def dashboard(connection: Connection, name: str | None, port: int | None, show: Callable[[str], object]) -> int:
    """Until Ctrl-C or the cluster's end. `show` gets the address."""

    async def serve(caller: Streams) -> None:
        if far.has_tokens or is_ours(caller[1].get_extra_info("socket")):
            await _pass_on(caller, private)

    private = connection.scratch / "dashboard"
    with Session(connection, Dashboard(name)) as session, contextlib.ExitStack() as held:
        far = session.answer(Listening)
        listener = held.enter_context(listen(LOOPBACK, [port] if port else [far.port, 0]))
        held.enter_context(connection.forwarding(private, f"{LOOPBACK}:{far.port}"))
        held.enter_context(forwards.serving({listener: serve}))
        with contextlib.suppress(KeyboardInterrupt):
            show(f"http://{LOOPBACK}:{listener.getsockname()[1]}")
            if far.has_tokens:
                say(f"sign in with the token from `rayrig dashboard {far.name} --token`")
            say(f"the tunnel through {connection.site.host} stays open until Ctrl-C")
            session.wait()
    return 0


async def _pass_on(caller: Streams, private: Path, first: bytes = b"") -> None:
    far = await asyncio.open_unix_connection(private)
    with contextlib.closing(far[1]):
        far[1].write(first)
        await relay(caller, far)
