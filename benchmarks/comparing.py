"""What the benchmarks share."""

import contextlib
import statistics
from pathlib import Path

import psutil

PROGRAMS = Path(__file__).resolve().parent / "programs"


def in_turns(measure, ours, theirs, rounds):
    """Print the median of each figure for both sides, and their ratio."""
    pairs = [(measure(ours), measure(theirs)) for _ in range(rounds)]
    for figure in pairs[0][0]:
        left, right = (statistics.median(pair[side][figure] for pair in pairs) for side in (0, 1))
        print(f"  {figure:<36} {left:9.2f} / {right:9.2f} = {left / right:.2f}", flush=True)


def megabytes(processes):
    """Proportional set size: shared pages are divided among those that share them."""
    total = 0
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            total += process.memory_full_info().pss
    return total / 1e6


def cpu_seconds():
    return sum(int(path.read_text()) for path in Path("/run/lab/cpu").glob("node*/cpuacct.usage")) / 1e9
