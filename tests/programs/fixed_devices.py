"""Workers whose devices are fixed, by a runtime or a child, and the tasks that come after them. Needs two GPUs."""

import json
import multiprocessing
import os

import labgpu
import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy


def look():
    return {"sees": labgpu.visible(), "ids": ray.get_gpu_ids(), "pid": os.getpid()}


def look_from_a_child():
    with multiprocessing.get_context("forkserver").Pool(1) as pool:
        return {"sees": pool.apply(labgpu.visible), "ids": ray.get_gpu_ids()}


def run(function, **options):
    return ray.get(ray.remote(max_retries=0)(function).options(**options).remote())


ray.init()
seen = {"none": [run(look), run(look)], "first child": run(look_from_a_child, num_gpus=1)}
# Either group may get the first child's GPU. That one stays, so that the second child gets the other.
groups = {}
for name in ("in a group", "in another"):
    group = ray.util.placement_group([{"GPU": 1, "CPU": 1}])
    seen[name] = run(look, num_gpus=1, scheduling_strategy=PlacementGroupSchedulingStrategy(group))
    groups[seen[name]["ids"] == seen["first child"]["ids"]] = group
ray.util.remove_placement_group(groups[False])
seen["second child"] = run(look_from_a_child, num_gpus=1)
ray.util.remove_placement_group(groups[True])
eager = {"env_vars": {"PYTHONPATH": f"{os.path.abspath('eager')}:{os.path.dirname(labgpu.__file__)}"}}
try:
    run(look, num_gpus=1, runtime_env=eager)
except RuntimeError as error:
    seen["started too early"] = str(error)
ray.shutdown()
ray.init(runtime_env={"worker_process_setup_hook": lambda: labgpu.visible()})
seen["after a hook"] = run(look, num_gpus=1)
print("RESULT", json.dumps(seen), flush=True)
