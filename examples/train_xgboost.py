"""XGBoost through Ray Train, with one worker for each GPU, or else for each node.

rayrig run --nodes 2 -- python examples/train_xgboost.py
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import ray
import xgboost
from ray import train
from ray.train.xgboost import XGBoostTrainer


def points(count, seed):
    """The task: is a point inside the unit circle?"""
    x, y = np.random.default_rng(seed).normal(size=(2, count))
    return pd.DataFrame({"x": x, "y": y, "inside": np.hypot(x, y) < 1})


def on_each_worker(config):
    shard = train.get_dataset_shard("train").materialize().to_pandas()
    matrix = xgboost.DMatrix(shard[["x", "y"]], label=shard["inside"])
    settings = {"objective": "binary:logistic", "device": config["device"]}
    model = xgboost.train(settings, matrix, num_boost_round=20)  # the workers grow each tree together

    with tempfile.TemporaryDirectory() as folder:
        model.save_model(Path(folder, "model.ubj"))
        is_first = train.get_context().get_world_rank() == 0
        train.report({}, checkpoint=train.Checkpoint.from_directory(folder) if is_first else None)


ray.init()
resources = ray.cluster_resources()
gpus = int(resources.get("GPU", 0))
on_amd = any(name.startswith("accelerator_type:AMD") for name in resources)
if gpus and not xgboost.build_info().get("USE_HIP" if on_amd else "USE_CUDA"):
    print("this build of XGBoost cannot use these GPUs, so it trains on the CPU")
    gpus = 0
workers = gpus or len(ray.nodes())
result = XGBoostTrainer(
    on_each_worker,
    train_loop_config={"device": "cuda" if gpus else "cpu"},
    datasets={"train": ray.data.from_pandas([points(10_000, seed) for seed in range(workers)])},
    scaling_config=train.ScalingConfig(num_workers=workers, use_gpu=gpus > 0, placement_strategy="SPREAD"),
    run_config=train.RunConfig(storage_path=str(Path("results").absolute())),  # a folder that all nodes share
).fit()

with result.checkpoint.as_directory() as folder:
    model = xgboost.Booster(model_file=Path(folder, "model.ubj"))
unseen = points(4096, seed=workers)
predicted = model.inplace_predict(unseen[["x", "y"]]) > 0.5
print(f"accuracy {np.mean(predicted == unseen['inside']):.3f} from {workers} workers")
