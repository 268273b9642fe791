"""Batch inference with Ray Data: rows stream through one model for each GPU, or else for each node.

rayrig run --nodes 2 -- python examples/data_inference.py
"""

from pathlib import Path

import numpy as np
import ray


def add_features(batch):
    return {**batch, "features": np.stack([batch["id"] % 10, batch["id"] % 7], axis=1).astype("float32")}


class Scorer:
    def __init__(self):
        import torch

        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.model = torch.nn.Linear(2, 1, bias=False)
        self.model.load_state_dict({"weight": torch.tensor([[2.0, -1.0]])})  # yours would come from a file
        self.model.requires_grad_(False).to(self.device)

    def __call__(self, batch):
        import torch

        scores = self.model(torch.tensor(batch["features"], device=self.device))
        return {"id": batch["id"], "score": scores[:, 0].cpu().numpy()}


ray.init()
gpus = int(ray.cluster_resources().get("GPU", 0))
models = ray.data.ActorPoolStrategy(size=gpus or len(ray.nodes()))
folder = Path("results/scores").absolute()  # a folder that all nodes share
(
    ray.data.range(700_000, override_num_blocks=14)
    .map_batches(add_features)
    .map_batches(Scorer, batch_size=8192, compute=models, num_cpus=0, num_gpus=min(gpus, 1))
    .write_parquet(str(folder), mode="overwrite")
)
print(f"the scores are in {folder}")
