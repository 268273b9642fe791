"""Asking a running cluster for its status, once or again and again."""

import time
from collections.abc import Iterator

from rayrig._base.errors import RayrigError
from rayrig._base.host.threads import wait_for
from rayrig._base.model.status import ClusterStatus
from rayrig._monitor.find import find, find_running
from rayrig._monitor.run_status import look_at
from rayrig._run.record import ClusterRecord
from rayrig._transport.tcp import control
from rayrig._transport.tcp.dial import UnreachableError
from rayrig._transport.tcp.messages import SendStacks, Stacks

_GIVE_UP_AFTER = 300


class Subject:
    """The cluster of that name, else the only one."""

    def __init__(self, name: str | None) -> None:
        seen = find(name)
        if seen.status is None:
            seen = find_running(seen.record.name)  # which says why not
        assert seen.status
        self.first: ClusterStatus = seen.status
        self._record: ClusterRecord = seen.record
        self.has_ended = False

    def ask(self) -> ClusterStatus | None:
        """None if its head does not answer."""
        seen = look_at([self._record])[0]
        self.has_ended = seen.record.state in ("ended", "queued")
        return seen.status

    def stacks(self) -> Stacks:
        record = self._record if self._record.contact else find_running(self._record.name).record
        try:
            answer = wait_for(control.ask(record, SendStacks()))
        except UnreachableError as error:
            raise RayrigError(f"cannot reach the cluster {record.name} ({error})") from None
        if not isinstance(answer, Stacks):
            raise RayrigError(f"the cluster {record.name} is ending, or was started by a release that has no --stacks")
        return answer

    def follow(self) -> Iterator[ClusterStatus | None]:
        """A fresh answer each time, until the cluster has ended."""
        status: ClusterStatus | None = self.first
        answered_at = time.monotonic()
        while not self.has_ended:
            if status:
                answered_at = time.monotonic()
            elif time.monotonic() - answered_at > _GIVE_UP_AFTER:
                raise RayrigError(f"the cluster {self._record.name} has not answered for {_GIVE_UP_AFTER} s")
            yield status
            status = self.ask()
