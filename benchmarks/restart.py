"""From the crash of a worker's host to Train's next step, beside the release 0.1.0 out of git's history."""

import time

from comparing import PROGRAMS, in_turns
from support import chaos
from support.lab import run, sh
from support.running import REPOSITORY, until

FIRST_RELEASE, OLD = "b9e50fe", "/home/alice/old"
JOB = f"run --on slurm --nodes 2 --cpus 2 --memory 4G --spares 1 --restarts 1 -- python {PROGRAMS}/train_steps.py"


def restart(source):
    script = run(f"PYTHONPATH={source} python -m rayrig {JOB}", "login")
    script.says("step of attempt 1")
    crashed_at = time.monotonic()
    chaos.crash("node2")
    script.says("step of attempt 2")
    seconds = time.monotonic() - crashed_at
    script.succeeds()
    until(lambda: chaos.repair() or sh("sinfo -h -o %T") == "idle", "all nodes to be back")
    return {"seconds to the next step": seconds}


sh(f"mkdir {OLD}; git -C {REPOSITORY} archive {FIRST_RELEASE}:src | tar -x -C {OLD}; python -m compileall -q {OLD}")
in_turns(restart, "", OLD, rounds=3)
