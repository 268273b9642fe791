"""`rayrig rllib train`, from the command line."""

import json
import re
import signal
import textwrap

import yaml
from support.running import REPOSITORY, until

TRAIN = "RAY_worker_niceness=0 exec rayrig rllib train"


def results(folder):
    """For each trial, its iterations."""
    files = sorted(folder.glob("*/result.json"))
    return [[json.loads(line) for line in file.read_text().splitlines()] for file in files]


def test_cartpole_learns(run, tmp_path):
    script = run(f"{TRAIN} --nodes 2 --cpus 1 --torch -f {REPOSITORY}/examples/rllib_cartpole.yaml").succeeds()
    (iterations,) = results(tmp_path / "results/cartpole")
    returns = [iteration["env_runners"]["episode_return_mean"] for iteration in iterations]
    assert returns[0] < 40
    assert max(returns[:-1]) < 150 <= returns[-1]
    assert "translated  num_sgd_iter: 8  ->  num_epochs: 8" in script.err
    assert (tmp_path / re.search(r"; checkpoint (\S+)", script.out)[1] / "learner_group").is_dir()


def test_the_file_of_2020_trains_breakout(run, tmp_path, outside_data):
    content = yaml.safe_load((outside_data / "rllib-2020-atari-dqn.yml").read_text())
    content["atari-dqn"]["config"] |= {"learning_starts": 64, "timesteps_per_iteration": 100}  # from 20,000 and 10,000
    (tmp_path / "atari.yml").write_text(yaml.safe_dump(content))
    script = run(f"{TRAIN} -f atari.yml --stop '{{timesteps_total: 100}}'").succeeds()
    ((iteration,),) = results(tmp_path / "ray_results/atari-dqn")
    assert iteration["learners"]["default_policy"]["qf_loss"] > 0
    assert "num_gpus_per_learner: 1  (PyTorch has no GPU here" in script.err


def test_a_grid_is_interrupted_and_resumed(run, tmp_path):
    grid = textwrap.dedent("""
        grid:
          run: PPO
          env: FrozenLake-v0
          checkpoint_freq: 1
          stop: {training_iteration: 6}
          config:
            num_workers: 0
            num_sgd_iter: {grid_search: [1, 2]}
            train_batch_size: 128
            min_iter_time_s: 2
    """)
    (tmp_path / "grid.yaml").write_text(grid + grid.replace("grid:", "later:"))
    folder = tmp_path / "ray_results/grid"
    first = run(f"{TRAIN} --cpus 2 -f grid.yaml --resume")
    until(lambda: len(list(folder.glob("*/checkpoint_000002"))) == 2 or first.poll() is not None, first.__repr__)
    first.process.send_signal(signal.SIGTERM)
    assert first.wait() == 143 and "carry on with --resume" in first.err
    assert not list(folder.glob("*/checkpoint_000005")) and not folder.with_name("later").exists()

    (tmp_path / "grid.yaml").write_text(grid)
    run(f"{TRAIN} --ray-num-cpus 2 -f grid.yaml --resume").succeeds()
    last = [iterations[-1] for iterations in results(folder)]
    assert sorted(iteration["config"]["num_epochs"] for iteration in last) == [1, 2]
    assert all(iteration["iterations_since_restore"] < iteration["training_iteration"] == 6 for iteration in last)
