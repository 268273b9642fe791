"""How soon a plain Ray program is at work again after a worker's host has crashed, beside its first start."""

import statistics
import time

from support import chaos
from support.lab import run, sh
from support.running import until

ROUNDS = 5
RUN = "rayrig run --on slurm --nodes 2 --cpus 2 --memory 4G --spares 1 --restarts 1 -- python $P/attempts.py 2"


def seconds_to_start_and_to_restart():
    submitted_at, script = time.monotonic(), run(RUN, "login")
    script.results(1)
    crashed_at = time.monotonic()
    chaos.crash("node2")
    script.results(2)
    seconds = crashed_at - submitted_at, time.monotonic() - crashed_at
    script.succeeds()
    until(lambda: chaos.repair() or sh("sinfo -h -o %T") == "idle", "all nodes to be back")
    return seconds


first, again = map(statistics.median, zip(*(seconds_to_start_and_to_restart() for _ in range(ROUNDS)), strict=True))
print(f"  at work again {again:.1f} s after the crash, {again / first:.2f} of the {first:.1f} s after submission")
