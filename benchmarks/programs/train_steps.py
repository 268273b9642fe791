"""Train with four workers and a small transformers model. It says each attempt's first step, and ends in the second."""

import os
import time

import ray
import torch
from ray.train import ScalingConfig
from ray.train.torch import TorchTrainer, prepare_model
from transformers import GPT2Config, GPT2LMHeadModel


def loop():
    model = prepare_model(GPT2LMHeadModel(GPT2Config(n_layer=1, n_head=1, n_embd=8, vocab_size=50)))
    words = torch.ones(1, 4, dtype=torch.long)
    model(words, labels=words).loss.backward()
    if ray.train.get_context().get_world_rank() == 0:
        print("step of attempt", os.environ["RAYRIG_ATTEMPT"], flush=True)
    time.sleep(600 if os.environ["RAYRIG_ATTEMPT"] == "1" else 1)


ray.init()
TorchTrainer(loop, scaling_config=ScalingConfig(num_workers=4)).fit()
