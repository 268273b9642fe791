"""How a run ends: its status and the reason, and what the signals that it was sent make of them."""

import math
import signal
from collections.abc import Mapping
from typing import Literal, NamedTuple

from msgspec.structs import replace

from rayrig._base.model.failure import CLUSTER_FAILED, Failure

Reason = Literal[
    "finished",
    "failed",
    "cancelled",
    "time-limit",
    "preempted",
    "node-lost",
    "out-of-memory",
    "stalled",
    "idle",
    "not-started",
    "unknown",
]
CUT_SHORT: tuple[Reason, ...] = ("time-limit", "preempted", "node-lost")  # through no fault of the program's
HOST_GIVEN_UP = "the scheduler has given up the head's host"  # the one failure that no head can report
ENDING_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)
TERMINATED = 128 + signal.SIGTERM
# A scheduler that ends a job signals all of its processes, ours maybe last.
SIGNAL_LAG = 1


class Outcome(NamedTuple):
    """How an attempt or a run has ended."""

    status: int
    reason: Reason
    failure: Failure | None = None

    @classmethod
    def of_command(cls, status: int) -> "Outcome":
        was_stopped = status - 128 in (*ENDING_SIGNALS, signal.SIGPIPE)
        return cls(status, "finished" if status == 0 else "cancelled" if was_stopped else "failed")

    @classmethod
    def of_failure(cls, failure: Failure, reason: Reason | None = None) -> "Outcome":
        return cls(failure.status, reason or ("node-lost" if failure.phase == "run" else "not-started"), failure)

    @classmethod
    def of_a_lost_head(cls) -> "Outcome":
        return cls(CLUSTER_FAILED, "node-lost")

    @classmethod
    def of_a_host_given_up(cls, head: str) -> "Outcome":
        return cls.of_failure(Failure(phase="run", host=head, cause=HOST_GIVEN_UP))

    @property
    def summary(self) -> str:
        return f"{self.reason}, status {self.status}" + (
            f" ({self.failure.host}: {self.failure.cause})" if self.failure else ""
        )

    @property
    def went_wrong(self) -> bool:
        """As opposed to going well, or being told to stop."""
        return self.status != 0 and self.reason != "cancelled"

    def caused_by(self, failure: Failure) -> "Outcome":
        """The same ending, with that as its last line."""
        return self._replace(failure=replace(failure, status=self.status))

    def in_light_of(self, signals: Mapping[int, float], *, is_scheduled: bool) -> "Outcome":
        """`signals` has, by number, the seconds from its last arrival to this outcome."""
        since_term = signals.get(signal.SIGTERM, -math.inf)
        is_by_scheduler = is_scheduled and since_term >= -SIGNAL_LAG
        if self.failure:  # Ray's daemons die of the scheduler's signal too
            return Outcome(TERMINATED, "cancelled") if is_by_scheduler and self.reason == "node-lost" else self
        if is_by_scheduler or since_term >= 0:
            return Outcome(self.status or TERMINATED, "cancelled")
        earlier = [number for number in ENDING_SIGNALS if signals.get(number, -1) >= 0]
        return Outcome(self.status or 128 + earlier[0], "cancelled") if earlier else self
