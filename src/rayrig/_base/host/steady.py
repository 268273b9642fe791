"""A clock for limits and deadlines."""

import time

_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
_OFFSET = time.time() - time.clock_gettime(_CLOCK)


def steady_time() -> float:
    """Seconds since 1970, as schedulers name their limits, but unmoved when the host's clock is set."""
    return _OFFSET + time.clock_gettime(_CLOCK)
