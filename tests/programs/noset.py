"""noset.py JOB...: which GPU each of Ray's ids names, in each way that a library with a NOSET switch may use it.

A JOB says who has the switch: the whole `job`, the `holders` of GPUs, or a `helper` that has none and gets their ids.
"""

import json
import os
import subprocess
import sys

import labgpu
import ray

SWITCH = {"env_vars": {"RAY_EXPERIMENTAL_NOSET_HIP_VISIBLE_DEVICES": "1"}}
CUDA = "CUDA_VISIBLE_DEVICES"


def seen_by_a_child(ids):
    return json.loads(subprocess.check_output([sys.executable, "-m", "labgpu"], env={**os.environ, CUDA: ids}))


@ray.remote(num_cpus=0, num_gpus=1)
class Holder:
    def look(self):
        (id,) = ray.get_gpu_ids()
        masks = list({os.environ.get(f"{name}_VISIBLE_DEVICES") for name in ("ROCR", "HIP", "CUDA")} - {None})
        seen = {"id": id, "sees": labgpu.visible(), "masks": masks}
        return {**seen, "as a mask": seen_by_a_child(id)} if SWITCH["env_vars"].items() <= os.environ.items() else seen


@ray.remote(num_cpus=0, runtime_env=SWITCH)
def helper(ids):
    return seen_by_a_child(",".join(ids))


for job in sys.argv[1:]:
    ray.init(runtime_env=SWITCH if job == "job" else None)
    options = {"runtime_env": SWITCH} if job == "holders" else {}
    holders = [Holder.options(**options).remote() for _ in range(int(ray.cluster_resources()["GPU"]))]
    seen = sorted(ray.get([holder.look.remote() for holder in holders]), key=lambda holder: holder["id"])
    shared = None if job == "holders" else ray.get(helper.remote([holder["id"] for holder in seen]))
    print("RESULT", json.dumps({"holders": seen, "helper": shared}), flush=True)
    ray.shutdown()
