"""In a task on each node: where two kinds of mpirun start their ranks, and whether OpenMP binds the worker."""

import ctypes
import json
import os
import socket
import subprocess

import ray

LAUNCHERS = {"Open MPI": ["mpirun", "--oversubscribe"], "MPICH": ["/var/cache/gpu-lab/mpich/bin/mpiexec"]}


@ray.remote(num_cpus=0)
def look():
    seen = {"cores before": sorted(os.sched_getaffinity(0))}
    ctypes.CDLL("libgomp.so.1")  # which binds its process as it loads
    seen["cores after"] = sorted(os.sched_getaffinity(0))
    for name, words in LAUNCHERS.items():
        seen[name] = subprocess.check_output([*words, "-np", "2", "hostname"], text=True, timeout=40).split()
    return socket.gethostname(), seen


ray.init()
tasks = [look.options(resources={f"node:{node['NodeManagerAddress']}": 0.01}).remote() for node in ray.nodes()]
print("RESULT", json.dumps(dict(ray.get(tasks))), flush=True)
