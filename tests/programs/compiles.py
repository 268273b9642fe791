"""The first step of a task that uses `torch.compile`: its seconds, and how many graphs it has had to compile."""

import json
import os
import time

import ray
import torch

os.environ["COMPILER_PATH"] = "/usr/bin"  # the lab has a command of its own that is called `as`


@ray.remote
def first_step():
    from torch._dynamo.utils import counters

    layers = [layer for width in (32, 48, 64) for layer in (torch.nn.LazyLinear(width), torch.nn.GELU())]
    (model := torch.nn.Sequential(*layers))(batch := torch.ones(8, 16))
    began = time.monotonic()
    torch.compile(model)(batch).sum().backward()
    return {
        "seconds": time.monotonic() - began,
        "compiled": counters["inductor"]["fxgraph_cache_miss"],
        "cache": os.environ["TORCHINDUCTOR_CACHE_DIR"],
        "own": os.environ["TRITON_CACHE_DIR"],
    }


print("RESULT", json.dumps(ray.get(first_step.remote())))
