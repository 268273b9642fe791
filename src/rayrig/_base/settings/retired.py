"""The setting `requeue`, which `restarts` has replaced. Stored settings and queued launches may still have it."""

from collections.abc import Mapping
from typing import Any

from rayrig._base.settings import kinds

REQUEUE_IS_GONE = "--requeue has been replaced by --restarts N, which also says how often the job may run again"
RESTARTS_FOR_REQUEUE = 100


def migrated(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The same settings in today's names. Raises ValueError for a bad value."""
    values = dict(stored)
    if kinds.SWITCH.parse(values.pop("requeue", False)):
        values.setdefault("restarts", RESTARTS_FOR_REQUEUE)
    return values
