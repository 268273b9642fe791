"""Which flag would have saved the most GPU time."""

import math
from collections import defaultdict

from msgspec import Struct

from rayrig._base.model.samples import Period, format_hours
from rayrig._base.units import count

_SMALLEST_SHARE = 0.1  # of the time held
_SHORTEST_RUN = 10  # seconds. Nodes are sampled once a second, which says little about a shorter one


class Saving(Struct, frozen=True):
    """The GPU-hours that one flag would have saved."""

    flag: str
    gpu_hours: float  # at most


class Waste:
    """Adds up, for each flag, the GPU time that it would have saved."""

    def __init__(self) -> None:
        self._avoidable: dict[str, float] = defaultdict(float)
        self._held = self._node_seconds = 0.0
        self._start, self._end = math.inf, 0.0
        self._most_in_use = 0  # on one node at a time
        self._is_measured = True
        self.is_beside_the_point = False  # the run has stalled or failed, and no flag would have helped with that

    def add(self, period: Period) -> None:
        if not (held := sum(gpu.held for gpu in period.gpus)):
            return
        seconds = max(gpu.held for gpu in period.gpus)
        self._held, self._node_seconds = self._held + held, self._node_seconds + seconds
        self._start, self._end = min(self._start, period.start), max(self._end, period.end)
        in_use = sum(bool(gpu.reserved or gpu.busy) for gpu in period.gpus)
        self._most_in_use = max(self._most_in_use, len(period.gpus) if period.unclaimed else in_use)
        self._is_measured &= all(gpu.measured for gpu in period.gpus)
        for flag, avoidable in period.avoidable.items():
            self._avoidable[flag] += avoidable

    def largest_saving(self) -> Saving | None:
        savings = dict(self._avoidable)
        if self._most_in_use or self._is_measured:  # a program may use GPUs that it has not reserved
            savings[f"--gpus {self._most_in_use}"] = self._held - self._most_in_use * self._node_seconds
        flag, seconds = max(savings.items(), key=lambda it: it[1], default=("", 0.0))
        is_worth_a_word = seconds > _SMALLEST_SHARE * self._held and self._end - self._start >= _SHORTEST_RUN
        return Saving(flag, seconds / 3600) if is_worth_a_word and not self.is_beside_the_point else None


def describe_thrift(given_back: int, saving: Saving | None) -> list[str]:
    said = [f"{count(given_back, 'node')} given back"] if given_back else []
    return said + ([f"{saving.flag} could have saved up to {format_hours(saving.gpu_hours)}"] if saving else [])
