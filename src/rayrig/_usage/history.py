"""A recorded run, read back from its sample file into a size that does not depend on the run's length."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from rayrig._base.errors import USAGE_STATUS, RayrigError
from rayrig._base.model.samples import Begin, End, Hang, NodeSeen, Period, SampledGpu, Share, Tally
from rayrig._base.model.status import Hours
from rayrig._base.model.waste import Waste
from rayrig._base.units import count
from rayrig._run import records, sample_file

_MOST_GPUS = 20_000
_MOST_HOLDERS = 20_000
# A timeline has fewer columns the more timelines there are.
_COLUMNS_IN_ALL, _MOST_COLUMNS, _FEWEST_COLUMNS = 80_000, 400, 20


@dataclass
class Timeline:
    host: str
    gpu: SampledGpu
    columns: list[Tally]
    holders: list[str | None]  # the main one in each column
    total: Tally = field(default_factory=Tally)


@dataclass
class History:
    cluster: str = ""
    start: float = math.inf
    end: float = 0.0
    is_complete: bool = False
    damaged_lines: int = 0
    timelines: list[Timeline] = field(default_factory=list)
    total: Tally = field(default_factory=Tally)
    unclaimed: float = 0.0
    given_back: list[tuple[str, float]] = field(default_factory=list)  # each host, and when
    waste: Waste = field(default_factory=Waste)
    command: tuple[str, ...] = ()
    ends: list[End] = field(default_factory=list)  # of its attempts
    lost: dict[str, float] = field(default_factory=lambda: defaultdict(float))  # GPU-seconds by stage
    hangs: dict[tuple[str, int], list[Hang]] = field(default_factory=dict)  # by host and GPU

    @property
    def restarts(self) -> list[End]:
        return self.ends[:-1] if self.is_complete else self.ends

    @property
    def outcome(self) -> str | None:
        return (self.ends[-1].outcome or None) if self.is_complete else None

    @property
    def hours(self) -> Hours:
        return self.total.hours(self.unclaimed, self.lost)

    @property
    def most_idle(self) -> list[tuple[str, Share]]:
        return sorted(self.total.holders.items(), key=lambda held: (-held[1].idle, -held[1].reserved))

    @property
    def breakdown(self) -> dict[str, float]:
        """The held GPU-seconds, in parts that add up."""
        total = self.total
        return {
            "used": total.used,
            "idle": total.idle,
            "unmeasured": max(0.0, total.reserved - total.used - total.idle),
            "unclaimed": self.unclaimed,
            "unreserved": max(0.0, total.held - total.reserved - self.unclaimed),
        }


def summarize(history: History) -> dict[str, object]:
    """For --json; all figures are GPU-hours."""
    return {
        "name": history.cluster,
        "start": history.start,
        "end": history.end,
        "complete": history.is_complete,
        "command": history.command,
        "outcome": history.outcome,
        "restarts": [{"at": it.at, "after": it.outcome} for it in history.restarts],
        "gpu_hours": history.hours,
        "breakdown": {part: seconds / 3600 for part, seconds in history.breakdown.items()},
        "given_back": [{"host": host, "at": time} for host, time in history.given_back],
        "largest_saving": history.waste.largest_saving(),
        "holders": [
            {"holder": label, "reserved": it.reserved / 3600, "used": it.used / 3600, "idle": it.idle / 3600}
            for label, it in history.most_idle
        ],
        "gpus": [{"host": it.host, "pci": it.gpu.pci, "gpu_hours": it.total.hours(0)} for it in history.timelines],
    }


def locate(name: str | None) -> Path:
    """From a cluster's name, a sample file or its folder. Without any, the latest run that had GPUs."""
    if name is None:
        recorded = (sample_file.path_of(record.name) for record in reversed(records.load_all()[0]))
        if latest := next((path for path in recorded if path.exists()), None):
            return latest
        raise RayrigError("no run with GPUs is recorded here", "Samples are kept on the head of each cluster.")
    with contextlib.suppress(RayrigError):  # it is no cluster's name
        if sample_file.path_of(name).exists():
            return sample_file.path_of(name)
    path = Path(name).expanduser()
    if path.is_file():
        return path
    if (path / sample_file.NAME).is_file():
        return path / sample_file.NAME
    if "/" in name or name.endswith(".jsonl"):
        raise RayrigError(f"there is no sample file at {name}", status=USAGE_STATUS)
    if (record := records.load(name)) is None:
        raise RayrigError(f"there is no cluster named {name}", "`rayrig ls --all` lists them.")
    remedy = f"If it had GPUs, run this on its head{f', {record.host}' if record.host else ''}."
    raise RayrigError(f"the cluster {name} has left no samples here", remedy)


def load(path: Path) -> History:
    history = _outline(path)
    timelines = {(timeline.host, timeline.gpu): timeline for timeline in history.timelines}
    nodes: dict[str, list[Timeline]] = {}
    for line in sample_file.read(path):
        if isinstance(line, NodeSeen):
            nodes[line.host] = [timelines[line.host, gpu] for gpu in line.gpus if (line.host, gpu) in timelines]
            history.given_back += [(line.host, line.given_back_at)] if line.given_back_at else []
        elif isinstance(line, Period) and line.end <= history.end:  # a running cluster has added more since
            if len(line.gpus) == len(nodes.get(line.host, ())):
                _add(history, line, nodes[line.host])
            else:
                history.damaged_lines += 1
    return history


def _outline(path: Path) -> History:
    """The first pass finds the run's GPUs and its extent."""
    history = History()
    gpus: dict[tuple[str, SampledGpu], None] = {}
    for line in sample_file.read(path):
        had_ended, history.is_complete = history.is_complete, isinstance(line, End)
        if isinstance(line, Begin):
            history.ends += [End(history.end, "its head was lost")] if history.end and not had_ended else []
            history.cluster, history.command = line.cluster, line.command
        elif isinstance(line, End):
            history.ends.append(line)
            history.waste.is_beside_the_point = line.went_wrong
        elif isinstance(line, Hang):
            history.hangs.setdefault((line.host, line.gpu), []).append(line)
        elif isinstance(line, NodeSeen):
            gpus |= dict.fromkeys((line.host, gpu) for gpu in line.gpus)
        elif isinstance(line, Period):
            history.start, history.end = min(history.start, line.start), max(history.end, line.end)
        elif line is None:
            history.damaged_lines += 1
        if len(gpus) > _MOST_GPUS:
            raise RayrigError(f"{path} names more than {_MOST_GPUS} GPUs, which is more than a report can show")
    if not gpus or history.end <= history.start:
        if history.damaged_lines:
            raise RayrigError(f"{path} has {count(history.damaged_lines, 'damaged line')}, and no samples without them")
        raise RayrigError(f"{path} holds no samples yet", "The first are written two seconds after the start.")
    width = max(_FEWEST_COLUMNS, min(_MOST_COLUMNS, _COLUMNS_IN_ALL // len(gpus)))
    history.timelines = [Timeline(*gpu, [Tally() for _ in range(width)], [None] * width) for gpu in gpus]
    return history


def _add(history: History, period: Period, timelines: list[Timeline]) -> None:
    if not timelines or period.end <= period.start:
        return
    history.unclaimed += period.unclaimed
    history.waste.add(period)
    for stage, seconds in period.lost.items():
        history.lost[stage] += seconds
    width = len(timelines[0].columns)
    left, right = (
        (time - history.start) / (history.end - history.start) * width for time in (period.start, period.end)
    )
    columns = range(max(0, math.floor(left)), min(width, math.ceil(right)))
    parts = [(column, (min(right, column + 1) - max(left, column)) / (right - left)) for column in columns]
    for timeline, tally in zip(timelines, period.gpus, strict=True):
        if hung := _hung_part(period, history.hangs.get((period.host, timeline.gpu.index), ())):
            tally = tally.without_work(hung)
            history.lost["hung"] += hung * tally.held
        timeline.total.add(tally)
        history.total.add(tally)
        for label, share in tally.holders.items():
            history.total.credit(label, share, _MOST_HOLDERS)
        main = max(tally.holders.items(), key=lambda held: held[1].reserved, default=(None,))[0]
        for column, part in parts:
            if main and (timeline.holders[column] is None or tally.reserved * part > timeline.columns[column].reserved):
                timeline.holders[column] = main
            timeline.columns[column].add(tally, part)


def _hung_part(period: Period, hangs: Iterable[Hang]) -> float:
    overlaps = (min(it.end, period.end) - max(it.start, period.start) for it in hangs)
    return min(1.0, sum(max(0.0, it) for it in overlaps) / (period.end - period.start))
