"""What watching the ranks costs, and what kept kernels save."""

import shutil

from comparing import PROGRAMS, in_turns
from support.lab import run

JOB = "rayrig run --on slurm --cpus 2 --memory 4G --hosts {} -- python $P/compiles.py"


def first_step(host):
    if host == "node1":
        shutil.rmtree("/home/alice/.local/state/rayrig/kernels", ignore_errors=True)
    return {"seconds for a compiled first step": run(JOB.format(host), "login").result()["seconds"]}


for name, share in run(f"rayrig run --gpus 0 -- python {PROGRAMS}/watched.py").result().items():
    print(f"  {name:<36} {share:.2%}")
run(JOB.format("node1"), "login").succeeds()
in_turns(first_step, "node2", "node1", rounds=3)
