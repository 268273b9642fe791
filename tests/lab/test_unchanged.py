"""Programs written for stock Ray: their GPUs, variables, Python and commands."""

import json
import sys
import sysconfig
from pathlib import Path

import pytest
from support.lab import KILLS_OVER_MEMORY, Batch, gpus_by_host, one_each, run, sh, write
from support.machines import PCI
from support.running import REPOSITORY

OURS = ("rayrig", "_editable", "msgspec", "psutil", "pynvml")
OTHER_PYTHON = "/usr/bin/python3"  # Debian's, whose patch version Ray would not mix with ours
ON_EACH_NODE = """
    import json, os, subprocess, sys, labgpu, ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy as On

    def on_each(function):
        nodes = sorted(ray.nodes(), key=lambda node: node["NodeManagerAddress"])
        tasks = (ray.remote(function).options(scheduling_strategy=On(it["NodeID"], False)) for it in nodes)
        return ray.get([task.remote() for task in tasks])

    def result(*values):
        print("RESULT", json.dumps(values), flush=True)
"""


def program(text, name="job.py"):
    write(name, ON_EACH_NODE + "\n".join(line[4:] for line in text.splitlines()))


def module(python, name="module"):
    """An environment that has Ray, and neither rayrig nor what only rayrig needs."""
    sh(f"{python} -m venv --without-pip /home/alice/{name}")
    (packages,) = Path("/home/alice", name).glob("lib/*/site-packages")
    for package in Path(sysconfig.get_path("purelib")).iterdir():
        if not package.name.startswith(OURS) and package.suffix != ".pth":
            (packages / package.name).symlink_to(package)
    return f"/home/alice/{name}"


@pytest.mark.lab(2)
def test_an_old_batch_script_runs_on_two_nodes_beside_another_users_cluster():
    program("""
        import ray.util.state
        os.chdir("lib")
        os.environ.update(IN_PYTHON="yes", VLLM_HOST_IP="the head's")
        ray.init(address=os.environ["ip_head"], _redis_password=os.environ["redis_password"], labels={"rack": "r1"})

        def look():
            child = "import ray; ray.init(); print(len(ray.nodes()))"
            found = subprocess.check_output([sys.executable, "-c", child], text=True).split()[-1]
            values = map(os.getenv, ("IN_SHELL", "IN_PYTHON", "VLLM_HOST_IP"))
            return [os.getcwd(), __import__("mine").NAME, *values, len(ray.util.state.list_nodes()), found]

        result(*on_each(look), [node["Labels"]["rack"] for node in ray.nodes()])
    """)
    write(
        "train.sh",
        """
        set -e
        export IN_SHELL=yes PYTHONPATH=$HOME/lib:/run/lab/python HIP_VISIBLE_DEVICES=1
        ray stop --force
        python job.py
        cat $(dirname $RAY_AUTH_TOKEN_PATH)/ray/prom_metrics_service_discovery.json >targets
        RAY_ADDRESS=http://127.0.0.1:8265 ray job submit --working-dir lib -- \\
            sh -c "python $1/census.py && python -c 'import mine, labgpu' && printenv IN_SHELL" >submitted
        ray status >status
        serve status >served
        """,
    )
    sh("as alice sh -c 'mkdir ~/lib; echo NAME = 1 >~/lib/mine.py'")
    run("rayrig up --cpus 1 --gpus 0 --dashboard-port 8265", user="bob").succeeds()
    job = Batch("rayrig run -- bash train.sh $P", "-N2 -c2 --gpus-per-node=2")
    same = ["/home/alice/lib", 1, "yes", "yes"]
    assert job.result() == [[*same, "the head's", 2, "2"], [*same, "10.77.0.12", 2, "2"], ["r1", "r1"]]
    run("rayrig down", user="bob").succeeds()
    assert "`ray stop` does nothing; remove that line" in job.err
    targets, submitted, status, served = (
        Path("/home/alice", name).read_text() for name in ("targets", "submitted", "status", "served")
    )
    assert sorted(it.split(":")[0] for it in json.loads(targets)[0]["targets"]) == ["10.77.0.11", "10.77.0.12"]
    assert gpus_by_host(json.loads(submitted.split("RESULT")[1].splitlines()[0])) == one_each(node1=[1], node2=[1])
    assert "\nyes\n" in submitted
    assert "/4.0 CPU" in status and "applications" in served


@pytest.mark.lab
def test_masks_and_sizes_narrow_a_job_and_scripts_side_by_side_keep_their_own():
    program("""
        ray.init(**eval(sys.argv[1]))
        look = ray.remote(num_gpus=ray.cluster_resources()["GPU"])(labgpu.visible)
        result(labgpu.visible(), ray.get(look.remote()))
        subprocess.run(sys.argv[2:] or ["true"], check=True)
    """)
    write(
        "train.sh",
        """
        python job.py 'dict(address="local")'
        HIP_VISIBLE_DEVICES=2,3 python job.py 'dict(num_gpus=1)' env HIP_VISIBLE_DEVICES=0 python job.py {}
        ROCR_VISIBLE_DEVICES=0 python job.py {}
        """,
    )
    script = run("ROCR_VISIBLE_DEVICES=4,5,6,7 rayrig run -- bash train.sh")
    assert script.wait() == 1
    assert script.results() == [[PCI[4:]] * 2, [PCI[6:], [PCI[6]]], [[PCI[4]]] * 2]
    assert "ValueError: ROCR_VISIBLE_DEVICES=0 names none of this run's GPUs (4,5,6,7)" in script.err


@pytest.mark.lab
def test_runs_that_start_together_each_get_the_gpus_that_their_scripts_name():
    program("""
        import time
        os.environ["HIP_VISIBLE_DEVICES"] = sys.argv[1]
        ray.init()
        result(ray.get(ray.remote(num_gpus=2)(labgpu.visible).remote()))
        while not os.path.exists("done"):
            time.sleep(0.1)
    """)
    first = run("rayrig run --name first -- sh -c 'until [ -e go ]; do sleep 0.1; done; python job.py 0,1'")
    first.says("is up")
    second = run("rayrig run -- sh -c 'touch go; python job.py 2,3'")
    assert (first.results(), second.results()) == ([[PCI[:2]]], [[PCI[2:4]]])
    third = run("rayrig run -- python job.py 0,1")
    assert third.wait() == 1 and "hold GPU 0" in third.err
    write("done", "")
    assert "GPU-hours" in first.succeeds().err and "GPU-hours" in second.succeeds().err


@pytest.mark.lab
def test_a_job_that_a_script_submits_has_its_mask_across_nodes_of_one_machine():
    write("train.sh", "export HIP_VISIBLE_DEVICES=5,6; ray start --head; ray job submit -- python $1/census.py")
    assert gpus_by_host(run("rayrig run --nodes 2 -- bash train.sh $P").result()) == one_each(node1=[5, 6])


@pytest.mark.lab(2)
def test_a_module_without_rayrig_gives_its_python_to_every_process_and_every_exec():
    program("""
        ray.init()
        look = lambda: [sys.prefix, sys.version, *map(os.getenv, ("LOADED", "TYPED", "IN_SHELL"))]
        result(look(), *on_each(look))
    """)
    prefix, version = module(OTHER_PYTHON), sh(f"{OTHER_PYTHON} -c 'import sys; print(sys.version)'")
    setup = f"--setup '. {prefix}/bin/activate; export LOADED=yes'"
    run(f"TYPED=before rayrig up --on slurm --nodes 2 --cpus 2 --memory 4G --gpus 2 {setup}", "login").succeeds()
    command = "sh -c 'IN_SHELL=yes PYTHONPATH=/run/lab/python python job.py'"
    seen = run(f"LOADED=no TYPED=now rayrig exec -- {command}", "login").result()
    assert seen == [[prefix, version, "yes", "now", "yes"]] * 3
    masked = run("rayrig exec -- env CUDA_VISIBLE_DEVICES=0 python job.py", "login")
    assert masked.wait() == 1 and "CUDA_VISIBLE_DEVICES=0 cannot narrow a cluster" in masked.err
    run("rayrig down", "login").succeeds()
    sh(f"{OTHER_PYTHON} -m venv --without-pip /home/alice/bare")
    bare = run("rayrig run --on slurm --python ~/bare/bin/python -- true", "login")
    assert bare.wait() == 125 and "Ray is not installed in /home/alice/bare/bin/python;" in bare.err


@pytest.mark.lab
@pytest.mark.parametrize("python", [sys.executable, OTHER_PYTHON], ids=["same version", "other version"])
def test_uv_run_gives_tasks_the_projects_python(python):
    program("""
        ray.init()
        result(sys.prefix, *on_each(lambda: sys.prefix))
    """)
    prefix = module(python, ".venv")
    write("pyproject.toml", "[project]\nname = 'mine'\nversion = '1'\nrequires-python = '>=3.10'\n")
    assert run("rayrig run --gpus 0 -- uv run --no-sync --offline python job.py").result() == [prefix] * 2


@pytest.mark.lab
def test_the_active_environment_is_the_commands_and_an_exec_keeps_its_path_and_mask():
    program("""
        ray.init()
        result(sys.prefix, *on_each(lambda: [sys.prefix, __import__("mine").NAME]))
    """)
    prefix, rayrig = module(sys.executable), Path(sys.executable).with_name("rayrig")
    shell = f"mkdir -p lib; echo NAME = 1 >lib/mine.py; export PATH={prefix}/bin:/usr/bin:/bin; R={rayrig}"
    run(f"{shell}; $R up").succeeds()
    assert run(f"{shell}; PYTHONPATH=~/lib $R exec -- python job.py").result() == [prefix, [prefix, 1]]
    masked = run(f"{shell}; CUDA_VISIBLE_DEVICES=1 $R exec -- python job.py")
    assert masked.wait() == 1 and "CUDA_VISIBLE_DEVICES=1 cannot narrow a cluster" in masked.err
    run("rayrig down").succeeds()


@pytest.mark.lab
def test_an_image_without_rayrig_borrows_ours():
    program("""
        ray.init()
        result(sys.prefix, *on_each(lambda: sys.prefix))
    """)
    prefix = module(OTHER_PYTHON)
    shown = {"/usr", "/etc", "/var/cache", "/run/lab", sysconfig.get_path("purelib"), str(REPOSITORY)}
    binds = " ".join(f"--bind {folder}" for folder in shown)
    image = "mkdir -p image/{home,tmp,proc,sys,dev}; for name in bin lib lib64; do ln -s usr/$name image/$name; done"
    image += "".join(f"; mkdir -p image{folder}" for folder in shown)
    wrap = f"/var/cache/gpu-lab/apptainer/bin/apptainer --silent exec {binds} --env PATH={prefix}/bin:/usr/bin image"
    assert run(f"{image}; rayrig run --gpus 0 --wrap '{wrap}' -- python job.py").result() == [prefix] * 2


@pytest.mark.lab
def test_objects_spill_to_a_long_temp_folder_beside_a_small_tmp():
    sh("on node1 mount -t tmpfs -o size=100m,mode=1777 small /tmp")
    program("""
        ray.init()
        references = [ray.put(bytes(20 << 20)) for _ in range(12)]
        result(sum(len(ray.get(it)) for it in references) >> 20)
    """)
    long, scripts = "~/a-folder-whose-path-is-too-long-for-a-socket", "~/the-scripts-own"
    command = f"sh -c 'python job.py && RAY_TMPDIR={scripts} python job.py'"
    script = run(f"mkdir {long}; TMPDIR={long} rayrig run --gpus 0 --object-store 100M -- {command}")
    assert script.succeeds().results() == [[240], [240]]
    assert sh(f"as alice sh -c 'find {long} {scripts} -mindepth 1'") == ""


@pytest.mark.lab(LAB_SLURM_CONF=KILLS_OVER_MEMORY)
def test_a_task_that_outgrows_the_job_fails_and_the_driver_lives():
    program("""
        import time

        @ray.remote(max_retries=0)
        def grow():
            kept = []
            while len(kept) < 200:
                kept.append(b"x" * (20 << 20))
                time.sleep(0.05)

        try:
            ray.get(grow.remote())
        except ray.exceptions.OutOfMemoryError as error:
            result(str(error), ray.get(ray.remote(lambda: "alive").remote()))
    """)
    why, alive = Batch("rayrig run -- python job.py", "--mem=2G").result()
    assert "of its 2 GiB of memory on node1" in why and alive == "alive"
