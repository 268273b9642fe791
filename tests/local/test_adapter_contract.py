"""Our shortcuts through Ray's insides. CI runs this on each supported Ray."""

import pytest

from rayrig._ray import interpreter
from rayrig._ray.environment import FIRST_RAY_WITH_TOKENS

HAS_TOKENS = interpreter.ours().ray_release >= FIRST_RAY_WITH_TOKENS
INITS = """
import ray
for arguments in ({}, {"address": "auto"}, {"num_cpus": 4, "num_gpus": 2, "object_store_memory": 10**8}):
    ray.init(**arguments)
    print(ray.cluster_resources()["CPU"])
    ray.shutdown()
ray.init(num_gpus=56)
"""


def test_every_ray_init_joins_unless_it_asks_for_too_much(run, tmp_path):
    (tmp_path / "job.py").write_text(INITS)
    script = run("rayrig run --nodes 2 --cpus 2 --rehearse h100:1 -- python job.py")
    assert (script.wait(), script.out.split()) == (1, ["4.0"] * 3)
    assert "ray.init(num_gpus=56) asks for more than this cluster has, which is 2" in script.err


def test_the_dashboard_starts_on_first_use(run):
    seen = run("rayrig run -- python $P/dashboard_apis.py").result()
    assert seen.pop("url").startswith("http://127.0.0.1:")
    assert seen == {"nodes": 1, "job": ["SUCCEEDED", "42"], "page": 200, "without token": 401 if HAS_TOKENS else 200}


@pytest.mark.parametrize("flags", ["--preload marker,numpy", "--no-fork"])
def test_forked_workers_behave_like_plain_ones(run, tmp_path, flags):
    (tmp_path / "marker.py").write_text(
        "import os, ray\nIMPORTED_BY, COLOUR = os.getpid(), os.environ.get('COLOUR')\nray.remote(type('A', (), {}))\n"
    )
    script = run(f"rayrig run --cpus 4 {flags} -- python $P/worker_habits.py crashed")
    seen = script.result()

    def each(key):
        return [worker[key] for worker in seen["workers"]]

    # The last one's environment changes what `marker` reads as it is imported, so it has a server of its own.
    assert each("forked") == ["preload" in flags] * 4
    assert (each("shape"), each("colour")) == ([None, None, "round", None], [None, None, None, "red"])
    assert (each("threads"), each("job")) == (["1", "2", "1", "1"], [seen["job"]] * 4)
    assert len({number for pair in each("random") for number in pair}) == 12
    assert seen["retried"] == "retried"
    assert "a line from a worker" in script.out


def test_the_next_gpu_task_finds_a_worker_waiting(run):
    assert run("rayrig run --cpus 4 --rehearse mi210:2 -- python $P/spare_workers.py").result()[-3:] == [True] * 3


def test_the_queue_is_read(run):
    program = 'import ray; ray.get(ray.util.placement_group([{"CPU": 1}] * 2, "STRICT_SPREAD").ready())'
    script = run(f"rayrig run -- python -c '{program}'")
    assert script.wait() == 125
    assert "each bundle needs a node of its own, and the cluster has 1 node" in script.err


def test_workers_draw_their_own_ids_though_a_preloaded_module_drew_one(run, tmp_path):
    (tmp_path / "eager.py").write_text("import ray\nray.NodeID.from_random()")
    draw = "ray.remote(max_calls=1)(lambda: ray.NodeID.from_random().hex()).remote"
    program = f"import ray; ray.init(); draw = {draw}; print('RESULT', len(set(ray.get([draw(), draw()]))))"
    assert run(f'rayrig run --preload eager -- python -c "{program}"').result() == 2
