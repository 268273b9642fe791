"""Ray Train that goes on from its last checkpoint, however often it is cut short.

rayrig run --nodes 2 --restarts 20 --stall 10m -- python examples/resume_train.py
"""

import argparse
import hashlib
import os
import tempfile
from pathlib import Path

import ray.train.torch
import torch
from ray import train


def on_each_worker(config):
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(2, 64), torch.nn.ReLU(), torch.nn.Linear(64, 2))
    model = train.torch.prepare_model(network)
    optimizer, done = torch.optim.Adam(model.parameters(), lr=0.02), 0
    if checkpoint := train.get_checkpoint():
        with checkpoint.as_directory() as folder:
            state = torch.load(Path(folder, "state.pt"), map_location="cpu")
        network.load_state_dict(state["network"])
        optimizer.load_state_dict(state["optimizer"])
        done = state["epoch"]

    rank, device = train.get_context().get_world_rank(), train.torch.get_device()
    for epoch in range(done + 1, config["epochs"] + 1):
        # The data follows from the epoch, so a run that resumes sees what an undisturbed one would.
        points = torch.randn(8, 64, 2, generator=torch.Generator().manual_seed(epoch * 1000 + rank))
        for batch in points.to(device):
            loss = torch.nn.functional.cross_entropy(model(batch), (batch.norm(dim=1) < 1).long())
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        with tempfile.TemporaryDirectory() as folder:
            state = {"network": network.state_dict(), "optimizer": optimizer.state_dict(), "epoch": epoch}
            torch.save(state, Path(folder, "state.pt"))
            train.report({"loss": loss.item()}, train.Checkpoint.from_directory(folder) if rank == 0 else None)
        if rank == 0:
            print(f"epoch {epoch}: loss {loss.item():.4f}")  # which also shows --stall that the job is alive


parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=10)
parser.add_argument("--name", default=os.environ.get("RAYRIG_RUN", "by-hand"), help="the same in all attempts")
options = parser.parse_args()

ray.init()
gpus = int(ray.cluster_resources().get("GPU", 0))
workers = gpus or len(ray.nodes())
result = train.torch.TorchTrainer(
    on_each_worker,
    train_loop_config={"epochs": options.epochs},
    scaling_config=train.ScalingConfig(num_workers=workers, use_gpu=gpus > 0, placement_strategy="SPREAD"),
    # Train resumes a run whose name it finds in this folder, which all nodes must share.
    run_config=train.RunConfig(name=options.name, storage_path=str(Path("results").absolute())),
).fit()

with result.checkpoint.as_directory() as folder:
    weights = torch.load(Path(folder, "state.pt"), map_location="cpu")["network"].values()
print("weights", hashlib.sha256(b"".join(tensor.numpy().tobytes() for tensor in weights)).hexdigest()[:16])
