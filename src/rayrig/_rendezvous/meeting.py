"""How ranks that were started separately learn where rank 0 is, and the secret.

With a shared file system, from a private file. With only rank 0's address, the ports follow from the job's
key, and the secret from RAYRIG_SECRET or, more weakly, from that key too.
"""

import asyncio
import contextlib
import hashlib
import os
import random
import time
from pathlib import Path

import msgspec

from rayrig._errors import RayrigError
from rayrig._host.files import private_folder, state_folder, write_private
from rayrig._model.record import Contact
from rayrig._model.ticket import Ticket
from rayrig._rendezvous.channel import Channel
from rayrig._rendezvous.dial import UnreachableError, dial

_DERIVED_PORTS = (20000, 32000)
WEAK_ADMISSION = (
    "this job brings no secret, so until all its ranks have joined, anyone who can reach rank 0 and knows "
    "the job's settings could take a rank's place; set RAYRIG_SECRET on every rank to prevent that"
)


def key_of(ticket: Ticket) -> str:
    if ticket.contact:
        return ticket.contact.key
    return f"{ticket.placement.key}/{ticket.settings.name or ''}"


def new_token() -> str:
    return os.urandom(32).hex()


def brought_token(ticket: Ticket) -> str | None:
    """The token that every rank can work out for itself, if the job came with a secret."""
    if ticket.contact:
        return ticket.contact.secret
    secret = os.environ.get("RAYRIG_SECRET")
    return _digest("token", key_of(ticket), secret) if secret and ticket.placement.head_hint else None


def weak_secret(ticket: Ticket) -> str | None:
    is_weak = ticket.placement.head_hint and not brought_token(ticket)
    return _digest("admission", key_of(ticket)) if is_weak else None


def ports_of(ticket: Ticket) -> tuple[int, ...]:
    """Where the head tries to listen, in this order."""
    if ticket.contact and ticket.contact.ports:
        return ticket.contact.ports
    low, high = ticket.settings.ports or _DERIVED_PORTS
    if ticket.placement.head_hint:
        start = int(_digest("ports", key_of(ticket)), 16)
        return tuple(low + (start + step * 7) % (high - low + 1) for step in range(4))
    return tuple(range(low, high + 1)) if ticket.settings.ports else (0,)


def uses_file(ticket: Ticket) -> bool:
    placement = ticket.placement
    return placement.rank is not None and placement.size > 1 and not (placement.head_hint or ticket.contact)


def publish(ticket: Ticket, contact: Contact) -> None:
    write_private(_file_of(ticket), msgspec.json.encode(contact))


def withdraw(ticket: Ticket) -> None:
    with contextlib.suppress(OSError, RayrigError):
        _file_of(ticket).unlink()


async def find_head(ticket: Ticket) -> Channel:
    """Keep trying until the start time-out: rank 0 may come up after us."""
    deadline = time.monotonic() + ticket.settings.start_timeout
    pause, trouble = 0.02, ""
    while (left := deadline - time.monotonic()) > 0:
        if contact := _contact_of(ticket):
            try:
                return await dial(contact, min(left, 20))
            except UnreachableError as error:
                trouble = str(error)
        await asyncio.sleep(pause * random.uniform(0.5, 1))
        pause = min(pause * 1.3, 1)
    waited = f"{ticket.settings.start_timeout:g} s"
    if trouble:
        raise RayrigError(
            f"could not reach the head within {waited} ({trouble})",
            "Check that it started. Behind a firewall, use --ports; with several networks, --interface.",
        )
    raise RayrigError(
        f"rank 0 did not leave its address in {_file_of(ticket).parent} within {waited}",
        "Check that it started, and that all nodes share that folder, or name a shared one in RAYRIG_HOME.",
    )


def _contact_of(ticket: Ticket) -> Contact | None:
    if ticket.contact:
        return ticket.contact
    if (hint := ticket.placement.head_hint) and (secret := brought_token(ticket) or weak_secret(ticket)):
        return Contact(addresses=(hint,), ports=ports_of(ticket), key=key_of(ticket), secret=secret)
    path = _file_of(ticket)
    with contextlib.suppress(OSError, msgspec.DecodeError):
        os.listdir(path.parent)  # NFS remembers a missing file until its folder is read again
        return msgspec.json.decode(path.read_bytes(), type=Contact)
    return None


def _file_of(ticket: Ticket) -> Path:
    return private_folder(state_folder() / "meetings") / _digest("file", key_of(ticket))[:32]


def _digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="replace")).hexdigest()
