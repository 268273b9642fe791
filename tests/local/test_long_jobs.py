"""Restarts, stalls and stacks on one machine."""

import re
import shutil

import psutil
import pytest
from support.running import descendant, until

RANKS = """
import time, ray

@ray.remote(num_gpus=1, num_cpus=0)
class Rank:
    def step(self, rank):
        if rank == 2:
            load_data()
        all_reduce()

def load_data():
    time.sleep(600)

def all_reduce():
    time.sleep(600)

ranks = [Rank.remote() for _ in range(3)]
ray.get([rank.__ray_ready__.remote() for rank in ranks])
print("started")
ray.get([it.step.remote(rank) for rank, it in enumerate(ranks)])
"""


def reasons(run):
    return [attempt["reason"] for attempt in run("rayrig ls --all --json").json()["clusters"][0]["attempts"]]


@pytest.mark.parametrize("ptrace", [True, False])
def test_status_shows_the_odd_rank_first_beside_its_gpu(run, tmp_path, ptrace):
    (tmp_path / "ranks.py").write_text(RANKS)
    (tmp_path / "bin").mkdir()
    if not ptrace:
        (tmp_path / "bin/py-spy").write_text("#!/bin/sh\necho 'Permission Denied: Try running again with sudo'; exit 1")
        (tmp_path / "bin/py-spy").chmod(0o755)
    script = run("PATH=~/bin:$PATH exec rayrig run --rehearse mi210:3 -- python -u ranks.py").says("started")

    def once_all_are_there():
        view = run("rayrig status --stacks").succeeds().out
        return all(text in view for text in ("2 workers, here", "load_data", "GPU 0", "GPU 1", "GPU 2")) and view

    view = until(once_all_are_there, "the stacks of all ranks")
    driver, odd, others = re.split(r"^\d+ workers?, here:\n", view, flags=re.MULTILINE)
    assert 'ranks.py", line 20, in <module>' in driver
    assert re.search(r"pid \d+ Rank.step, GPU \d \(use unknown\)", odd) and "line 12, in load_data" in odd
    assert others.count("Rank.step, GPU") == 2 and "all_reduce" in others
    stacks = run("rayrig status --stacks --json").json()["stacks"]
    assert sum("all_reduce" in str(stack["threads"]) for stack in stacks) == 2
    script.process.terminate()
    script.wait()


def test_a_stall_is_shown_and_each_attempt_has_no_process_of_the_last(run, tmp_path):
    (tmp_path / "job.py").write_text(
        "import os, subprocess, time\n"
        "if os.path.exists('pid'):\n"
        "    print('alive' if os.path.exists(f'/proc/{open(\"pid\").read()}') else 'gone')\n"
        "open('pid', 'w').write(subprocess.getoutput('setsid sleep 600 >/dev/null 2>&1 & echo $!'))\n"
        "for second in range(4):\n"
        "    print(os.environ['RAYRIG_ATTEMPT'])\n"
        "    time.sleep(1)\n"
        "time.sleep(600)\n"
    )
    script = run("rayrig run --stall 3s --restarts 1 -- python job.py")
    assert (script.wait(), script.out.split()) == (125, [*"1111", "gone", *"2222"])
    assert script.err.count('job.py", line 8, in <module>') == 2
    assert reasons(run) == ["stalled", "stalled"]


def test_ray_starts_again_in_the_scripts_shape_and_the_programs_own_failure_is_final(run, tmp_path):
    (tmp_path / "job.py").write_text(
        "import os, sys, time, ray\n"
        "os.environ['CUDA_VISIBLE_DEVICES'] = '1'\n"
        "ray.init()\n"
        "print('RESULT', ray.cluster_resources()['GPU'], flush=True)\n"
        "time.sleep(600) if os.environ['RAYRIG_ATTEMPT'] == '1' else sys.exit(3)\n"
    )
    script = run("exec rayrig run --rehearse h100:2 --restarts 5 -- python job.py")
    script.results()
    descendant("/gcs_server ", script.process.pid).kill()
    assert (script.wait(), script.results(), reasons(run)) == (3, [1, 1], ["node-lost", "failed"])


def test_an_attempt_whose_start_meets_an_os_error_is_followed_by_another(run, tmp_path):
    """A file takes the place of a folder that each start of Ray needs, until the second attempt has failed of it."""
    (temp := tmp_path / "temp").mkdir()
    command = "sh -c 'echo RESULT $RAYRIG_ATTEMPT; [ $RAYRIG_ATTEMPT != 1 ] || exec sleep 600'"
    script = run(f"exec rayrig run --temp-dir {temp} --restarts 5 -- {command}")
    script.results()
    (folder,) = temp.glob("*/stacks")
    shutil.rmtree(folder)
    folder.touch()
    below = psutil.Process(script.process.pid).children(recursive=True)
    next(it for it in below if it.name() == "raylet").kill()
    until(lambda: "File exists" in script.err, lambda: f"the error in {script}")
    folder.unlink(missing_ok=True)
    assert script.succeeds().results()[1] > 2
