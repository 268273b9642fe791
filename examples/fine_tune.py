"""Fine-tune a small language model with Ray Train, on one worker for each GPU, or else for each node.

rayrig run --on lumi --nodes 2 --fetch model -- python fine_tune.py
"""

import argparse
import logging
import os
from pathlib import Path
from pydoc_data.topics import topics

import ray.train.torch
import torch
from ray import train
from transformers import AutoModelForCausalLM, AutoTokenizer

parser = argparse.ArgumentParser()
parser.add_argument("--model", default="distilbert/distilgpt2", help="a name on the Hugging Face Hub, or a folder")
parser.add_argument("--text", type=Path, help="what to train on; by default, Python's language reference")
parser.add_argument("--steps", type=int, default=30)
options = parser.parse_args()


def on_each_worker(config):
    rank, workers = train.get_context().get_world_rank(), train.get_context().get_world_size()
    torch.manual_seed(rank)
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    network = AutoModelForCausalLM.from_pretrained(options.model)
    model = train.torch.prepare_model(network).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    rows = tokenizer(config["text"], return_tensors="pt", verbose=False).input_ids[0].unfold(0, 48, 48)[rank::workers]
    for step in range(1, options.steps + 1):
        batch = rows[torch.randint(len(rows), (2,))].to(train.torch.get_device())
        loss = model(batch, labels=batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if rank == 0 and (step == 1 or step % 10 == 0):
            logging.info(f"step {step}: loss {loss.item():.2f}")
    if rank == 0:
        network.save_pretrained(config["output"])
        tokenizer.save_pretrained(config["output"])


ray.init(logging_level="warning")
gpus = int(ray.cluster_resources().get("GPU", 0)) if torch.cuda.is_available() else 0
text = options.text.read_text(encoding="utf-8-sig") if options.text else topics["types"]
train.torch.TorchTrainer(
    on_each_worker,
    train_loop_config={"text": text, "output": os.path.abspath("model")},
    scaling_config=train.ScalingConfig(
        num_workers=gpus or len(ray.nodes()), use_gpu=gpus > 0, placement_strategy="SPREAD"
    ),
    run_config=train.RunConfig(storage_path=os.path.abspath("runs")),
).fit()
