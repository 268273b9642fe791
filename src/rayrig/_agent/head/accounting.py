"""The head's account of what the nodes report: the present status, the hours so far, and the sample file."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace

from rayrig._agent.policy.members import Member
from rayrig._base.host.steady import steady_time
from rayrig._base.model.node import Demand
from rayrig._base.model.samples import (
    Begin,
    End,
    Hang,
    NodeSeen,
    Period,
    SampledGpu,
    SampleLine,
    Stage,
    Tally,
    describe_hours,
    describe_stages,
)
from rayrig._base.model.status import ClusterStatus, GpuUse, Hours, NodeStatus, TypeTotal
from rayrig._base.model.waste import Waste, describe_thrift
from rayrig._base.text import storable
from rayrig._run import sample_file
from rayrig._run.outcome import Outcome

_INTERVAL = 1.0
_SILENT_AFTER = 10
# Ray's count and a node's notes are read at different moments, so they must differ for this long.
_UNCLAIMED_AFTER = 2.5
# A period is this part of the run so far, so the file grows only with the logarithm of the run's length.
_PERIODS_PER_RUN = 200
_SHORTEST_PERIOD = 2


class Accounting:
    """Adds up the GPU time that the nodes report, and turns their last reports into the cluster's status."""

    def __init__(
        self,
        name: str,
        started_at: float,
        idle: Callable[[], Sequence[NodeStatus]] = tuple,
        avoidable: Callable[[str], Iterable[str]] = lambda host: (),
    ) -> None:
        """`idle` gives the nodes that are held and run no Ray, and `avoidable` the flags that would spare a node."""
        self._idle, self._avoidable, self._held_before = idle, avoidable, 0.0
        self._waste, self._given_back = Waste(), 0
        self._name, self._started_at = name, started_at
        self._views: dict[str, _NodeView] = {}
        self._status: Callable[[], ClusterStatus] | None = None
        self._counted_until = self._written_until = started_at
        self._periods: dict[str, Period] = {}  # by host; not written yet
        self._introduced: dict[str, list[SampledGpu]] = {}  # by host; it may give some up later
        self._total, self._unclaimed = Tally(), 0.0
        self._file: sample_file.Writer | None = None
        self._is_closed = False
        self._corrections: list[SampleLine] = []  # not written yet
        self.command: tuple[str, ...] = ()
        self._stage: Stage | None = None  # of the whole cluster; None is at work
        self._lost: dict[str, float] = defaultdict(float)  # GPU-seconds by stage
        self._hung: set[tuple[str, int]] = set()  # each GPU with its host
        self._working_since: dict[tuple[str, int] | None, float] = {}  # None stands for all
        self._nodes: Sequence[NodeStatus] = ()  # at the last count

    def status(self, state: str, nodes: Sequence[Member], demand: Demand) -> ClusterStatus:
        self._views = {node.name: self._views.get(node.name) or _NodeView() for node in nodes}
        reported = tuple(
            self._views[node.name].of(node.status, demand.reserved_gpus.get(node.up.node_id, 0.0))
            for node in nodes
            if node.status and node.up
        )
        return ClusterStatus(
            name=self._name,
            state=state,
            totals=totals_by_type(reported),
            gpu_hours=self.hours(),
            nodes=reported,
            pending=demand.pending,
            given_back=self._given_back,
        )

    async def run(self) -> None:
        """From the moment the cluster is up."""
        while not self._is_closed:
            self._count_until_now()
            await asyncio.sleep(_INTERVAL)

    def begin_attempt(self, status: Callable[[], ClusterStatus], *, is_the_first: bool) -> None:
        self._status, self._stage = status, "starting" if is_the_first else "between_attempts"
        self._count_until_now()
        self._stage, self._hung, self._working_since = None, set(), {None: self._counted_until}

    def stop_attempt(self, outcome: Outcome) -> None:
        """Another may follow."""
        self._count_until_now()
        self._stage, self._hung = "between_attempts", set()
        self._write_end(outcome)

    def note_waiting(self, gpus: int) -> None:
        """If the cluster has never come up, these GPUs were held all the time that it tried to."""
        if not self._status:
            self._lost["starting"] = self._total.held = gpus * (steady_time() - self._started_at)

    def note_hung(self, gpus: Iterable[tuple[str, int, float]]) -> None:
        """These GPUs are in a hang, each for that many seconds so far. So the work counted for them was none."""
        if self._stage:
            return
        since = {(host, index): self._counted_until - seconds for host, index, seconds in gpus}
        self._working_since |= dict.fromkeys(self._hung - since.keys(), self._counted_until)
        for node in self._nodes if since.keys() - self._hung else ():
            for gpu in (it for it in node.gpus if (node.host, it.index) in since.keys() - self._hung):
                start = max(
                    since[key := (node.host, gpu.index)], *(self._working_since.get(it, 0) for it in (key, None))
                )
                self._take_back(node.host, gpu, start)
        self._hung = {*since}

    def note_stall(self, seconds: float) -> None:
        """The whole cluster has made no progress for that long."""
        self.note_hung((node.host, gpu.index, seconds) for node in self._nodes for gpu in node.gpus)
        self._stage = "hung"

    def count(self, nodes: Sequence[NodeStatus], now: float) -> None:
        """Take the nodes to have been as they are since the last count."""
        seconds = max(0.0, now - self._counted_until)
        with_gpus = self._nodes = [node for node in nodes if node.gpus]
        if new := [it for it in with_gpus if not {*map(_sampled, it.gpus)} <= {*self._introduced.get(it.host, ())}]:
            if any(node.host in self._periods for node in new):
                self._end_periods()
            self._introduce(new)
        for node in with_gpus:
            if node.host not in self._periods:
                tallies = [Tally() for _ in self._introduced[node.host]]
                self._periods[node.host] = Period(host=node.host, start=self._counted_until, end=now, gpus=tallies)
            period = self._periods[node.host]
            period.end = now
            period.unclaimed += node.unclaimed * seconds
            for flag in self._avoidable(node.host):
                period.avoidable[flag] = period.avoidable.get(flag, 0) + len(node.gpus) * seconds
            known = self._introduced[node.host]
            for position, gpu in enumerate(node.gpus):
                tally = period.gpus[position if len(known) == len(node.gpus) else known.index(_sampled(gpu))]
                stage = "hung" if self._hung and (node.host, gpu.index) in self._hung else self._stage
                tally.count(replace(gpu, busy_percent=0) if stage == "hung" and gpu.busy_percent else gpu, seconds)
                if stage:
                    period.lost[stage] = period.lost.get(stage, 0) + seconds
                    self._lost[stage] += seconds
        self._counted_until = now
        if now - self._written_until >= max(_SHORTEST_PERIOD, (now - self._started_at) / _PERIODS_PER_RUN):
            self._end_periods()

    def note_given_back(self, hosts: Sequence[str], now: float) -> None:
        self._given_back += len(hosts)
        if self._file:
            known = ((host, tuple(self._introduced.get(host, ()))) for host in hosts)
            self._file.append([NodeSeen(host=host, gpus=gpus, given_back_at=round(now, 2)) for host, gpus in known])

    def hours(self) -> Hours:
        total = replace(self._total)
        for period in self._periods.values():
            for tally in period.gpus:
                total.add(tally)
        total.busy = max(0.0, total.busy)
        return total.hours(self._unclaimed + sum(period.unclaimed for period in self._periods.values()), self._lost)

    @property
    def held_in_attempt(self) -> float:
        return self.hours().held - self._held_before

    def end_attempt(self) -> float:
        held, self._held_before = self.held_in_attempt, self.hours().held
        return held

    def close(self, outcome: Outcome) -> str | None:
        """The run's last line, if it has one."""
        self._count_until_now()
        self._is_closed = True
        if not self._file:
            return next(iter(describe_thrift(self._given_back, None)), None)
        self._write_end(outcome)
        self._file.close(2)
        self._waste.is_beside_the_point = _is_beyond_advice(outcome)
        thrift = describe_thrift(self._given_back, self._waste.largest_saving())
        return "; ".join(
            [
                describe_hours(hours := self.hours()),
                describe_stages(hours),
                *thrift,
                f"see `rayrig report {self._name}`",
            ]
        )

    def _count_until_now(self) -> None:
        if self._status and not self._is_closed:
            self.count([*self._status().nodes, *self._idle()], steady_time())

    def _take_back(self, host: str, gpu: GpuUse, start: float) -> None:
        """A hung GPU's meter stands still, so its last reading holds for all that time."""
        seconds = max(0.0, self._counted_until - start)
        self._lost["hung"] += seconds
        self._total.busy -= (gpu.busy_percent or 0) / 100 * seconds
        self._corrections.append(Hang(host=host, gpu=gpu.index, start=round(start, 2), end=round(start + seconds, 2)))

    def _write_end(self, outcome: Outcome) -> None:
        self._end_periods()
        if self._file:
            at, summary = round(self._counted_until, 2), storable(outcome.summary)
            self._file.append([End(at, summary, _is_beyond_advice(outcome))])

    def _introduce(self, nodes: Sequence[NodeStatus]) -> None:
        lines: list[SampleLine] = [NodeSeen(host=node.host, gpus=tuple(map(_sampled, node.gpus))) for node in nodes]
        if not self._file:
            self._file = sample_file.Writer(self._name)
            lines.insert(0, Begin(cluster=self._name, command=self.command))
        self._file.append(lines)
        self._introduced |= {node.host: list(map(_sampled, node.gpus)) for node in nodes}

    def _end_periods(self) -> None:
        periods, self._periods, self._written_until = self._periods.values(), {}, self._counted_until
        for period in periods:
            self._unclaimed += period.unclaimed
            self._waste.add(period)
            for tally in period.gpus:
                self._total.add(tally)
        if self._file and (lines := [*map(_rounded, periods), *self._corrections]):
            self._file.append(lines)
        self._corrections = []


class _NodeView:
    """A node's last report, corrected by what only the head knows."""

    def __init__(self) -> None:
        self._report: NodeStatus | None = None
        self._reported_at = self._agreed_at = time.monotonic()

    def of(self, report: NodeStatus, reserved_in_ray: float) -> NodeStatus:
        now = time.monotonic()
        if report is not self._report:
            self._report, self._reported_at = report, now
        if not report.gpus:
            return report
        unclaimed = round(min(reserved_in_ray, len(report.gpus)) - sum(gpu.reserved for gpu in report.gpus), 3)
        if unclaimed <= 0:
            self._agreed_at = now
        elif now - self._agreed_at >= _UNCLAIMED_AFTER:
            report = replace(report, unclaimed=unclaimed)
        if now - self._reported_at >= _SILENT_AFTER:
            report = replace(report, silent=True, gpus=tuple(map(_unmeasured, report.gpus)))
        return report


def totals_by_type(nodes: Sequence[NodeStatus]) -> tuple[TypeTotal, ...]:
    gpus: dict[str, list[GpuUse]] = defaultdict(list)
    unclaimed: dict[str, float] = defaultdict(float)
    for node in nodes:
        for gpu in node.gpus:
            gpus[gpu.kind].append(gpu)
            unclaimed[gpu.kind] += node.unclaimed / len(node.gpus)
    totals = []
    for kind, alike in gpus.items():
        reserved = round(sum(gpu.reserved for gpu in alike) + unclaimed[kind], 3)
        measured = [gpu.busy_percent for gpu in alike if gpu.busy_percent is not None]
        busy = round(sum(measured) / len(measured)) if measured else None
        totals.append(TypeTotal(model=kind, gpus=len(alike), reserved=reserved, busy_percent=busy))
    return tuple(totals)


def _is_beyond_advice(outcome: Outcome) -> bool:
    return outcome.reason in ("failed", "stalled", "node-lost", "out-of-memory")


def _unmeasured(gpu: GpuUse) -> GpuUse:
    unknown = dict.fromkeys(("busy_percent", "memory_used", "celsius", "watts"))
    return replace(gpu, processes=(), flags=(), idle_seconds=0, **unknown)


def _sampled(gpu: GpuUse) -> SampledGpu:
    return SampledGpu(index=gpu.index, pci=gpu.pci, model=gpu.kind, partition=gpu.partition)


def _rounded(period: Period) -> Period:
    return Period(
        host=period.host,
        start=round(period.start, 2),
        end=round(period.end, 2),
        gpus=[tally.rounded() for tally in period.gpus],
        unclaimed=round(period.unclaimed, 2),
        avoidable={flag: round(seconds, 2) for flag, seconds in period.avoidable.items()},
        lost={stage: round(seconds, 2) for stage, seconds in period.lost.items()},
    )
