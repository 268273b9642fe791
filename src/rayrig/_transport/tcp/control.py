"""Talking to a running cluster's head from outside it."""

import asyncio
import contextlib
import os
import signal
import socket
import subprocess
from collections.abc import AsyncIterator

import rayrig
from rayrig._base.errors import RayrigError
from rayrig._base.host import lineage
from rayrig._base.host.network import LOOPBACK, host_name, is_loopback
from rayrig._base.hostlist import same_host
from rayrig._base.model.process import Process
from rayrig._run.record import ClusterRecord, Contact
from rayrig._transport import ssh
from rayrig._transport.tcp.channel import Channel, introduce
from rayrig._transport.tcp.dial import UnreachableError, dial
from rayrig._transport.tcp.messages import MOVING_SECONDS, AskStatus, FilesKept, Message, Status, Stop, StopProgram

DIAL_SECONDS = 3
_SSH_SECONDS = 20
_STOP_SECONDS = 60


class OtherReleaseError(UnreachableError):
    """The head is there, and we may not understand its messages."""

    def __init__(self, record: ClusterRecord) -> None:
        problem = f"it runs another release of rayrig than this {rayrig.__version__}, so only `ls` and `down` work"
        super().__init__({record.host or "the head": OSError(problem)})
        self.is_host_there = True


@contextlib.asynccontextmanager
async def connected(record: ClusterRecord, seconds: float = DIAL_SECONDS) -> AsyncIterator[Channel]:
    """Directly, or through ssh to a head that was started that way. Raises UnreachableError."""
    assert record.contact
    with contextlib.ExitStack() as stack:
        try:
            channel = await _directly(record, record.contact, seconds)
        except UnreachableError as error:
            if error.is_gone or not record.route.host:
                raise
            channel = await _through_ssh(record.route.host, record.contact, stack)
        stack.callback(channel.close)
        if not channel.is_of_our_release:
            raise OtherReleaseError(record)
        yield channel


async def ask(record: ClusterRecord, message: Message, seconds: float = 30) -> Message | None:
    """The head's answer; None if it closes the channel instead."""
    async with connected(record) as channel:
        channel.send(message)
        try:
            return await asyncio.wait_for(channel.receive(), seconds)
        except asyncio.TimeoutError as error:
            raise UnreachableError({record.host or "the head": error}) from None


async def stop(record: ClusterRecord) -> ClusterRecord | None:
    """End the cluster, or the one `exec`, and wait for that. Returns the head's last record, if it sends one."""
    is_moving_files = asyncio.Event()
    stopping = asyncio.ensure_future(_until_stopped(record, record.id if record.within else None, is_moving_files))
    await asyncio.wait([stopping], timeout=_STOP_SECONDS)
    try:
        return await asyncio.wait_for(stopping, MOVING_SECONDS if is_moving_files.is_set() else 0)
    except asyncio.TimeoutError:
        raise UnreachableError({record.host or "the head": OSError(f"no end within {_STOP_SECONDS} s")}) from None


async def _until_stopped(
    record: ClusterRecord, program: str | None, is_moving_files: asyncio.Event
) -> ClusterRecord | None:
    """A connection that just closes is no answer, so then we call again."""
    was_let_in = False
    while True:
        try:
            async with connected(record) as channel:
                was_let_in, last = True, None
                for request in (StopProgram(program), AskStatus()) if program else (Stop(),):
                    channel.send(request)
                while (answer := await channel.receive()) and not isinstance(answer, Status):
                    last = answer.record if isinstance(answer, Stop) else last
                    if isinstance(answer, FilesKept):
                        is_moving_files.set()
                if last or (isinstance(answer, Status) and program not in answer.programs):
                    return last
        except OtherReleaseError:
            if not (record.supervisor and lineage.is_alive(record.supervisor)):
                raise
            await _terminate(record.supervisor)
            return None
        except UnreachableError as error:
            if error.is_gone or (was_let_in and error.refused):
                return None
            raise
        await asyncio.sleep(0.2)


async def _terminate(supervisor: Process) -> None:
    """Every release ends its run at this signal, and the record says which process to send it to."""
    with contextlib.suppress(ProcessLookupError):
        os.kill(supervisor.pid, signal.SIGTERM)
    while lineage.is_alive(supervisor):
        await asyncio.sleep(0.1)


async def _directly(record: ClusterRecord, contact: Contact, seconds: float) -> Channel:
    is_here = same_host(record.host or "", host_name())
    if is_loopback(contact.addresses[0]) and not is_here:
        raise UnreachableError({record.host or "the head": OSError("the cluster is private to that host")})
    try:
        return await dial(contact, seconds)
    except UnreachableError as error:
        error.is_gone = is_here and error.refused
        raise


async def _through_ssh(host: str, contact: Contact, stack: contextlib.ExitStack) -> Channel:
    try:
        command = ssh.command(host, "-W", f"{LOOPBACK}:{contact.ports[0]}")
    except RayrigError as error:
        raise UnreachableError({host: error}) from None
    ours, theirs = socket.socketpair()
    with theirs:
        tunnel = stack.enter_context(
            subprocess.Popen(command, stdin=theirs.fileno(), stdout=theirs.fileno(), stderr=subprocess.PIPE)
        )
    stack.callback(tunnel.kill)
    try:
        streams = await asyncio.open_connection(sock=ours)
        return await asyncio.wait_for(introduce(*streams, contact.key, contact.secret), _SSH_SECONDS)
    except (OSError, asyncio.TimeoutError):
        tunnel.kill()
        said = tunnel.communicate(timeout=5)[1].decode(errors="replace").strip().partition("\n")[0]
        raise UnreachableError({host: OSError(said)}, is_gone="open failed" in said and "refused" in said) from None
