"""A failure as a record that can travel to the head and from there to the user."""

from msgspec import Struct

from rayrig._base.errors import USAGE_STATUS, RayrigError

CLUSTER_FAILED = 125
TIME_LIMIT_REACHED = 124


class Failure(Struct, frozen=True, kw_only=True):
    """What has gone wrong, on which host, and what to do about it."""

    phase: str  # inspect, meet, check, start or run
    host: str
    cause: str
    remedy: str = ""
    log_tail: str = ""
    status: int = CLUSTER_FAILED

    def __str__(self) -> str:
        quoted = [f"| {line}" for line in self.log_tail.splitlines()]
        return "\n".join(filter(None, [f"{self.host}: {self.cause}", *quoted, self.remedy]))


class ClusterError(RayrigError):
    """An error that carries a Failure."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(str(failure), status=failure.status)
        self.failure = failure


def failure_of(error: RayrigError, phase: str, host: str) -> Failure:
    if isinstance(error, ClusterError):
        return error.failure
    status = USAGE_STATUS if error.status == USAGE_STATUS else CLUSTER_FAILED
    return Failure(phase=phase, host=host, cause=error.message, remedy=error.remedy, status=status)
