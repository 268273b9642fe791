"""One step of Ray Train on a model of 320 MB, whose checkpoint goes to `out`. The result is that file's digest."""

import hashlib
import json
import tempfile
from pathlib import Path

import torch
from ray import train
from ray.train.torch import TorchTrainer


def step():
    model = torch.nn.Linear(10_000, 8_000)
    model(torch.ones(10_000)).sum().backward()
    torch.optim.SGD(model.parameters(), lr=0.1).step()
    with tempfile.TemporaryDirectory() as folder:
        torch.save(model.state_dict(), Path(folder, "model.pt"))
        train.report({}, checkpoint=train.Checkpoint.from_directory(folder))


result = TorchTrainer(step, run_config=train.RunConfig(storage_path=str(Path("out").absolute()))).fit()
print("RESULT", json.dumps(hashlib.md5(Path(result.checkpoint.path, "model.pt").read_bytes()).hexdigest()))
