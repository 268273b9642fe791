"""Search for the learning rate that best fine-tunes a small language model, with one GPU for each trial.

rayrig run --nodes 2 -- python examples/tune_language_model.py
"""

import argparse
from pathlib import Path
from pydoc_data.topics import topics

import ray
from ray import tune

parser = argparse.ArgumentParser()
parser.add_argument("--model", default="distilbert/distilgpt2", help="a name on the Hugging Face Hub, or a folder")
parser.add_argument("--text", type=Path, help="what to train on; by default, Python's language reference")
parser.add_argument("--rates", type=float, nargs="+", default=[1e-6, 1e-5, 1e-4, 1e-3])
parser.add_argument("--steps", type=int, default=20)
args = parser.parse_args()


def fine_tune(config, text):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"  # ROCm's PyTorch calls AMD GPUs "cuda" too
    model = AutoModelForCausalLM.from_pretrained(args.model).to(device)
    tokens = AutoTokenizer.from_pretrained(args.model)(text, return_tensors="pt", verbose=False).input_ids[0]
    rows = tokens.unfold(0, 48, 48).to(device)
    held_out, *batches = rows[torch.randperm(len(rows))].split(4)

    @torch.no_grad()
    def held_out_loss():
        return model.eval()(held_out, labels=held_out).loss.item()

    before = held_out_loss()
    optimizer = torch.optim.AdamW(model.parameters(), lr=config["lr"], fused=True)
    model.train()
    for step in range(args.steps):
        batch = batches[step % len(batches)]
        model(batch, labels=batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    tune.report({"loss": held_out_loss(), "loss_before": before, "gpus": len(ray.get_gpu_ids())})


ray.init()
text = args.text.read_text(encoding="utf-8-sig") if args.text else topics["types"]
trial = tune.with_resources(
    tune.with_parameters(fine_tune, text=text), {"cpu": 1, "gpu": 1 if "GPU" in ray.cluster_resources() else 0}
)
results = tune.Tuner(
    trial,
    param_space={"lr": tune.grid_search(args.rates)},
    tune_config=tune.TuneConfig(metric="loss", mode="min"),
    run_config=tune.RunConfig(storage_path=str(Path("results").absolute())),
).fit()
if results.errors:
    raise results.errors[0]
best = results.get_best_result()
print(
    f"best rate {best.config['lr']:g}: loss {best.metrics['loss_before']:.3f} -> {best.metrics['loss']:.3f}, "
    f"GPUs per trial: {best.metrics['gpus']}"
)
