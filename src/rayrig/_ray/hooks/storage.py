"""Train and Tune refuse their default folder at the start if a node cannot see it, and not at the first checkpoint."""

import functools
import os
import sys
import tempfile
from typing import Any

from rayrig._ray.hooks import this_node

_ANSWER_SECONDS = 60


def check_trains(data_parallel_trainer: Any) -> None:
    stock = data_parallel_trainer.DataParallelTrainer.fit

    @functools.wraps(stock)
    def fit(trainer: Any) -> Any:
        _refuse_unless_shared(trainer.run_config.storage_path)
        return stock(trainer)

    data_parallel_trainer.DataParallelTrainer.fit = fit


def check_tunes(tune_controller: Any) -> None:
    """`Tuner`, `tune.run` and the first version of Train all make one of these before any trial."""
    stock = tune_controller.TuneController.__init__

    @functools.wraps(stock)
    def init(controller: Any, **options: Any) -> None:
        if storage := options.get("storage"):
            _refuse_unless_shared(storage.storage_fs_path)
        stock(controller, **options)

    tune_controller.TuneController.__init__ = init


def _refuse_unless_shared(folder: str) -> None:
    from ray.train.constants import DEFAULT_STORAGE_PATH

    ray, node = sys.modules["ray"], this_node.read()
    if not node or folder != DEFAULT_STORAGE_PATH or os.environ.get("RAY_ADDRESS", "").startswith("ray://"):
        return
    if not ray.is_initialized():
        ray.init()
    working = (it for it in ray.nodes() if it["Alive"] and it["Resources"].keys() & {"CPU", "GPU"})
    others = [it for it in working if it["NodeManagerAddress"] != node.address]
    if not others:
        return
    os.makedirs(folder, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=folder, prefix=".rayrig-") as marker:
        sees = ray.remote(num_cpus=0)(lambda path: os.path.exists(path))
        on = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy
        asked = {sees.options(scheduling_strategy=on(it["NodeID"], True)).remote(marker.name): it for it in others}
        answered, _ = ray.wait(list(asked), num_returns=len(asked), timeout=_ANSWER_SECONDS)
        blind = sorted(asked[it]["NodeManagerHostname"] for it in answered if not ray.get(it))
    if blind:
        raise ValueError(
            f"{blind[0]} does not share {folder}, the default storage_path, so a checkpoint there would fail. Name a "
            "folder or bucket that all nodes reach: RunConfig(storage_path=...). "
            "If the run saves no checkpoint, any other folder will do."
        )
