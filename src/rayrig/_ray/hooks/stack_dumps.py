"""Where ptrace is forbidden, a driver or worker writes down its own stacks. See `_agent/node/stacks.py`."""

import contextlib
import faulthandler
import os
import signal

from rayrig._ray.hooks.this_node import ThisNode

SIGNAL = getattr(signal, "SIGRTMAX", signal.SIGVTALRM) - 3  # one that no library is known to use
_offered_by: set[int] = set()


def offer(node: ThisNode) -> None:
    """The handler is C, so it also works while the GIL is held."""
    if os.getpid() not in _offered_by:
        _offered_by.add(os.getpid())
        with contextlib.suppress(OSError):
            path = os.path.join(node.stacks, str(os.getpid()))
            faulthandler.register(SIGNAL, os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600))
