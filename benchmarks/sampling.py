"""What watching the GPUs costs: python benchmarks/sampling.py [SECONDS]

A node's cost is the CPU time of the real sampler, at its real pace, over the wall time of the same run.
The GPU files are generated, so the time that a real driver takes to answer is not in it.
"""

import asyncio
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import msgspec

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from programs.usage_made_up import START, record, sweep_at
from support import machines

from rayrig._agent.head.accounting import Accounting
from rayrig._agent.node.sampler import Sampler
from rayrig._base.model.node import Demand
from rayrig._base.model.ray_config import NodeSize
from rayrig._base.model.status import NodeStatus
from rayrig._gpus import amd
from rayrig._run import sample_file

DAY = 86400


def node_cost(folder, workers, seconds):
    """The part of a core, with that many workers on 8 GPUs that have every sensor."""
    root = machines.write(folder / "machine", machines.MI210)
    os.environ["RAYRIG_SYSROOT"] = str(root)
    gpus = amd.discover(root).gpus
    for gpu in gpus:
        for name in ("temp2_input", "power1_average"):
            put(machines.device_folder(root, gpu.pci) / "hwmon/hwmon0" / name, 60000)
    with contextlib.ExitStack() as children:
        for number in range(workers):
            child = children.enter_context(subprocess.Popen(["cat"], stdin=subprocess.PIPE))
            own = gpus[number % 8]
            note = {"kind": "actor", "name": "Trainer", "gpus": {own.key: 8 / workers}}
            put(folder / f"holders/{child.pid}", json.dumps(note))
            for gpu in gpus:
                put(root / machines.KFD / f"proc/{child.pid}/vram_{gpu.kfd_id}", (gpu is own) << 30)
        sampler = Sampler("node", "127.0.0.1", NodeSize(cpus=1, memory=1, object_store=1, gpus=gpus), folder)
        cpu, wall = time.process_time(), time.monotonic()
        with contextlib.suppress(asyncio.TimeoutError):
            asyncio.run(asyncio.wait_for(sampler.run(msgspec.json.encode), seconds))
        assert sum(len(gpu.processes) + len(gpu.holders) for gpu in sampler.latest.gpus) == 2 * workers
        return (time.process_time() - cpu) / (time.monotonic() - wall)


def head_cost(nodes, rounds=200):
    """The part of a core for each node, from one second's work: decode each report, make the status, count it."""
    reports = [msgspec.json.encode(node) for node in sweep_at(0.4, nodes)]
    accounting, cpu = Accounting("head", START), time.process_time()
    for second in range(1, rounds + 1):
        statuses = (msgspec.json.decode(report, type=NodeStatus) for report in reports)
        members = [SimpleNamespace(name=it.host, status=it, up=SimpleNamespace(node_id="")) for it in statuses]
        accounting.count(accounting.status("running", members, Demand()).nodes, START + second)
    return (time.process_time() - cpu) / rounds / nodes


def growth(days):
    """The accounting's peak memory and the file's size, for one node with new trials every hour."""
    tracemalloc.start()
    record(f"days-{days}", days * DAY, lambda done: sweep_at(done * days * 8 % 1, 1), step=30)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak, sample_file.path_of(f"days-{days}").stat().st_size


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"{text}\n")


def main(seconds=20):
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["RAYRIG_HOME"] = scratch
        for workers in (8, 64):
            cost = node_cost(Path(scratch, str(workers)), workers, float(seconds))
            print(f"a node of 8 GPUs with {workers} workers: {cost:.2%} of a core")
        print(f"the head, for each of 64 such nodes: {head_cost(64):.3%} of a core")
        (day_peak, day_size), (week_peak, week_size) = growth(1), growth(7)
        print(f"a week against a day: {week_peak / day_peak:.2f} times the peak memory", end=", ")
        print(f"{week_size / day_size:.2f} times the file ({week_size / 1e6:.1f} MB for each node)")


if __name__ == "__main__":
    main(*sys.argv[1:])
