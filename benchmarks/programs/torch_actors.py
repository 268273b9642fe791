"""How long 16 actors that import torch take to be ready. It then stays until the file `measured` appears."""

import json
import os
import time

import ray


@ray.remote(num_cpus=0)
class Model:
    def ready(self):
        import torch

        return float(torch.ones(2).sum())


ray.init()
actors = [Model.remote() for _ in range(16)]
ray.get([actor.ready.remote() for actor in actors])
print("RESULT", json.dumps(time.time()), flush=True)
while not os.path.exists("measured"):
    time.sleep(0.1)
os.remove("measured")
