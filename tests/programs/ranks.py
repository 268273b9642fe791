"""ranks.py KIND TROUBLE: three ranks of Train or of plain actors, in two groups, under a bar that redraws itself.

From step 5 on, rank 1 has that trouble. Without one, the job ends once there is a file `go`.
"""

import os
import sys
import threading
import time

import ray
import torch
from torch import distributed

kind, trouble = sys.argv[1:]


def evaluate_and_spin():
    model, end = torch.nn.TransformerEncoderLayer(64, 4), time.time() + 30
    while time.time() < end:
        model(torch.ones(32, 16, 64))
    print("RESULT 1", flush=True)
    while True:  # as in a wait for a hung GPU
        pass


def load_batch(rank, step):
    time.sleep(0.02)
    if rank == 1 and step >= 5:
        if trouble == "raises" or os.path.exists(os.path.expanduser("~/raise")):
            raise ValueError("a bad sample")
        if trouble == "dies":
            os._exit(1)
        if trouble == "evaluates":
            evaluate_and_spin()
        time.sleep(9999 if trouble == "hangs" or os.path.exists(os.path.expanduser("~/hang")) else 0.1)


def train():
    rank, pair = distributed.get_rank(), distributed.new_group([1, 2])
    print(f"I am number {rank}")
    for step in range(10**9):
        load_batch(rank, step)
        if rank:
            distributed.all_reduce(torch.ones(1), group=pair)
        distributed.all_reduce(is_over := torch.tensor([float(os.path.exists(os.path.expanduser("~/go")))]))
        if is_over:
            return


@ray.remote(num_gpus=1, num_cpus=0)
class Worker:
    def run(self, rank, head):
        distributed.init_process_group("gloo", f"tcp://{head}", world_size=3, rank=rank)
        train()


def draw():
    for second in range(10**9):
        print(f"\rtraining: 20%|##   | 1/5 [00:{second:02}<?, ?it/s]", end="", file=sys.stderr, flush=True)
        time.sleep(1)


ray.init()
threading.Thread(target=draw, daemon=True).start()
if kind == "train":
    from ray.train import ScalingConfig
    from ray.train.torch import TorchTrainer

    TorchTrainer(train, scaling_config=ScalingConfig(num_workers=3)).fit()
else:
    workers = [Worker.remote() for _ in range(3)]
    head = ray.get(workers[0].__ray_call__.remote(lambda _: f"{ray.util.get_node_ip_address()}:29512"))
    ray.get([worker.run.remote(rank, head) for rank, worker in enumerate(workers)])
