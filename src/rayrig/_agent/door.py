"""The head's port. Only those who know the secret get further than the handshake."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from rayrig._host import network
from rayrig._model.record import Contact
from rayrig._model.ticket import Ticket
from rayrig._rendezvous import meeting
from rayrig._rendezvous.channel import HANDSHAKE_SECONDS, Channel, admit
from rayrig._rendezvous.messages import Join, Message, Trouble

Serve = Callable[[Channel, Message], Coroutine[Any, Any, None]]


class Door:
    def __init__(self, ticket: Ticket, serve: Serve) -> None:
        """`serve` gets each channel that was let in, with its first message."""
        self._ticket, self._serve = ticket, serve
        self._key = meeting.key_of(ticket)
        self.token = meeting.brought_token(ticket) or meeting.new_token()
        self.weak_secret = meeting.weak_secret(ticket)

    async def open(self) -> Contact:
        ticket = self._ticket
        addresses = [network.LOOPBACK] if ticket.loopback else network.own_addresses(ticket.settings.interface)
        listener = network.listen(network.LOOPBACK if ticket.loopback else "", meeting.ports_of(ticket))
        self._server = await asyncio.start_server(self._answer, sock=listener, backlog=4096)
        contact = Contact(
            addresses=tuple(addresses), ports=(listener.getsockname()[1],), key=self._key, secret=self.token
        )
        if meeting.uses_file(ticket):
            meeting.publish(ticket, contact)
        return contact

    def end_meeting(self) -> None:
        """From here on only the token opens the door."""
        self.weak_secret = None
        if meeting.uses_file(self._ticket):
            meeting.withdraw(self._ticket)

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        admitted = await admit(reader, writer, self._key, [self.token, *filter(None, [self.weak_secret])])
        if admitted is None:
            return
        channel, secret = admitted
        try:
            first = await asyncio.wait_for(channel.receive(), HANDSHAKE_SECONDS)
        except asyncio.TimeoutError:
            first = None
        is_a_rank = secret == self.weak_secret and isinstance(first, Join | Trouble)
        if first and (secret == self.token or is_a_rank):
            await self._serve(channel, first)
        channel.close()
