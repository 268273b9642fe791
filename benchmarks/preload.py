"""16 actors that import torch, with `--preload torch` and under a bare `ray.init()`. Both count from launch."""

import time
from pathlib import Path

from comparing import PROGRAMS, in_turns, megabytes
from support.lab import processes, run


def measure(launcher):
    start = time.time()
    script = run(f"{launcher} python {PROGRAMS}/torch_actors.py")
    figures = {"seconds until all are ready": script.results()[0] - start, "MB in all": megabytes(processes("node1"))}
    Path("/home/alice/measured").touch()
    script.succeeds()
    return figures


in_turns(measure, "rayrig run --preload torch --", "", rounds=2)
