"""Reaching a head that may have several addresses, of which only some work from here."""

import asyncio
import itertools
import os

from rayrig._base.host.network import with_port
from rayrig._run.record import Contact
from rayrig._transport.tcp.channel import Channel, introduce

_HEAD_START = 0.2  # for each address over the next, so that the likeliest wins when several work


class UnreachableError(Exception):
    """None of a head's addresses has led to it."""

    def __init__(self, errors: dict[str, BaseException], *, is_gone: bool = False) -> None:
        """`is_gone`: the head's own host says that it does not listen. From afar, a firewall says the same."""
        super().__init__("; ".join(f"{place}: {_reason(error)}" for place, error in list(errors.items())[:4]))
        self.is_gone = is_gone
        self.is_host_there = any(isinstance(error, ConnectionRefusedError) for error in errors.values())
        self.refused = all(isinstance(e, ConnectionRefusedError | PermissionError) for e in errors.values())


async def dial(contact: Contact, seconds: float) -> Channel:
    """One try at every address and port."""

    async def attempt(address: str, port: int) -> Channel:
        await asyncio.sleep(_HEAD_START * contact.addresses.index(address))
        streams = await asyncio.open_connection(address, port)
        return await introduce(*streams, contact.key, contact.secret)

    attempts = {
        asyncio.create_task(asyncio.wait_for(attempt(address, port), seconds)): with_port(address, port)
        for address, port in itertools.product(contact.addresses, contact.ports)
    }
    errors: dict[str, BaseException] = {}
    waiting = set(attempts)
    try:
        while waiting:
            done, waiting = await asyncio.wait(waiting, return_when=asyncio.FIRST_COMPLETED)
            errors |= {attempts[task]: error for task in done if (error := task.exception())}
            if channels := [task.result() for task in done if not task.exception()]:
                for spare in channels[1:]:
                    spare.close()
                return channels[0]
    finally:
        for task in waiting:
            task.cancel()
    raise UnreachableError(errors)


def _reason(error: BaseException) -> str:
    if isinstance(error, OSError) and error.errno and error.errno > 0:
        return os.strerror(error.errno).lower()
    return str(error) or "no answer"
