"""rayrig against a bare `ray.init()` on one machine, and the cost of rayrig's own parts."""

import statistics
import subprocess
import time

from comparing import PROGRAMS, in_turns, megabytes
from support.lab import processes, run


def first_task(launcher):
    start = time.monotonic()
    script = run(f"{launcher} python $P/everywhere.py")
    script.results()
    seconds = time.monotonic() - start
    script.succeeds()
    return {"seconds to the first task": seconds}


def tasks(launcher):
    return run(f"{launcher} python {PROGRAMS}/tasks.py").result()


def seconds(*command):
    start = time.monotonic()
    subprocess.run(["on", "node1", *command], stdout=subprocess.DEVNULL, check=True)
    return time.monotonic() - start


in_turns(first_task, "rayrig run --", "", rounds=3)
in_turns(tasks, "rayrig run --", "", rounds=5)
for command in (["python", "-c", "pass"], ["rayrig", "--help"], ["rayrig", "gpus"]):
    print(f"  {' '.join(command):<36} {statistics.median(seconds(*command) for _ in range(15)):9.3f} s")
script = run("rayrig run -- python $P/keep_working.py go")
script.results()
agents = [process for process in processes("node1") if "rayrig run" in " ".join(process.info["cmdline"][:3])]
print(f"  {'MB of the agent and its supervisor':<36} {megabytes(agents):9.1f}")
run("touch go").succeeds()
script.succeeds()
