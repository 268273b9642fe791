"""How a job's nodes get the cluster's token, which cannot be in the job.

A node knows the desk's public key from the job. It shows its own tracking credential, sealed for that key.
The desk tries writing a tag of this job with it: who can do that is one of its nodes, or may run jobs anyway.
"""

import contextlib
import socket
import threading
import time
from collections.abc import Callable

import msgspec
from msgspec import Struct

from rayrig._errors import RayrigError
from rayrig._host import network
from rayrig._launchers.azureml.brief import ADMITTED_TAG, Notice
from rayrig._launchers.azureml.keys import KeyPair, seal, unseal
from rayrig._launchers.azureml.tracking import Tracking
from rayrig._model.record import Contact
from rayrig._settings import Settings
from rayrig._units import count

_LONGEST_LINE = 1 << 22
_VISIT_SECONDS = 10


class Arrival(Struct, frozen=True, kw_only=True):
    rank: int
    host: str
    mounts: dict[str, str] = {}  # its links


class Invitation(Struct, frozen=True, kw_only=True):
    contact: Contact
    env: dict[str, str] = {}
    added: bool = False


class Desk:
    def __init__(self, keys: KeyPair, settings: Settings) -> None:
        self._keys, self._settings = keys, settings
        desk_port, head_port = network.free_ports(2, settings.ports)
        self._listener = network.listen("", [desk_port])
        self.notice = Notice(
            host=network.host_name(),
            addresses=tuple(network.own_addresses(settings.interface)),
            desk_port=desk_port,
            public_key=keys.public,
            head_port=head_port,
        )
        self.arrived: dict[int, Arrival] = {}
        self._first_at = float("inf")
        self._trusted: set[str] = set()
        self._visits: list[threading.Thread] = []

    def close(self) -> None:
        """No thread is left afterwards, so the process can fork."""
        self._listener.close()
        for visit in self._visits:
            visit.join(_VISIT_SECONDS)

    def serve(self, invitation: Invitation, tracking: Tracking, expected: int, seconds: float) -> bool:
        """For that long at most. Returns whether all who are expected have come."""
        deadline = time.monotonic() + seconds
        self._listener.settimeout(0.05)
        while len(self.arrived) < expected and time.monotonic() < deadline:
            with contextlib.suppress(OSError):
                caller, _ = self._listener.accept()
                visit = threading.Thread(target=self._receive, args=(caller, invitation, tracking), daemon=True)
                visit.start()
                self._visits = [*(other for other in self._visits if other.is_alive()), visit]
        return len(self.arrived) >= expected

    @property
    def is_overdue(self) -> bool:
        return time.monotonic() - self._first_at > self._settings.start_timeout

    def insist_on(self, ranks: range, least: int | None) -> None:
        """Raise unless these ranks have come, or at least that many of them."""
        missing = [rank for rank in ranks if rank not in self.arrived]
        if missing and (least is None or len(self.arrived) < least):
            raise RayrigError(
                f"{count(len(missing), 'node')} of the job did not reach the head within "
                f"{self._settings.start_timeout:g} s (rank {', '.join(map(str, missing[:8]))})",
                "Their logs may say why. --start-timeout waits longer, and --min-nodes carries on without them.",
            )

    def _receive(self, caller: socket.socket, invitation: Invitation, tracking: Tracking) -> None:
        caller.settimeout(_VISIT_SECONDS)
        with caller, contextlib.suppress(OSError, ValueError, msgspec.DecodeError, RecursionError, RayrigError):
            public_key, sealed = _read_line(caller).split()
            key = self._keys.shared_with(public_key, "desk")
            credential, arrival = msgspec.json.decode(unseal(key, sealed), type=tuple[str, Arrival])
            if credential not in self._trusted:
                tracking.set_tag(ADMITTED_TAG, "yes", credential)
                self._trusted.add(credential)
            caller.sendall(f"{seal(key, msgspec.json.encode(invitation))}\n".encode())
            if _read_line(caller):  # until it has said thanks, it may call again
                self._first_at = min(self._first_at, time.monotonic())
                self.arrived[arrival.rank] = arrival


def call(find: Callable[[], Notice | None], credential: str, arrival: Arrival, seconds: float) -> Invitation:
    """Keep trying for that long: the head may come up after us."""
    deadline, pause, trouble = time.monotonic() + seconds, 0.2, "it has not said where it is"
    while time.monotonic() < deadline:
        notice = find()
        for address in notice.addresses if notice else ():
            assert notice
            try:
                return _call_once(address, notice, credential, arrival)
            except (OSError, ValueError) as error:
                trouble = f"{address}:{notice.desk_port}: {getattr(error, 'strerror', None) or error}"
        time.sleep(pause)
        pause = min(pause * 1.3, 5)
    raise RayrigError(
        f"could not reach the head within {seconds:g} s ({trouble})",
        "It must be alive, and in the virtual network of these nodes.",
    )


def _call_once(address: str, notice: Notice, credential: str, arrival: Arrival) -> Invitation:
    keys = KeyPair()
    key = keys.shared_with(notice.public_key, "desk")
    with socket.create_connection((address, notice.desk_port), timeout=3) as desk:
        desk.settimeout(3 * _VISIT_SECONDS)
        desk.sendall(f"{keys.public} {seal(key, msgspec.json.encode([credential, arrival]))}\n".encode())
        if not (answer := _read_line(desk)):
            raise PermissionError("we were not let in")
        invitation = msgspec.json.decode(unseal(key, answer), type=Invitation)
        desk.sendall(b"thanks\n")
    return invitation


def _read_line(connection: socket.socket) -> str:
    with connection.makefile("rb") as stream:
        return stream.readline(_LONGEST_LINE).decode().strip()
