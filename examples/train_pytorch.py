"""Data-parallel PyTorch with Ray Train: one worker for each GPU, or else for each CPU.

rayrig run --nodes 2 -- python examples/train_pytorch.py
"""

import tempfile
from pathlib import Path

import ray
import ray.train.torch
import torch
from ray import train


def points(count, seed):
    """The task: is a point inside the unit circle?"""
    inputs = torch.randn(count, 2, generator=torch.Generator().manual_seed(seed))
    return inputs, (inputs.norm(dim=1) < 1).long()


def network():
    return torch.nn.Sequential(torch.nn.Linear(2, 64), torch.nn.ReLU(), torch.nn.Linear(64, 2))


def on_each_worker():
    context = train.get_context()
    model = train.torch.prepare_model(network())  # on this worker's GPU, and kept in step with the others
    data = torch.utils.data.TensorDataset(*points(32768, seed=0))
    loader = train.torch.prepare_data_loader(torch.utils.data.DataLoader(data, batch_size=64))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    for inputs, labels in loader:
        torch.nn.functional.cross_entropy(model(inputs), labels).backward()
        optimizer.step()
        optimizer.zero_grad()

    with tempfile.TemporaryDirectory() as folder:
        torch.save(getattr(model, "module", model).state_dict(), Path(folder, "model.pt"))
        checkpoint = train.Checkpoint.from_directory(folder) if context.get_world_rank() == 0 else None
        train.report({"workers": context.get_world_size()}, checkpoint=checkpoint)


ray.init()
resources = ray.cluster_resources()
result = train.torch.TorchTrainer(
    on_each_worker,
    scaling_config=train.ScalingConfig(
        num_workers=int(resources.get("GPU") or resources["CPU"]), use_gpu="GPU" in resources
    ),
    run_config=train.RunConfig(storage_path=str(Path("results").absolute())),  # a folder that all nodes share
).fit()

model = network()
with result.checkpoint.as_directory() as folder:
    model.load_state_dict(torch.load(Path(folder, "model.pt"), map_location="cpu"))
inputs, labels = points(4096, seed=1)
accuracy = (model(inputs).argmax(dim=1) == labels).float().mean()
print(f"accuracy {accuracy:.3f} from {result.metrics['workers']} workers")
