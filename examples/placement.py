"""Hold every GPU with an actor, and show where each landed. Plain Ray: it does not import rayrig.

rayrig run --nodes 2 --rehearse mi250x:4 -- python examples/placement.py
"""

import os

import ray


@ray.remote(num_cpus=0)
class Worker:
    def describe(self):
        masks = [f"{name}={value}" for name, value in os.environ.items() if name.endswith("_VISIBLE_DEVICES")]
        return f"node {ray.get_runtime_context().get_node_id()[:6]}  GPUs {ray.get_gpu_ids()}  {' '.join(masks)}"


ray.init(logging_level="warning")
gpus = int(ray.cluster_resources().get("GPU", 0))
workers = [Worker.options(num_gpus=1).remote() for _ in range(gpus)] or [Worker.remote()]
print(*sorted(ray.get([worker.describe.remote() for worker in workers])), sep="\n")
