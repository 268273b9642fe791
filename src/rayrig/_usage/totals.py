"""`rayrig usage`: the GPU-hours of many runs, added up by account or by name."""

import re
from collections import defaultdict
from collections.abc import Iterable

from msgspec import Struct

from rayrig._base.model.status import Hours
from rayrig._monitor.summary import Summary


class Total(Struct):
    """The runs of one account or name."""

    runs: int = 0
    gpu_hours: Hours = Hours()
    wasted: float = 0.0  # of the hours whose use is known


def by(key: str, runs: Iterable[Summary], since: float, now: float) -> list[tuple[str | None, Total]]:
    """The worst waste comes first."""
    totals: dict[str | None, Total] = defaultdict(Total)
    for run in runs:
        if not run["cluster"] and (held := sum(_held_since(it, since, now) for it in run["attempts"])):
            total = totals[run.get("account") if key == "account" else _family(run["name"])]
            known = Hours(**run.get("hours") or {})
            part = held / max(run["gpu_hours"], known.held)
            total.runs += 1
            total.gpu_hours = total.gpu_hours.plus(known, part).plus(Hours(held=held - known.held * part))
            total.wasted += part * _wasted(known)
    return sorted(totals.items(), key=lambda it: (-it[1].wasted, -it[1].gpu_hours.held))


def _wasted(hours: Hours) -> float:
    """Held and not busy. Where no meter has measured, what was reserved and not hung gets the benefit of the doubt."""
    unmeasured = 1 - hours.measured / hours.held if hours.held else 0
    return max(0.0, hours.held - (hours.busy or 0) - max(0.0, hours.reserved - hours.hung) * unmeasured)


def _held_since(attempt: Summary, since: float, now: float) -> float:
    """An attempt that was going on at that time counts in part."""
    held, start = attempt["gpu_hours"] or 0.0, attempt["started_at"] or 0
    end = attempt["ended_at"] or (start if attempt["reason"] else now)
    return 0.0 if end < since else held if start >= since else held * (end - since) / (end - start)


def _family(name: str) -> str:
    """An earlier run of a name has been set aside under that name and its time."""
    return re.sub(r"\.[0-9]{8}-[0-9]{6}-[0-9]{3}$", "", name)
