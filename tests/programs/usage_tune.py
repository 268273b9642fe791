"""A trial on each of two types of GPU; reports Tune's status line and who holds the GPUs."""

import json
import tempfile
import time
from pathlib import Path

import ray
from ray import tune

import rayrig

folder = Path(tempfile.mkdtemp())


def trial(config):
    while not (folder / "seen").exists():
        time.sleep(0.1)
        tune.report({"loss": 1})


def resources(config):
    return {"CPU": 0, "GPU": config["ask"][1], f"accelerator_type:{config['ask'][0]}": 0.001}


class Reporter(tune.CLIReporter):
    def should_report(self, trials, done=False):
        return all(trial.last_result.get("loss") for trial in trials) and not (folder / "seen").exists()

    def report(self, trials, done, *lines):
        gpus = [gpu for node in cluster.status()["nodes"] for gpu in node["gpus"]]
        holders = sorted({f"{holder['kind']} {holder['name']}" for gpu in gpus for holder in gpu["holders"]})
        if len(holders) == 2 and all(holder.startswith("trial") for holder in holders):
            print("RESULT", json.dumps({"line": lines[-1], "holders": holders}), flush=True)
            (folder / "seen").touch()


ray.init()
cluster = rayrig.init()
tune.Tuner(
    tune.with_resources(trial, lambda config: tune.PlacementGroupFactory([resources(config)])),
    param_space={"ask": tune.grid_search([("AMD-Instinct-MI250X", 2), ("A100", 0.5)])},
    tune_config=tune.TuneConfig(trial_name_creator=lambda trial: f"on-{trial.config['ask'][0]}"),
    run_config=tune.RunConfig(storage_path=str(folder), progress_reporter=Reporter(), verbose=1),
).fit()
