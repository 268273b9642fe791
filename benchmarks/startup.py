"""rayrig against `ray symmetric-run`, on two Slurm nodes."""

import time
from pathlib import Path

from comparing import cpu_seconds, in_turns, megabytes
from support.lab import Batch, processes, sh

OURS = "rayrig run"
PEER = "srun ray symmetric-run --address node1:6379 --min-nodes 2 --num-cpus 2"
TWO = "-N2 --ntasks-per-node=1 -c2"


def times(launcher):
    cpu = cpu_seconds()
    job = Batch(f"echo RESULT 0; {launcher} -- python $P/everywhere.py", TWO)
    job.results()
    start = time.monotonic()
    assert job.results(2)[1] == ["node1", "node2"]
    figures = {"seconds to a task on every node": time.monotonic() - start, "CPU seconds to then": cpu_seconds() - cpu}
    job.wait()
    return figures | {"seconds the allocation is held": time.monotonic() - start}


def memory(launcher):
    job = Batch(f"{launcher} -- python $P/keep_working.py {Path('/home/alice/never')}", TWO)
    job.results()
    time.sleep(10)  # for late starters, on both sides
    figures = {
        f"idle MB on {role}": megabytes(processes(host))
        for role, host in (("the head", "node1"), ("a worker", "node2"))
    }
    sh(f"scancel --signal=KILL {job.job}")
    job.wait()
    return figures


in_turns(times, OURS, PEER, rounds=3)
in_turns(memory, OURS, PEER, rounds=1)
