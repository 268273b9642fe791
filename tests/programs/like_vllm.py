"""like_vllm.py SIZE: place an engine's workers and choose their devices as vLLM does, and ask HIP what they got.

After vLLM 0.35.0's v1/executor/ray_executor_v2.py, platforms/rocm.py and platforms/interface.py. An ordinary
actor holds one GPU first, so that the engine has only part of a node.
"""

import json
import os
import socket
import subprocess
import sys

import labgpu
import ray
from ray.util.placement_group import placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

MASKS = ROCR, HIP, CUDA = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
SWITCHES = {f"RAY_EXPERIMENTAL_NOSET_{mask}": "1" for mask in MASKS}


@ray.remote(num_cpus=0, num_gpus=1)
class Neighbour:
    def look(self):
        return socket.gethostname(), labgpu.visible()


@ray.remote(num_cpus=0, num_gpus=1)
class Worker:
    def __init__(self):
        if hip := os.environ.get(HIP):  # as vLLM is imported
            assert (os.environ.get(CUDA) or hip) == hip, "HIP and CUDA differ"
            os.environ[CUDA] = hip

    def place(self):
        assert os.environ["VLLM_HOST_IP"] == ray.util.get_node_ip_address()
        return socket.gethostname(), int(ray.get_runtime_context().get_accelerator_ids()["GPU"][0])

    def look(self, engines_ids, own_id):
        """Today's vLLM finds its id in the mask. Earlier ones wrote the ids into it, which a child stands for."""
        narrowed = {**os.environ, CUDA: ",".join(map(str, engines_ids))}
        earlier = json.loads(subprocess.check_output([sys.executable, "-m", "labgpu"], env=narrowed))
        mask = os.environ.get(CUDA)
        device = [int(id) for id in mask.split(",")].index(own_id) if mask else own_id
        return {"today": labgpu.visible()[device], "earlier": earlier[engines_ids.index(own_id)]}


ray.init()
neighbour = Neighbour.remote()
neighbours_host, held = ray.get(neighbour.look.remote())
size = int(sys.argv[1])
group = placement_group([{"GPU": 1}] * size, "PACK")
workers = [
    Worker.options(
        scheduling_strategy=PlacementGroupSchedulingStrategy(group, rank), runtime_env={"env_vars": SWITCHES}
    ).remote()
    for rank in range(size)
]
places = ray.get([worker.place.remote() for worker in workers])
result = {way: {neighbours_host: [held]} for way in ("today", "earlier")}
for worker, (host, own_id) in zip(workers, places, strict=True):
    engines_ids = sorted(id for other, id in places if other == host)
    for way, gpu in ray.get(worker.look.remote(engines_ids, own_id)).items():
        result[way].setdefault(host, []).append([gpu])
print("RESULT", json.dumps(result), flush=True)
