"""What a process inherits beside its variables and its folder: the umask, the limits and the niceness."""

import contextlib
import os
import re
import resource
from typing import Any, NamedTuple

Limits = dict[str, list[int]]  # soft and hard, by the name in `resource`
_NAMES = [name for name in dir(resource) if name.startswith("RLIMIT_") and name != "RLIMIT_OFILE"]
_OF_ONE_HOST = ("RLIMIT_AS", "RLIMIT_DATA", "RLIMIT_MEMLOCK", "RLIMIT_NPROC", "RLIMIT_RSS", "RLIMIT_SIGPENDING")
_STACK = "RLIMIT_STACK"


class Standing(NamedTuple):
    """A process's umask, niceness and resource limits."""

    umask: int
    niceness: int
    limits: Limits

    @classmethod
    def ours(cls) -> "Standing":
        return cls(_umask(), os.nice(0), {name: list(resource.getrlimit(getattr(resource, name))) for name in _NAMES})

    def for_other_hosts(self, at_the_start: "Standing") -> "Standing":
        """A site sizes some limits by the host, so those travel only if the script has changed them."""
        unchanged = {name for name in _OF_ONE_HOST if self.limits.get(name) == at_the_start.limits.get(name)}
        return self._replace(limits={name: it for name, it in self.limits.items() if name not in unchanged})

    def adopt(self) -> bool:
        """As far as our own hard limits allow. Returns whether that takes a new start, as another stack size does."""
        stack = resource.getrlimit(resource.RLIMIT_STACK)[0]
        os.umask(self.umask)
        os.nice(max(0, self.niceness - os.nice(0)))
        for name, wanted in self.limits.items():
            most = resource.getrlimit(getattr(resource, name))[1]
            soft, hard = (min(it, most, key=_size) for it in wanted)
            with contextlib.suppress(OSError, ValueError):
                resource.setrlimit(getattr(resource, name), (soft, hard))
        return stack != resource.getrlimit(resource.RLIMIT_STACK)[0]

    def can_become(self, other: "Standing") -> bool:
        """By a fork. The stack is laid out as a process starts, and what a process has given up it cannot take back."""
        has_room = all(_size(hard) <= _size(self.limits[name][1]) for name, (_, hard) in other.limits.items())
        return has_room and self.niceness <= other.niceness and self.limits[_STACK][0] == other.limits[_STACK][0]


def _size(limit: Any) -> float:
    return float("inf") if limit == resource.RLIM_INFINITY else limit


def _umask() -> int:
    """Asking the usual way changes it for a moment, in all threads."""
    with contextlib.suppress(OSError), open("/proc/self/status", "rb") as status:
        if found := re.search(rb"Umask:\s*(\d+)", status.read()):
            return int(found[1], 8)
    os.umask(mask := os.umask(0o077))
    return mask
