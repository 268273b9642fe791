"""keep_working.py FILE: say which hosts run tasks, wait for FILE, and say it again."""

import json
import os
import socket
import sys
import time

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy


def report():
    where = ray.remote(num_cpus=0)(lambda: socket.gethostname())
    pins = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in ray.nodes() if node["Alive"]]
    print(
        "RESULT",
        json.dumps(sorted(ray.get([where.options(scheduling_strategy=pin).remote() for pin in pins]))),
        flush=True,
    )


ray.init()
report()
while not os.path.exists(sys.argv[1]):
    time.sleep(0.1)
report()
