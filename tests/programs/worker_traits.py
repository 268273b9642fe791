"""All that workers of many kinds can learn about how they were started."""

import importlib.util
import json
import os
import random
import re
import resource
import sys
from pathlib import Path

import ray
import torch

OF_ONE_RUN = re.compile(
    r"_RAYRIG.*|RAYRIG_RUN|RAY_.*(ADDRESS|PID|NODE_ID|TOKEN_PATH)|RAY_TLS_.*|ip_head|KMP_DUPLICATE_LIB_OK|_|(OLD)?PWD"
)


def plain(text):
    return re.sub(r"/[^:]*/runtime_resources/", "/", text)


def traits(early):
    os.environ.update(early)
    hidden = "torch" not in sys.modules and bool(importlib.util.find_spec("torch"))
    is_warm = "libtorch" in Path(f"/proc/{os.getppid()}/maps").read_text()
    import numpy
    import threadpoolctl

    pools = {it["user_api"]: it["num_threads"] for it in threadpoolctl.threadpool_info()}
    torch = importlib.import_module("torch")
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return {
        "is_warm": is_warm,
        "random": [random.random(), numpy.random.rand(), torch.rand(1).item(), ray.ObjectRef.from_random().hex()],
        "hidden": hidden,
        "threads": [pools["blas"], torch.get_num_threads()],
        "jit": bool(torch.jit._state._enabled),
        "precision": torch.get_float32_matmul_precision(),
        "environ": {name: plain(value) for name, value in os.environ.items() if not OF_ONE_RUN.fullmatch(name)},
        "status": [status[name] for name in ("Umask", "SigBlk", "SigIgn", "Cpus_allowed")],
        "standing": [os.nice(0), *map(resource.getrlimit, (resource.RLIMIT_NOFILE, resource.RLIMIT_STACK))],
        "python": [sys.executable, repr(sys.flags), sys.stdout.encoding, plain(os.getcwd()), *map(plain, sys.path)],
        "mine": importlib.util.find_spec("mine") and importlib.import_module("mine").NAME,
    }


def with_torch(early):
    return torch and traits(early)


def with_another_torch(early):
    sys.path.insert(0, "other")
    return {"is_warm": False, "random": [], "torch": importlib.import_module("torch").NAME}


def from_a_warm_parent(early):
    return torch and ray.get(on_a_new_worker(traits, early))


def on_a_new_worker(function=with_torch, early=(), **options):
    return ray.remote(max_calls=1)(function).options(**options).remote(dict(early))


TF32 = {"TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "1"}
ray.init(runtime_env=json.loads(sys.argv[1]))
workers = {
    "usual": on_a_new_worker(),
    "two cpus": on_a_new_worker(num_cpus=2),
    "own threads": on_a_new_worker(traits, {"OMP_NUM_THREADS": "2"}),
    "configures torch": on_a_new_worker(traits, TF32),
    "too late": on_a_new_worker(with_torch, TF32),
    "child": on_a_new_worker(from_a_warm_parent, TF32),
    "another torch": on_a_new_worker(with_another_torch),
    "variables": on_a_new_worker(runtime_env={"env_vars": {"RANK": "1", "BOTH": "${HOME}:${UNSET}:$RANK 'x'"}}),
    "read by torch": on_a_new_worker(runtime_env={"env_vars": {"PYTORCH_JIT": "0"}}),
    "wrapped": on_a_new_worker(runtime_env={"py_executable": f"{sys.executable} -O"}),
}
seen = dict(zip(workers, ray.get([*workers.values()]), strict=True))
print("RESULT", json.dumps(seen), flush=True)
