"""run.py [NAME...]: all benchmarks, or those named. Each compares figures taken in turns in one run."""

import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent / "tests"))
from support.lab import PREEMPTION  # noqa: E402

LAB_NODES = {
    "startup": 2,
    "one_machine": 1,
    "workers": 1,
    "tail": 6,
    "nodes": 8,
    "members": 1,
    "restart": 3,
    "packages": 2,
    "sending": 2,
    "fetching": 2,
    "progress": 2,
    "chaos": 4,
}
OUTSIDE_THE_LAB = ("history", "sampling", "data")


def main(names):
    if unknown := set(names) - {*LAB_NODES, *OUTSIDE_THE_LAB}:
        sys.exit(f"no benchmark {', '.join(unknown)}; there are: {', '.join([*LAB_NODES, *OUTSIDE_THE_LAB])}")
    for name in names or [*LAB_NODES, *OUTSIDE_THE_LAB]:
        print(f"\n{name}", flush=True)
        command = [sys.executable, "-B", HERE / f"{name}.py"]
        if name in LAB_NODES:
            visible = f"LAB_RO={sys.prefix}:{sys.base_prefix}"
            lab = [HERE.parent / "tests/rig/lab", str(LAB_NODES[name]), "--"]
            command = [
                "env",
                visible,
                "LAB_TIMEOUT=5400",
                f"LAB_SLURM_CONF={PREEMPTION * (name == 'chaos')}",
                *lab,
                "env",
                f"PYTHONPATH={HERE.parent}/tests:/run/lab/python",
                *command,
            ]
        subprocess.run(command, cwd=HERE.parent, check=True)


if __name__ == "__main__":
    main(sys.argv[1:])
