"""An environment that `--requirements` has built, against the same packages as files, on a slow shared file system.

Both lie on tests/rig/slowfs at 1 ms a metadata request. Each job is on two Slurm nodes, whose caches have gone cold.
"""

import sys
import time
from pathlib import Path

from comparing import in_turns
from support.lab import run, sh, write
from support.laptop import serve_an_index
from support.running import REPOSITORY

TOOLS = "/var/cache/gpu-lab/apptainer/bin"
JOB = "rayrig run --on slurm --nodes 2 --cpus 2 --memory 4G"


def requests():
    return int(sh("od -An -tu8 -N8 /run/lab/slowfs/node2"))


def first_task(command):
    sh("sync; echo 2 >/proc/sys/vm/drop_caches")
    before, began, job = requests(), time.monotonic(), run(command, "login")
    job.results()
    seconds = time.monotonic() - began
    job.succeeds()
    return {"seconds to a task on each node": seconds, "metadata requests from a node": requests() - before}


serve_an_index()
sh(f"mkdir -m 1777 /run/lab/scratch; {REPOSITORY}/tests/rig/slowfs /run/lab/scratch")
sh("on node1 chmod 666 /dev/fuse; on node2 chmod 666 /dev/fuse")
# The index has no PyTorch, so ours becomes a wheel again.
packages = next(Path(sys.prefix).glob("lib/*/site-packages"))
stem = next(packages.glob("torch-*.dist-info")).stem
wheel = f"/run/lab/scratch/{stem}-py3-none-any.whl"
sh(f"cd {packages}; python -m zipfile -c {wheel} torch torchgen functorch {stem}.dist-info")

for module, needs in {"ray": "", "torch": wheel}.items():
    write(f"{module}.txt", needs)
    program = f"-- python $P/imported.py {module}"
    for way, tools in {"unpacked": "", "mounted": f"PATH=$PATH:{TOOLS}"}.items():
        home = f"/srv/{module}-{way}"
        built = f"RAYRIG_HOME={home} {tools} {JOB} --python {sys.base_prefix}/bin/python3 --requirements {module}.txt"
        run(f"{built} -- true", "login").wait(900)
        if way == "unpacked":
            files = f"/run/lab/scratch/{module}"
            sh(f"mkdir {files}; tar -xf /run/lab/scratch/{module}-{way}/environments/*/packages.tar -C {files}")
        print(f"  {module}, {way}")
        in_turns(first_task, f"{built} {program}", f"PATH=/srv/{module}/bin:$PATH {JOB} {program}", rounds=3)
