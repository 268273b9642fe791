"""imported.py MODULE: where a task on each node finds it."""

import importlib
import json
import socket
import sys

import ray

ray.init()
look = ray.remote(num_cpus=0)(lambda name: (socket.gethostname(), importlib.import_module(name).__file__))
pinned = [look.options(resources={f"node:{it['NodeManagerAddress']}": 0.001}) for it in ray.nodes()]
print("RESULT", json.dumps(dict(ray.get([it.remote(sys.argv[1]) for it in pinned]))))
