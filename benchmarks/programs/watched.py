"""Two ranks step for 20 s. The CPU time of the thread that watches one, as a share of that time."""

import json
import threading
import time

import ray
import torch
from torch import distributed


@ray.remote
def train(rank):
    distributed.init_process_group("gloo", "tcp://127.0.0.1:29513", world_size=2, rank=rank)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(512, 512))
    (watcher,) = (it for it in threading.enumerate() if it.name == "rayrig rank")
    clock, began, is_over = time.pthread_getcpuclockid(watcher.ident), time.monotonic(), torch.zeros(1)
    before = time.clock_gettime(clock)
    while not is_over:
        model(torch.ones(64, 512)).sum().backward()
        distributed.all_reduce(is_over := torch.tensor([float(time.monotonic() - began > 20)]))
    return (time.clock_gettime(clock) - before) / (time.monotonic() - began)


print("RESULT", json.dumps({"watching, of each step's time": max(ray.get([train.remote(0), train.remote(1)]))}))
