"""Every way of holding GPUs, and what HIP then shows. Needs four GPUs."""

import json
import os

import labgpu
import ray
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy


def look():
    names = {runtime: f"{runtime}_VISIBLE_DEVICES" for runtime in ("ROCR", "HIP", "CUDA")}
    masks = {runtime: os.environ[name] for runtime, name in names.items() if name in os.environ}
    return {"sees": labgpu.visible(), "ids": [str(id) for id in ray.get_gpu_ids()], "masks": masks}


@ray.remote(num_cpus=0)
class Actor:
    def look(self):
        return look()


def together(*options):
    actors = [Actor.options(**each).remote() for each in options]
    seen = ray.get([actor.look.remote() for actor in actors])
    for actor in actors:
        ray.kill(actor)
    return seen


ray.init()
task = ray.remote(max_retries=0)(look)
seen = {"driver": labgpu.visible(), "no gpu": ray.get(task.remote())}
seen["gpu after none"] = ray.get(task.options(num_gpus=1).remote())
seen["none after gpu"] = ray.get(task.remote())
own_path = {"env_vars": {"PYTHONPATH": os.path.dirname(labgpu.__file__)}}
seen["own path"] = ray.get(task.options(num_gpus=1, runtime_env=own_path).remote())
seen["mixed"] = together({"num_gpus": 2}, {"num_gpus": 0.5}, {"num_gpus": 0.5}, {"num_gpus": 1})
group = placement_group([{"GPU": 1}, {"GPU": 2}])
bundles = [PlacementGroupSchedulingStrategy(group, index) for index in range(2)]
seen["group"] = together(*({"num_gpus": n + 1, "scheduling_strategy": it} for n, it in enumerate(bundles)))
remove_placement_group(group)
print("RESULT", json.dumps(seen), flush=True)
