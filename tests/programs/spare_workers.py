"""GPU tasks, one after another. For each, whether its worker had started before the task was sent."""

import json
import os
import time

import ray


def started():
    folder = ray._private.worker._global_node.get_logs_dir_path()  # session_latest is gone while a worker renews it
    return {int(name[:-4].rpartition("-")[2]) for name in os.listdir(folder) if name.startswith("worker-")}


ray.init(runtime_env={"env_vars": {"A": "a"}})
pid, found = ray.remote(num_gpus=1)(lambda: os.getpid()), []
while len(found) < 20 and found[-3:] != [True] * 3:  # a worker has its log a moment before it can take a task
    before = started()
    worker = ray.get(pid.remote())
    found.append(worker in before)
    while not started() - before - {worker}:  # Ray by itself starts none for a task that found one waiting
        time.sleep(0.05)
print("RESULT", json.dumps(found))
