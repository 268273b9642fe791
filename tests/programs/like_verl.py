"""like_verl.py GPUS_PER_NODE: place workers and choose their devices as verl 0.9.1 does, and ask HIP what they got.

After verl's single_controller/ray/base.py, single_controller/base/worker.py and vllm_async_server.py.
With JOB_NOSET set, the NOSET switch is given as verl's ray_kwargs would give it.
"""

import json
import os
import socket
import subprocess
import sys

import labgpu
import ray
from ray.util.placement_group import placement_group
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy, PlacementGroupSchedulingStrategy

MASKS = ROCR, HIP, CUDA = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
SWITCHES = {f"RAY_EXPERIMENTAL_NOSET_{mask}": "1" for mask in MASKS}
ROLES_PER_GPU, TENSOR_PARALLEL = 3, 2


def own_id():
    return ray.get_runtime_context().get_accelerator_ids()["GPU"][0]


@ray.remote
class Trainer:
    def __init__(self):
        # verl moves whichever mask it finds into CUDA's, and refuses two that may disagree.
        rocr, hip, cuda = (os.environ.pop(mask, None) for mask in MASKS)
        assert not (hip and cuda and hip != cuda), "HIP and CUDA differ"
        assert not (rocr and (hip or cuda)), "ROCR is set beside another mask"
        if mask := rocr or hip or cuda:
            os.environ[CUDA] = mask
        self.device = int(own_id()) if any(map(os.environ.get, SWITCHES)) else 0

    def look(self):
        node = ray.get_runtime_context().get_node_id()
        return {"host": socket.gethostname(), "node": node, "id": own_id(), "gpu": labgpu.visible()[self.device]}


@ray.remote(num_cpus=0)
class RolloutServer:
    """It reserves no GPU. Its engine, a child process, shares those of the trainers whose ids it is given."""

    def look(self, ids):
        os.environ[CUDA] = ",".join(ids)
        assert os.environ.get(HIP) in (None, "", os.environ[CUDA]), "vLLM refuses HIP unequal to CUDA"
        return json.loads(subprocess.check_output([sys.executable, "-m", "labgpu"]))


ray.init(runtime_env={"env_vars": SWITCHES if os.environ.get("JOB_NOSET") else {}})
per_node = int(sys.argv[1])
pools = [placement_group([{"CPU": ROLES_PER_GPU, "GPU": 1}] * per_node, "STRICT_PACK") for _ in ray.nodes()]
trainers = [
    Trainer.options(
        num_gpus=1 / ROLES_PER_GPU,
        scheduling_strategy=PlacementGroupSchedulingStrategy(pool, bundle),
        runtime_env={"env_vars": {"WG_BACKEND": "ray"}},
    ).remote()
    for pool in pools
    for bundle in range(per_node)
]
seen = ray.get([trainer.look.remote() for trainer in trainers])
replicas = []
for first in range(0, len(seen), TENSOR_PARALLEL):
    group = seen[first : first + TENSOR_PARALLEL]
    server = RolloutServer.options(
        scheduling_strategy=NodeAffinitySchedulingStrategy(group[0]["node"], soft=False),
        runtime_env={"env_vars": SWITCHES},
    ).remote()
    engine = ray.get(server.look.remote([trainer["id"] for trainer in group]))
    replicas.append({"host": group[0]["host"], "trainers": [trainer["gpu"] for trainer in group], "engine": engine})
print("RESULT", json.dumps(replicas), flush=True)
