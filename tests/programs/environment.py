"""environment.py NAME...: those variables, the cores and the node's address, in a task on each node.

The task takes a GPU where there is one.
"""

import json
import os
import socket
import sys

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy


@ray.remote(num_cpus=0)
def look(names):
    about = {"host": socket.gethostname(), "cores": sorted(os.sched_getaffinity(0)), "folder": os.getcwd()}
    return about | {name: os.environ.get(name) for name in names}


def on(node):
    pin = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
    seen = ray.get(
        look.options(scheduling_strategy=pin, num_gpus=min(1, node["Resources"].get("GPU", 0))).remote(sys.argv[1:])
    )
    return seen | {"address": node["NodeManagerAddress"], "resources": node["Resources"]}


ray.init()
nodes = [on(node) for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
print("RESULT", json.dumps(sorted(nodes, key=lambda seen: seen["host"])), flush=True)
