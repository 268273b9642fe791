"""Throughput and latency of empty tasks, once the cluster has settled."""

import json
import statistics
import time

import ray


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


ray.init()
nothing = ray.remote(lambda: None)
ray.get([nothing.remote() for _ in range(3000)])
batch = statistics.median(seconds(lambda: ray.get([nothing.remote() for _ in range(2000)])) for _ in range(5))
one = statistics.median(seconds(lambda: ray.get(nothing.remote())) for _ in range(1000))
print("RESULT", json.dumps({"tasks a second": 2000 / batch, "microseconds for one task": one * 1e6}), flush=True)
