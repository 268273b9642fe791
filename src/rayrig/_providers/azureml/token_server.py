"""How a job's nodes get the cluster's token, which cannot be in the job. Who has come is the head's affair.

A node knows the server's public key from the job. It shows its own tracking credential, sealed for that key.
The server tries writing a tag of this job with it: whoever can is one of its nodes, or may run jobs anyway.
"""

import asyncio
import contextlib
from collections.abc import Callable

import msgspec
from msgspec import Struct

from rayrig._base.errors import RayrigError
from rayrig._base.host import network
from rayrig._base.host.threads import in_thread
from rayrig._base.log import passed_over
from rayrig._base.settings import Settings
from rayrig._providers.azureml.keys import KeyPair, seal, unseal
from rayrig._providers.azureml.manifest import ADMITTED_TAG, Notice
from rayrig._providers.azureml.tracking import Tracking
from rayrig._run.record import Contact
from rayrig._transport.tcp.channel import Channel
from rayrig._transport.tcp.listener import Listener
from rayrig._transport.tcp.meeting import keep_dialling
from rayrig._transport.tcp.messages import Message, Sealed

_KEY = "desk"
_ANSWER_SECONDS = 90  # the tracking service may be throttled


class Invitation(Struct, frozen=True, kw_only=True):
    """What a node gets once it is admitted: the way into the cluster, and the values of `--env`."""

    contact: Contact
    env: dict[str, str] = {}


class TokenServer:
    """Gives the invitation to each caller who can show that it is one of the job's nodes."""

    def __init__(self, keys: KeyPair, settings: Settings) -> None:
        self._keys = keys
        token_port, head_port = network.free_ports(2, settings.ports)
        self.listener = network.listen("", [token_port])
        self.notice = Notice(
            host=network.host_name(),
            addresses=tuple(network.own_addresses(settings.interface)),
            token_port=token_port,
            public_key=keys.public,
            head_port=head_port,
        )
        self.mounts: dict[str, str] | None = None  # the nodes' links, once one has called
        self.admitted = 0

    async def serve(self, invitation: Invitation, tracking: Tracking) -> None:
        """Until it is cancelled."""
        trusted: set[str] = set()

        async def receive(channel: Channel, shown: Message) -> None:
            with passed_over(ValueError, msgspec.DecodeError, RecursionError, RayrigError):
                if isinstance(shown, Sealed):
                    key = self._keys.shared_with(shown.public_key, _KEY)
                    credential, mounts = msgspec.json.decode(unseal(key, shown.text), type=tuple[str, dict[str, str]])
                    if credential not in trusted:
                        await in_thread(tracking.set_tag, ADMITTED_TAG, "yes", credential)
                        trusted.add(credential)
                    channel.send(Sealed(self._keys.public, seal(key, msgspec.json.encode(invitation))))
                    self.mounts, self.admitted = mounts, self.admitted + 1

        with contextlib.closing(await Listener(_KEY, self._keys.public, receive).open(self.listener)):
            await asyncio.Event().wait()


async def call(
    find: Callable[[], Notice | None], credential: str, mounts: dict[str, str], seconds: float
) -> Invitation:
    head: Notice | None = None

    def contact() -> Contact | None:
        nonlocal head
        if not (head := find()):
            return None
        return Contact(addresses=head.addresses, ports=(head.token_port,), key=_KEY, secret=head.public_key)

    found = await keep_dialling(contact, seconds)
    if isinstance(found, Channel) and head:
        keys = KeyPair()
        key = keys.shared_with(head.public_key, _KEY)
        with contextlib.closing(found), contextlib.suppress(ValueError, asyncio.TimeoutError):
            found.send(Sealed(keys.public, seal(key, msgspec.json.encode([credential, mounts]))))
            if isinstance(answer := await asyncio.wait_for(found.receive(), _ANSWER_SECONDS), Sealed):
                return msgspec.json.decode(unseal(key, answer.text), type=Invitation)
        raise RayrigError("we were not let in by the head")
    raise RayrigError(
        f"could not reach the head within {seconds:g} s ({found or 'it has not said where it is'})",
        "It must be alive, and in the virtual network of these nodes.",
    )
