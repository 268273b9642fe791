"""usage_holders.py FILE: hold GPUs in every way there is, say who is where, and stay until FILE appears."""

import json
import os
import sys
import time

import ray
from ray.util.placement_group import placement_group


@ray.remote(num_cpus=0)
class Trainer:
    def pid(self):
        return os.getpid()


@ray.remote(num_cpus=0, num_gpus=0.5)
def embed():
    time.sleep(600)


ray.init()
trainer = Trainer.options(num_gpus=1).remote()
pid = ray.get(trainer.pid.remote())
task = embed.options(name="<b>[red]embed\x1b[2J").remote()
group = placement_group([{"GPU": 1}])
group.wait(60)
too_late = placement_group([{"GPU": 1}] * int(ray.cluster_resources()["GPU"]))
print("RESULT", json.dumps(pid), flush=True)
while not os.path.exists(sys.argv[1]):
    time.sleep(0.1)
