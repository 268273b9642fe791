"""usage_made_up.py NAME NODES HOURS: record an invented tuning run through the real accounting, at once."""

import math
import random
import sys

from rayrig._agent.head.accounting import Accounting, totals_by_type
from rayrig._base.model.status import ClusterStatus, GpuProcess, GpuUse, Holder, NodeStatus
from rayrig._run import records
from rayrig._run.outcome import Outcome
from rayrig._run.record import ClusterRecord

START = 1_790_000_000.0
GIB = 1 << 30


def gpu(index=0, holder=None, busy=0, kind="actor", fraction=1.0, **fields):
    holders = (Holder(kind=kind, name=holder, pid=4100 + index, fraction=fraction),) if holder else ()
    known = {"model": "AMD Instinct MI250X", "memory": 64 * GIB, "reserved": fraction if holder else 0.0}
    return GpuUse(
        pci=f"0000:{0xC1 + index:02x}:00.0", index=index, holders=holders, busy_percent=busy, **known | fields
    )


def node(host, *gpus, **fields):
    return NodeStatus(host=host, address="10.0.0.1", cpus=56, memory=480 * GIB, gpus=gpus, **fields)


def cluster(nodes, name="sweep", **fields):
    return ClusterStatus(name=name, state="running", totals=totals_by_type(nodes), nodes=tuple(nodes), **fields)


def sweep_at(progress, nodes):
    """Trials that load data before they work, a server that waits, and a process that should not be there."""
    return [node(f"node{n + 1}", *(_sweep_gpu(progress, n * 8 + i) for i in range(8))) for n in range(nodes)]


def _sweep_gpu(progress, number):
    index, length = number % 8, random.Random(number).uniform(0.2, 0.45)
    trial, age = divmod(progress - 0.02, length)
    if number % 160 == 7:
        intruder = GpuProcess(pid=5230, name="python", memory_used=9 * GIB, intruder=True)
        return (
            gpu(7, None, 60, processes=(intruder,), flags=("unreserved", "intruder"))
            if 0.3 < progress < 0.6
            else gpu(7)
        )
    if number % 96 == 6:
        return (
            gpu(6, "Evaluator", 80)
            if progress % 0.25 > 0.22
            else gpu(6, "Evaluator", flags=("idle",), idle_seconds=840)
        )
    if not 0 <= trial < 0.7 / length:
        return gpu(index)
    name = f"train_7f3a2_{int(trial) * 1000 + number:05}"
    if age < 0.02:
        return gpu(index, name, 0, "trial", flags=("idle",), idle_seconds=95)
    return gpu(index, name, round((45 if number % 5 == 3 else 88) + 8 * math.sin(age * 90)), "trial")


def record(name, seconds, nodes_at, step=1.0):
    """`nodes_at` is given the part of the run that has passed. Returns the run's last line."""
    records.save(ClusterRecord(name=name, state="ended", provider="local", created_at=START))
    accounting = Accounting(name, START)
    for tick in range(1, round(seconds / step) + 1):
        accounting.count(nodes_at((tick - 0.5) * step / seconds), START + tick * step)
        while accounting._file and accounting._file._waiting.qsize() > 4:  # time does not usually pass this quickly
            accounting._file._thread.join(0.001)
    return accounting.close(Outcome(0, "finished"))


if __name__ == "__main__":
    seconds = float(sys.argv[3]) * 3600
    print(record(sys.argv[1], seconds, lambda progress: sweep_at(progress, int(sys.argv[2])), seconds / 2000))
