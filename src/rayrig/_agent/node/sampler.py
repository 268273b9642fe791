"""What a node reports about itself while it runs: who reserved each GPU, joined with what it is doing."""

import asyncio
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from rayrig._agent.node import ranks
from rayrig._agent.node.load import Effort, Load
from rayrig._base.host import lineage, poller
from rayrig._base.model.gpu import Gpu
from rayrig._base.model.ranks import Rank
from rayrig._base.model.ray_config import NodeSize
from rayrig._base.model.status import Flag, GpuProcess, GpuUse, Holder, NodeStatus
from rayrig._gpus import holders, meters
from rayrig._gpus.inventory import system_root
from rayrig._transport.tcp.messages import Report

INTERVAL = 1.0
_TENANTS_INTERVAL = 1.9  # every other round: that is a file for each process and GPU
_PATIENCE = 0.5
_WORKING_PERCENT = 5
# A meter lags behind a task's start and end, so a flag needs this many samples in a row.
_SAMPLES_TO_FLAG = 3


class Sampler:
    """Measures this node's GPUs again and again, and notes who has reserved each and how far its ranks have got."""

    def __init__(self, host: str, address: str, size: NodeSize, scratch: Path, effort_every: float | None = None):
        root, identifier = system_root(), holders.Identifier()
        self._watches = [_Watch(gpu, root) for gpu in size.gpus]
        self._holders = poller.Source(holders.Notes(scratch / "holders").read)
        self._tenants = poller.Source(
            lambda: identifier.identify(meters.tenants_of(size.gpus, root)), every=_TENANTS_INTERVAL
        )
        self._rank_notes = ranks.RankNotes(scratch / "ranks")
        self._ranks, self._load = poller.Source(self._rank_notes.read), poller.Source(Load().read, _TENANTS_INTERVAL)
        self._effort = poller.Source(Effort().read, every=effort_every) if effort_every else None
        self.ranks: tuple[Rank, ...] = ()
        self._pids_agree = lineage.has_hosts_pids()
        gpus = tuple(watch.unknown for watch in self._watches)
        self.latest = NodeStatus(host=host, address=address, cpus=size.cpus, memory=size.memory, gpus=gpus)

    async def run(self, report: Callable[[Report], None]) -> None:
        while True:
            report(Report(await self.sample(), self.ranks, (self._effort and self._effort.value) or 0))
            await asyncio.sleep(INTERVAL)

    async def sample(self) -> NodeStatus:
        readings = (watch.meter.refresh for watch in self._watches)
        first = (it.refresh for it in (self._holders, self._ranks, self._load))
        last = (it.refresh for it in (self._tenants, self._effort) if it)
        await poller.refresh([*first, *readings, *last], _PATIENCE)
        notes = self._holders.value  # without them, nobody is accused
        held, tenants = notes or {}, {} if notes is None else self._tenants.value or {}
        holding = {holder.pid for on_gpu in held.values() for holder in on_gpu}
        self._pids_agree |= any(tenant.pid in holding for on_gpu in tenants.values() for tenant in on_gpu)
        cards_in_use = {watch.card for watch in self._watches if notes is None or watch.key in held}
        gpus = []
        for watch in self._watches:
            own = held.get(watch.key, [])
            pids = {holder.pid for holder in own}
            processes = [holders.judge(it, pids, pids_agree=self._pids_agree) for it in tenants.get(watch.key, ())]
            gpus.append(watch.observe(own, processes, is_card_reserved=watch.card in cards_in_use))
        self.ranks, with_ranks = ranks.joined(self._ranks.value or (), gpus)
        self._rank_notes.watch(self.ranks)
        cpu_percent, memory_used = self._load.value or (None, None)
        self.latest = replace(self.latest, gpus=with_ranks, cpu_percent=cpu_percent, memory_used=memory_used)
        return self.latest


def unmeasured(gpu: Gpu) -> GpuUse:
    return GpuUse(
        pci=gpu.pci, model=gpu.model, index=gpu.index, partition=gpu.partition, pretend=gpu.pretend, memory=gpu.memory
    )


class _Watch:
    """One GPU's meter, and for how long each flag's condition has held."""

    def __init__(self, gpu: Gpu, root: Path) -> None:
        self.key, self.card = gpu.key, gpu.pci[:-1]
        self.meter = poller.Source(meters.meter_of(gpu, root))
        self.unknown = unmeasured(gpu)
        self._streaks: dict[Flag, int] = {}
        self._idle_since = 0.0

    def observe(self, own: Sequence[Holder], processes: Sequence[GpuProcess], *, is_card_reserved: bool) -> GpuUse:
        reading = self.meter.value or meters.Reading()
        busy = reading.busy_percent
        conditions: dict[Flag, bool] = {
            "idle": bool(own) and busy is not None and busy < _WORKING_PERCENT,
            # A partitioned card has one meter, so its work may be that of any partition.
            "unreserved": not is_card_reserved and busy is not None and busy >= _WORKING_PERCENT,
            "intruder": any(process.intruder for process in processes),
        }
        if "idle" not in self._streaks:
            self._idle_since = time.monotonic()
        self._streaks = {flag: self._streaks.get(flag, 0) + 1 for flag, holds in conditions.items() if holds}
        return replace(
            self.unknown,
            reserved=min(1.0, round(sum((holder.fraction for holder in own), 0.0), 4)),
            holders=tuple(own),
            processes=tuple(processes),
            flags=tuple(flag for flag, streak in self._streaks.items() if streak >= _SAMPLES_TO_FLAG),
            idle_seconds=round(time.monotonic() - self._idle_since) if conditions["idle"] else 0,
            **reading._asdict(),
        )
