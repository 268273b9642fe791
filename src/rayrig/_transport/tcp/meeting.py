"""How ranks that were started separately learn where rank 0 is, and the secret.

With rank 0's address and RAYRIG_SECRET, the ports and the token follow from those and the job's key. Otherwise they
are in a private file, on a file system that the ranks share. A job whose hosts have no other user needs neither: its
key lets the ranks in.
"""

import asyncio
import hashlib
import os
import random
import time
from collections.abc import Callable
from pathlib import Path

import msgspec
from msgspec.structs import replace

from rayrig._base.errors import RayrigError
from rayrig._base.host import network
from rayrig._base.host.files import private_folder, state_folder, write_private
from rayrig._base.host.threads import in_thread
from rayrig._base.log import passed_over
from rayrig._run.agent_spec import AgentSpec
from rayrig._run.record import Contact
from rayrig._transport.tcp.channel import Channel
from rayrig._transport.tcp.dial import UnreachableError, dial
from rayrig._transport.tcp.listener import Listener, Serve

_DERIVED_PORTS = (20000, 32000)
WEAK_ADMISSION = (
    "this job brings no secret, so until all its ranks have joined, anyone who can reach rank 0 and knows "
    "the job's settings could take a rank's place; set RAYRIG_SECRET on every rank to prevent that"
)


def key_of(spec: AgentSpec) -> str:
    if spec.contact:
        return spec.contact.key
    return f"{spec.placement.key}/{spec.settings.name or ''}"


async def open_listener(spec: AgentSpec, serve: Serve) -> tuple[Listener, Contact]:
    """For the head: listen where the other ranks will look."""
    is_private = spec.placement.loopback
    addresses = [network.LOOPBACK] if is_private else network.own_addresses(spec.settings.interface)
    bound = network.listen(network.LOOPBACK if is_private else "::" * (":" in addresses[0]), ports_of(spec))
    key, token = key_of(spec), brought_token(spec) or new_token()
    contact = Contact(addresses=tuple(addresses), ports=(bound.getsockname()[1],), key=key, secret=token)
    listener = Listener(key, token, serve)
    listener.weak_secret = weak_secret(spec)
    await listener.open(bound)
    return listener, contact


async def publish(spec: AgentSpec, contact: Contact) -> None:
    if uses_file(spec):
        await in_thread(lambda: write_private(_file_of(spec), msgspec.json.encode(contact)))


def close(spec: AgentSpec, listener: Listener) -> None:
    """From here on only callers with the token are let in."""
    listener.weak_secret = None
    if uses_file(spec):
        in_thread(_withdraw, spec)


def new_token() -> str:
    return os.urandom(32).hex()


def brought_token(spec: AgentSpec) -> str | None:
    """The token that every rank can work out for itself, if the job came with a secret."""
    if spec.contact:
        return spec.contact.secret
    secret = os.environ.get("RAYRIG_SECRET")
    return _digest("token", key_of(spec), secret) if secret and spec.placement.head_hint else None


def weak_secret(spec: AgentSpec) -> str | None:
    is_weak = spec.placement.has_own_hosts and spec.placement.head_hint and not brought_token(spec)
    return _digest("admission", key_of(spec)) if is_weak else None


def ports_of(spec: AgentSpec) -> tuple[int, ...]:
    """Where the head tries to listen, in this order."""
    if spec.contact and spec.contact.ports:
        return spec.contact.ports
    low, high = spec.settings.ports or _DERIVED_PORTS
    if spec.placement.head_hint:
        start = int(_digest("ports", key_of(spec)), 16)
        return tuple(low + (start + step * 7) % (high - low + 1) for step in range(4))
    return tuple(range(low, high + 1)) if spec.settings.ports else (0,)


def uses_file(spec: AgentSpec) -> bool:
    placement = spec.placement
    return placement.rank is not None and placement.size > 1 and not (brought_token(spec) or weak_secret(spec))


def _withdraw(spec: AgentSpec) -> None:
    with passed_over(OSError, RayrigError):
        _file_of(spec).unlink()


async def keep_dialling(find: Callable[[], Contact | None], seconds: float) -> Channel | str:
    """The other end may come up after us. Returns the channel, or the last trouble if it was found at all."""
    deadline, pause, trouble = time.monotonic() + seconds, 0.02, ""
    while (left := deadline - time.monotonic()) > 0:
        if contact := find():
            try:
                return await dial(contact, min(max(left, 2), 20))  # a shorter try would hide the real trouble
            except UnreachableError as error:
                trouble = str(error)
        await asyncio.sleep(pause * random.uniform(0.5, 1))
        pause = min(pause * 1.3, 1)
    return trouble


async def find_head(spec: AgentSpec) -> Channel:
    trouble = found = await keep_dialling(lambda: _contact_of(spec), spec.settings.start_timeout)
    if isinstance(found, Channel):
        return found
    waited = f"{spec.settings.start_timeout:g} s"
    if trouble:
        raise RayrigError(
            f"could not reach the head within {waited} ({trouble})",
            "Check that it started. Behind a firewall, use --ports; with several networks, --interface.",
        )
    otherwise = " Or set RAYRIG_SECRET to one value on every rank." if spec.placement.head_hint else ""
    raise RayrigError(
        f"rank 0 did not leave its address in {_file_of(spec).parent} within {waited}",
        "Check that it started, and that all nodes share that folder, or name a shared one in RAYRIG_HOME." + otherwise,
    )


def _contact_of(spec: AgentSpec) -> Contact | None:
    if spec.contact:
        return spec.contact
    if (hint := spec.placement.head_hint) and (secret := brought_token(spec) or weak_secret(spec)):
        return Contact(addresses=(hint,), ports=ports_of(spec), key=key_of(spec), secret=secret)
    path = _file_of(spec)
    with passed_over(OSError, msgspec.DecodeError):
        os.listdir(path.parent)  # NFS remembers a missing file until its folder is read again
        contact = msgspec.json.decode(path.read_bytes(), type=Contact)
        return replace(contact, addresses=(hint,)) if hint else contact
    return None


def _file_of(spec: AgentSpec) -> Path:
    return (
        private_folder(state_folder() / "meetings") / _digest("file", key_of(spec), spec.placement.head_hint or "")[:32]
    )


def _digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="replace")).hexdigest()
