"""A port at which only those who know a secret get further than the handshake."""

import asyncio
import contextlib
import socket
from collections.abc import Callable, Coroutine
from typing import Any

from rayrig._transport.tcp.channel import HANDSHAKE_SECONDS, Channel, admit
from rayrig._transport.tcp.messages import Join, Message, Trouble

Serve = Callable[[Channel, Message], Coroutine[Any, Any, None]]


class Listener:
    """Accepts connections, and hands on those whose caller knows the secret."""

    def __init__(self, key: str, secret: str, serve: Serve) -> None:
        """`serve` gets each channel that was let in, with its first message."""
        self._key, self._secret, self._serve = key, secret, serve
        self.weak_secret: str | None = None  # lets in ranks, and nobody else

    async def open(self, listener: socket.socket) -> asyncio.Server:
        self._server = await asyncio.start_server(self._answer, sock=listener, backlog=4096)
        return self._server

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # Before Python 3.12, asyncio logs a handler that is cancelled as an error.
        with contextlib.closing(writer), contextlib.suppress(asyncio.TimeoutError, asyncio.CancelledError):
            if admitted := await admit(reader, writer, self._key, [self._secret, *filter(None, [self.weak_secret])]):
                channel, secret = admitted
                first = await asyncio.wait_for(channel.receive(), HANDSHAKE_SECONDS)
                is_a_rank = secret == self.weak_secret and isinstance(first, Join | Trouble)
                if first and (secret == self._secret or is_a_rank):
                    await self._serve(channel, first)
