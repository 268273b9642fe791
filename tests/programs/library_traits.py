"""What workers that load each heavy library compute, and all that they can learn of how it was loaded."""

import json
import logging
import os
import re
import sys
from pathlib import Path

import pandas
import ray
import torch
from ray import data, train, tune
from ray.train.torch import TorchTrainer
from transformers import GPT2Config, GPT2LMHeadModel

OF_ONE_RUN = re.compile(
    r"_RAYRIG.*|RAYRIG_RUN|RAY_.*(ADDRESS|PID|_ID|_PATH)|RAY_TLS_.*|ip_head|KMP_DUP.*|MASTER_PORT|_"
)


def traits(result, native):
    loggers = map(logging.getLogger, ("", "ray.train", "ray.data", "ray.tune", "transformers"))
    return {
        "is_warm": native in Path(f"/proc/{os.getppid()}/maps").read_text(),
        "result": result,
        "loaded": [it for it in ("torch", "pandas", "transformers", "ray.data", "ray.tune") if it in sys.modules],
        "pools": sorted((it["prefix"], it["num_threads"]) for it in __import__("threadpoolctl").threadpool_info()),
        "loggers": [(it.level, it.propagate, [type(each).__name__ for each in it.handlers]) for it in loggers],
        "environ": {name: it for name, it in os.environ.items() if not OF_ONE_RUN.fullmatch(name)},
    }


def with_transformers():
    torch.manual_seed(0)
    model, words = GPT2LMHeadModel(GPT2Config(n_layer=1, n_head=1, n_embd=8)), torch.arange(9)[None]
    return traits([model(words, labels=words).loss.item(), torch.get_num_threads()], "tokenizers")


def with_pandas():
    return traits(pandas.Series(range(99)).rolling(3).std().sum(), "pandas/_libs")


def with_data():
    return traits(data.DataContext.get_current().target_max_block_size, "pandas/_libs")


def trial(_):
    tune.report({"traits": json.dumps(traits(tune.get_context().get_trial_resources().bundles, "pandas/_libs"))})


def on_each_worker():
    Path.home().joinpath(f"rank{train.get_context().get_world_rank()}").write_text(json.dumps(with_transformers()))


ray.init()
tasks = {
    it.__name__: ray.remote(max_calls=1, num_cpus=2)(it).remote() for it in (with_transformers, with_pandas, with_data)
}
seen = dict(zip(tasks, ray.get([*tasks.values()]), strict=True))
seen["tune"] = json.loads(tune.Tuner(trial, run_config=tune.RunConfig(name="a")).fit()[0].metrics["traits"])
seen["tune"]["environ"].pop("TUNE_ORIG_WORKING_DIR", None)
TorchTrainer(on_each_worker).fit()
print("RESULT", json.dumps(seen | {"train": json.loads(Path.home().joinpath("rank0").read_text())}))
