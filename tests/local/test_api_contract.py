"""`rayrig.cluster()` and `rayrig.init()`, in a program that has imported Ray already."""

import socket

import pytest
from support.running import descendant, until

TWICE = """
import asyncio, json, os, ray, rayrig

async def in_a_notebook(cpus):
    with rayrig.cluster(cpus=cpus, rehearse="mi300x:2", namespace="mine") as cluster:
        ids = ray.get(ray.remote(num_gpus=2)(ray.get_gpu_ids).remote())
        context = ray.get_runtime_context()
        assert (context.gcs_address, context.namespace) == (cluster.address, "mine")
        return [cluster.status()["nodes"][0]["cpus"], ids]

before = dict(os.environ)
rayrig.cluster(cpus=1)
ray.shutdown()  # and the cell is run again
seen = asyncio.run(in_a_notebook(3))
ours = [name for name in ("RAY_ADDRESS", "PYTHONPATH") if os.environ.get(name) != before.get(name)]
print("RESULT", json.dumps([seen, ours, ray.is_initialized()]))
"""
LOSING_THE_RAYLET = """
import psutil, ray, rayrig

try:
    with rayrig.cluster():
        ours = psutil.Process().children(recursive=True)
        next(it for it in psutil.process_iter(["name"]) if it in ours and it.info["name"] == "raylet").kill()
        ray.get(ray.remote(resources={"never": 1})(lambda: 0).remote())
except rayrig.RayrigError as error:
    print(error.status, error)
"""


def test_one_cluster_after_another(run, tmp_path):
    (tmp_path / "job.py").write_text(TWICE)
    assert run("python job.py").result() == [[3, ["0", "1"]], [], False]


def test_init_starts_a_cluster_or_joins_the_one_it_is_in(run, tmp_path):
    (tmp_path / "job.py").write_text(
        "import ray, rayrig\nrayrig.init(num_cpus=3)\nprint(ray.cluster_resources()['CPU'])"
    )
    assert run("python job.py").json() == 3
    assert run("rayrig run --cpus 5 -- python job.py").json() == 5


@pytest.mark.parametrize("start", ["python job.py", "python job.py & wait $!"], ids=["foreground", "background"])
def test_a_failed_cluster_raises_in_the_program(run, tmp_path, start):
    (tmp_path / "job.py").write_text(LOSING_THE_RAYLET)
    out = run(start).succeeds().out
    assert f"125 {socket.gethostname()}: Ray's raylet was killed by SIGKILL" in out


def test_a_killed_program_takes_its_cluster_along(run):
    script = run("exec python -uc 'import time, rayrig; print(rayrig.init()); time.sleep(300)'").says("<rayrig.Cluster")
    raylet = descendant("/raylet/raylet ", script.process.pid)
    script.process.kill()
    until(lambda: not raylet.is_running(), "the raylet to end")
