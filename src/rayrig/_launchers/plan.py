"""What a launcher gives back."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from rayrig._base.environ import Changes
from rayrig._run.record import ClusterRecord


@dataclass(frozen=True, kw_only=True)
class Started:
    """A run that goes on in the background, and the ways to wait for it and to let it go."""

    record: ClusterRecord | None  # None: we are a worker of someone else's cluster
    environ: Changes | None = None  # what a driver needs, if it can use a node on this host
    wait: Callable[[], int] = lambda: 0  # for its exit status, where we get one
    release: Callable[[], None] = lambda: None  # give the nodes back, whatever the cluster does


class Plan(Protocol):
    """One way to carry out a launch: describe it, run it to its end, or start it and return."""

    def describe(self) -> str: ...

    def run(self) -> int:
        """In the foreground, to the end. Returns the exit status."""

    def start(self, *, wait: bool = True) -> Started:
        """In the background, until the cluster is up. Without `wait`, a queued job is enough."""
