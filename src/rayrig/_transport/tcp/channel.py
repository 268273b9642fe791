"""A connection between two agents, and the handshake that opens it. The secret never crosses the wire."""

import asyncio
import hashlib
import hmac
import os
import socket
from collections.abc import Sequence

import rayrig
from rayrig._base import codec
from rayrig._base.log import passed_over
from rayrig._transport.tcp.messages import Message

GREETING = b"rayrig/1"
LARGEST_MESSAGE = 16 << 20
HANDSHAKE_SECONDS = 30
# The kernel answers keep-alives for a paused process, so only a host or network that is gone this long
# loses its connection.
LEASE_SECONDS = 300
_NONCE = _PROOF = 32
# The head's nonce begins with this, so a caller learns whether the two have the same messages.
_RELEASE = hashlib.sha256(rayrig.__version__.encode()).digest()[:8]


class Channel:
    """A connection that carries messages, once both ends have passed the handshake."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, pad: bytes) -> None:
        self._reader, self._writer, self._pad = reader, writer, pad
        self.is_of_our_release = True
        self.own_address = str((writer.get_extra_info("sockname") or [""])[0])
        peer = writer.get_extra_info("peername") or ["", 0]
        self.peer_address, self.peer_port = str(peer[0]), int(peer[1])

    @property
    def streams(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """For a channel that has become a tunnel."""
        return self._reader, self._writer

    def send(self, message: Message) -> None:
        if not self._writer.is_closing():
            body = codec.encode(message).encode()
            self._writer.write(len(body).to_bytes(4, "big") + body)

    async def flush(self) -> None:
        with passed_over(OSError):
            await self._writer.drain()

    async def receive(self) -> Message | None:
        """None once the other end has gone, or has sent something that is not a message."""
        with passed_over(OSError, EOFError, ValueError):
            size = int.from_bytes(await self._reader.readexactly(4), "big")
            if size <= LARGEST_MESSAGE:
                message: Message = codec.decode(await self._reader.readexactly(size), Message)
                return message
        self.close()
        return None

    def mask(self, token: bytes) -> bytes:
        """Hide a token under a pad that only this channel's two ends know, or uncover it again."""
        return bytes(a ^ b for a, b in zip(token, self._pad, strict=False))

    def close(self) -> None:
        self._writer.close()


async def admit(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, key: str, secrets: Sequence[str]
) -> tuple[Channel, str] | None:
    """The head's half. Returns the secret that the caller knew; strangers are dropped after 64 bytes."""
    ours = _RELEASE + os.urandom(_NONCE - len(_RELEASE))
    writer.write(GREETING + ours)
    with passed_over(OSError, EOFError, asyncio.TimeoutError):
        answer = await asyncio.wait_for(reader.readexactly(_NONCE + _PROOF), HANDSHAKE_SECONDS)
        nonces, proof = ours + answer[:_NONCE], answer[_NONCE:]
        for secret in secrets:
            if hmac.compare_digest(proof, _sign(secret, b"member", key, nonces)):
                writer.write(_sign(secret, b"head", key, nonces))
                return _opened(reader, writer, _sign(secret, b"pad", key, nonces)), secret
    writer.transport.abort()
    return None


async def introduce(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, key: str, secret: str) -> Channel:
    """The caller's half. Raises PermissionError if whoever answers is not our head."""
    try:
        greeting = await reader.readexactly(len(GREETING) + _NONCE)
        if not greeting.startswith(GREETING):
            raise PermissionError("something else listens there")
        nonces = greeting[len(GREETING) :] + os.urandom(_NONCE)
        writer.write(nonces[_NONCE:] + _sign(secret, b"member", key, nonces))
        if not hmac.compare_digest(await reader.readexactly(_PROOF), _sign(secret, b"head", key, nonces)):
            raise PermissionError("another cluster listens there")
    except BaseException as error:
        writer.transport.abort()
        if isinstance(error, EOFError):
            raise PermissionError("we were not let in") from None
        raise
    channel = _opened(reader, writer, _sign(secret, b"pad", key, nonces))
    channel.is_of_our_release = nonces.startswith(_RELEASE)
    return channel


def _sign(secret: str, purpose: bytes, key: str, nonces: bytes) -> bytes:
    return hmac.digest(secret.encode(), b"\0".join([purpose, key.encode(), nonces]), "sha256")


def _opened(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, pad: bytes) -> Channel:
    connection = writer.get_extra_info("socket")
    with passed_over(OSError, AttributeError):  # a tunnel's socket, or not Linux
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 30)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 10)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPCNT, (LEASE_SECONDS - 30) // 10)
    return Channel(reader, writer, pad)
