"""Ports of a run's head, with an address on this machine that only our own user can call.

Each call looks the head up anew and goes through our own channel to it. So the address outlasts a restart on other
nodes, and needs no ssh to them.
"""

import asyncio
import contextlib
import functools
import shutil
import socket
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rayrig._base.errors import USAGE_STATUS, RayrigError
from rayrig._base.host import files
from rayrig._base.host.network import LOOPBACK, listen
from rayrig._base.host.peers import is_ours
from rayrig._base.host.threads import Apart, in_thread
from rayrig._base.log import passed_over
from rayrig._base.say import say
from rayrig._base.settings.kinds import ports_of
from rayrig._monitor.follow import Follower
from rayrig._run import records
from rayrig._run.record import ClusterRecord
from rayrig._transport.tcp import control
from rayrig._transport.tcp.dial import UnreachableError
from rayrig._transport.tcp.messages import OpenPort
from rayrig._transport.tcp.relay import Streams, relay

Serve = Callable[[Streams], Awaitable[None]]
PORT_BYTES = 2  # with which a call to the socket of `for_a_laptop` begins


@contextlib.contextmanager
def opened(forwards: Sequence[str], pass_on: Callable[[int, Streams], Awaitable[None]]) -> Iterator[None]:
    """Listen on the local ports, and hand our user's calls to `pass_on`, with the job's port."""

    async def serve(port: int, caller: Streams) -> None:
        if is_ours(caller[1].get_extra_info("socket")):
            await pass_on(port, caller)

    with contextlib.ExitStack() as held:
        servers: dict[socket.socket, Serve] = {}
        for local, port in map(ports_of, forwards):
            try:
                servers[held.enter_context(listen(LOOPBACK, [local]))] = functools.partial(serve, port)
            except RayrigError:
                remedy = f"Choose another with LOCAL:{port}."
                raise RayrigError(f"port {local} is not free on this machine", remedy, status=USAGE_STATUS) from None
            say(f"port {port} of the job is at http://{LOOPBACK}:{local}")
        held.enter_context(serving(servers))
        yield


def to_run(name: str, run: str, forwards: Sequence[str]) -> contextlib.AbstractContextManager[None]:
    """`run` is its id, since a later run may take the name."""
    return opened(forwards, functools.partial(_to_the_head, name, run))


def socket_for(launch: str) -> Path:
    return Path(f"/tmp/rayrig-ports-{launch}/socket")


@contextlib.contextmanager
def for_a_laptop(name: str, run: str, launch: str) -> Iterator[None]:
    """On a login host: a private socket for ssh to forward, which leads to any port of the run's head."""

    async def serve(caller: Streams) -> None:
        await _to_the_head(name, run, int.from_bytes(await caller[0].readexactly(PORT_BYTES), "big"), caller)

    folder = files.private_folder(socket_for(launch).parent)
    try:
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(socket_for(launch)))
            listener.listen()
            with serving({listener: serve}):
                yield
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def serving(servers: Mapping[socket.socket, Serve]) -> Iterator[None]:
    """In a thread of its own."""

    async def take(serve: Serve, *caller: Any) -> None:
        with contextlib.closing(caller[1]), passed_over(OSError, EOFError, asyncio.CancelledError):
            await serve((caller[0], caller[1]))

    async def run() -> None:
        with contextlib.ExitStack() as held:
            for listener, serve in servers.items():
                server = await asyncio.start_server(functools.partial(take, serve), sock=listener)
                held.callback(server.close)
            await asyncio.Event().wait()

    with contextlib.ExitStack() as held:
        if servers:
            held.callback(Apart(run()).cancel)
        yield


def wait_for_the_end(record: ClusterRecord) -> None:
    with contextlib.closing(Follower(record)) as follower, contextlib.suppress(KeyboardInterrupt):
        next(seen for seen in follower.looks() if follower.has_gone_quiet)
        say(f"{record.name} has ended")


async def _to_the_head(name: str, run: str, port: int, caller: Streams) -> None:
    """While the run has no head, a call is closed at once."""
    with passed_over(RayrigError, UnreachableError):
        record = await in_thread(records.load, name)
        if record and record.id == run and record.contact:
            async with control.connected(record) as channel:
                channel.send(OpenPort(port))
                await relay(caller, channel.streams)
