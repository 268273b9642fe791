"""What real hosts do to a run: they reset GPUs, run out of room, and put programs into containers."""

import re
import sys

import pytest
from support.lab import Batch, run, sh, write
from support.running import REPOSITORY

ABORT = "until [ -e abort ]; do sleep 0.1; done; exit 134"
ABORTED_ONCE = f"sh -c 'python $P/census.py; [ $RAYRIG_ATTEMPT != 1 ] || {{ {ABORT}; }}'"
APPTAINER = "/var/cache/gpu-lab/apptainer/bin/apptainer"


@pytest.mark.lab(2)
@pytest.mark.parametrize("host", ["node1", "node2"])
def test_a_reset_is_waited_out_and_the_next_attempt_has_all_gpus(host):
    job = Batch(f"rayrig run --restarts 1 -- {ABORTED_ONCE}", "-N2 -c2 --gpus-per-node=2")
    job.results()
    sh(f"on {host} sh -c 'echo 128 >/dev/fakekfd.resetting'")
    write("abort", "")
    job.says(f"{host}: waiting for its GPUs")
    sh(f"on {host} rm /dev/fakekfd.resetting")
    first, second = (sorted(map(sorted, it["gpus"].values())) for it in job.succeeds().results(2))
    assert first == second and [len(gpus) for gpus in second] == [2, 2]


@pytest.mark.lab
def test_a_run_that_starts_in_a_reset_waits_and_one_that_loses_a_gpu_does_not_go_on():
    sh("on node1 sh -c 'echo 128 >/dev/fakekfd.resetting'")
    script = run(f"rayrig run --gpus 2 --restarts 1 -- {ABORTED_ONCE}").says("waiting for its GPUs")
    sh("on node1 rm /dev/fakekfd.resetting")
    assert len(script.results()[0]["gpus"]["node1"]) == 2
    sh("on node1 rm /dev/dri/renderD129")
    write("abort", "")
    assert script.wait() != 0 and "fewer GPUs" in script.err and len(script.results()) == 1, str(script)


def in_an_image():
    """A prefix for Apptainer, with an image that has this Python and the file /in-the-image."""
    bound = ["/usr", "/etc", "/var/cache", "/run/lab", "/run/munge", sys.base_prefix, sys.prefix, str(REPOSITORY)]
    folders = " ".join(f"image{folder}" for folder in [*bound, "/home", "/tmp", "/proc", "/sys", "/dev"])
    links = "; ".join(f"ln -s usr/{name} image/{name}" for name in ("bin", "lib", "lib64"))
    run(f"mkdir -p {folders}; touch image/in-the-image; {links}", "login").succeeds()
    write(
        "where.py",
        """
        import json, os, ray
        ray.init()
        look = ray.remote(num_gpus=1)(lambda: os.path.exists("/in-the-image"))
        print("RESULT", json.dumps([len(ray.nodes()), ray.get(look.remote())]))
        """,
    )
    variables = f"--env PATH={sys.prefix}/bin:/usr/bin --env RAY_USAGE_STATS_ENABLED=0"
    return f"{APPTAINER} --silent exec --bind {','.join(bound)} {variables} /home/alice/image"


@pytest.mark.lab(2)
def test_a_container_around_the_driver_alone_is_refused_with_a_line_that_works():
    box, options = in_an_image(), "-N2 -c2 --gpus-per-node=1"
    write("job.sh", f"{box} python where.py")
    hidden = Batch("rayrig run -- sh job.sh", options)
    assert hidden.wait() != 0 and "--wrap" in hidden.err and "RESULT" not in hidden.out, str(hidden)
    plain = Batch(f"rayrig run -- {box} python where.py", options)
    assert plain.wait() == 2
    assert Batch(re.search(r"rayrig run --wrap .*", plain.err)[0], options).result() == [2, True]


@pytest.mark.lab(2)
def test_ranks_in_a_container_that_hides_the_job_are_refused():
    box = in_an_image().replace(" exec ", " exec --cleanenv ")
    job = Batch(f"srun {box} rayrig run -- python where.py", "-N2 --ntasks-per-node=1 --gpus-per-task=2 -c2")
    assert job.wait() == 2 and "rayrig run --wrap" in job.err and "RESULT" not in job.out, str(job)


@pytest.mark.lab(2)
def test_a_wrap_that_breaks_a_rule_is_told_which():
    write("deaf", 'exec "$@" </dev/null')
    prefixes = {"stdin": "sh deaf", "the environment": "env -i", "the host's network": "unshare -cn"}
    for rule, prefix in prefixes.items():
        job = Batch(f"rayrig run --wrap '{prefix}' -- true", "-N2")
        assert job.wait() != 0 and f"pass on {rule}" in job.err, str(job)


@pytest.mark.lab
@pytest.mark.parametrize(
    ("place", "flags", "said"),
    [("/dev/shm", "--object-store 400M", "has filled /dev/shm"), ("/mnt", "--temp-dir /mnt", "/mnt is full")],
)
def test_a_place_that_a_neighbour_fills_is_named(place, flags, said):
    sh(f"on node1 mount -t tmpfs -o size=600m,mode=1777 small {place}")
    script = run(f"rayrig run --gpus 0 {flags} -- sh -c 'echo RESULT 1; until [ -e go ]; do sleep 0.1; done'")
    script.results()
    assert "warning" not in script.err
    sh(f"on node1 as bob fallocate -l 560M {place}/batches")
    script.says(said)
    write("go", "")
    script.succeeds()


@pytest.mark.lab
def test_a_limit_on_address_space_is_named():
    script = run("ulimit -v 1500000; rayrig run --gpus 0 --object-store 2G -- python $P/census.py")
    assert script.wait() != 0 and "ulimit -v" in script.err, str(script)


@pytest.mark.lab
def test_an_install_that_gets_no_answer_from_its_index_is_named():
    write(
        "job.py",
        """
        import socket, ray
        silent = socket.create_server(("127.0.0.1", 29600))
        ray.init(runtime_env={"pip": ["some-small-package"]})
        ray.get(ray.remote(lambda: 1).remote())
        """,
    )
    script = run("PIP_INDEX_URL=http://127.0.0.1:29600/simple rayrig run --gpus 0 -- python job.py")
    script.says("whose pip has got nothing from")
    run("rayrig down").succeeds()
    script.wait()
