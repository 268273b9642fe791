"""rayrig against `ray symmetric-run`, on two Slurm nodes."""

import time

from comparing import cpu_seconds, in_turns, megabytes
from support.lab import Batch, processes, sh

OURS = "rayrig run"
PEER = "srun ray symmetric-run --address node1:6379 --min-nodes 2 --num-cpus 2"
TWO = "-N2 --ntasks-per-node=1 -c2"


def submit(launcher):
    job = Batch(f"echo RESULT 0; {launcher} -- python $P/everywhere.py", TWO)
    job.results()
    return job, time.monotonic()


def abort(job):
    sh(f"scancel --signal=KILL {job.job} || true")
    job.wait()


def start(launcher):
    cpu = cpu_seconds()
    job, began = submit(launcher)
    assert job.results(2)[1] == ["node1", "node2"]
    figures = {"seconds to a task on every node": time.monotonic() - began, "CPU seconds to then": cpu_seconds() - cpu}
    abort(job)
    return figures


def hold(launcher):
    job, began = submit(launcher)
    job.wait()
    return {"seconds the allocation is held": time.monotonic() - began}


def memory(launcher):
    job = Batch(f"{launcher} -- python $P/keep_working.py never", TWO)
    job.results()
    time.sleep(5)  # for late starters, on both sides
    figures = {
        f"idle MB on {role}": megabytes(processes(host))
        for role, host in (("the head", "node1"), ("a worker", "node2"))
    }
    abort(job)
    return figures


in_turns(start, OURS, PEER, rounds=3)
in_turns(hold, OURS, PEER, rounds=1)
in_turns(memory, OURS, PEER, rounds=1)
