"""What a launcher is asked for, and what it gives back."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from rayrig._model.record import ClusterRecord
from rayrig._model.ticket import Changes, Ticket
from rayrig._settings import Settings


@dataclass(frozen=True, kw_only=True)
class Job:
    settings: Settings
    command: tuple[str, ...] = ()  # without one, the cluster stays
    owned: bool = False  # it ends with the program that asked for it
    joins: ClusterRecord | None = None  # add the nodes to this cluster instead of starting one

    def name(self, kind: str) -> str:
        return self.joins.name if self.joins else self.settings.name or f"{kind}-{os.urandom(3).hex()}"

    def ticket(self, kind: str, **fields: Any) -> Ticket:
        """For the first host."""
        if self.joins:
            fields |= {"role": "worker", "contact": self.joins.contact, "added": True}
        asked = {"name": self.name(kind), "settings": self.settings, "command": self.command, "owned": self.owned}
        return Ticket(**{"role": "head", **asked, **fields})


@dataclass(frozen=True, kw_only=True)
class Started:
    record: ClusterRecord | None  # None: we are a worker of someone else's cluster
    environ: Changes | None = None  # what a driver needs, if it can use a node on this host
    wait: Callable[[float | None], int | None] = lambda seconds: None  # for its exit status, where we get one
    release: Callable[[], None] = lambda: None  # give the nodes back, whatever the cluster does


class Plan(Protocol):
    def describe(self) -> str: ...

    def run(self) -> int:
        """In the foreground, to the end. Returns the exit status."""

    def start(self, *, wait: bool = True) -> Started:
        """In the background, until the cluster is up. Without `wait`, a queued job is enough."""
