"""1, 2, 4 and 8 real Slurm nodes. They share this machine's cores, so CPU per node is the figure to read."""

import time

from comparing import cpu_seconds
from support.lab import Batch

for nodes in (1, 2, 4, 8):
    cpu = cpu_seconds()
    job = Batch("echo RESULT 0; rayrig run -- python $P/everywhere.py", f"-N{nodes}")
    job.results()
    start = time.monotonic()
    assert len(job.results(2)[1]) == nodes
    ran, cpu = time.monotonic(), cpu_seconds() - cpu
    job.succeeds()
    print(
        f"  {nodes} nodes: {ran - start:5.1f} s to a task on each, {cpu / nodes:.2f} CPU s a node, "
        f"free {time.monotonic() - ran:.1f} s later",
        flush=True,
    )
