"""Detail for whoever looks into a problem. With RAYRIG_DEBUG=1 it goes to stderr, and otherwise nowhere."""

import contextlib
import logging
import os
from types import TracebackType

SWITCH = "RAYRIG_DEBUG"

log = logging.getLogger("rayrig")
log.propagate = False  # we also run inside programs that have their own logging
if os.environ.get(SWITCH, "0") not in ("", "0"):
    _handler = logging.StreamHandler()
    _handler.setFormatter(logging.Formatter("rayrig: %(asctime)s %(process)d %(module)s:%(lineno)d %(message)s"))
    log.addHandler(_handler)
    log.setLevel(logging.DEBUG)


class passed_over(contextlib.suppress):
    """Go on after one of these errors, and log it."""

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> bool:
        if is_passed_over := bool(super().__exit__(kind, error, trace)):
            log.debug("passed over %s: %s", type(error).__name__, error, stacklevel=2)
        return is_passed_over
