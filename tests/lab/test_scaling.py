"""Nodes that are given back and added, on the real Slurm."""

import re
import signal
from pathlib import Path

import pytest
from support.lab import Batch, process, processes, run, sh
from support.running import until

SMALL = "--cpus 2 --memory 2G --gpus 1"


def jobs():
    return dict(line.partition(" ")[::2] for line in sh("squeue -h -u alice -o '%i %N'").splitlines())


@pytest.mark.lab(5)
def test_only_nodes_that_hold_nothing_are_given_back():
    script = run(
        f"rayrig run --on slurm --name tail --nodes 5 {SMALL} --release-after 15s -- python $P/sweep_tail.py", "login"
    )
    script.says("gave back node5")
    assert jobs() == {"1": "node[1-4]"}
    until(
        lambda: not processes("node5") and not sh("on node5 find /tmp -name 'rayrig-*' ! -name '*state*'"),
        "a clean node",
    )
    for node, why in (("node2", "it has a task, an actor"), ("node3", "only copy"), ("node4", "has made objects")):
        refused = run(f"rayrig down --node {node}", "login")
        assert refused.wait() == 1 and why in refused.err
    assert re.search(r"node4  10.77.0.14, 2 CPUs.*, job 1\n", run("rayrig status", "login").succeeds().out)
    Path("/home/alice/go").touch()
    assert script.results(2)[1] == ["node2", 5 << 20, 10]
    script.says("gave back node2")
    Path("/home/alice/end").touch()
    assert "error" not in script.succeeds().err and "nodes given back; " in script.err
    assert [it["host"] for it in run("rayrig report --json", "login").json()["given_back"]][:2] == ["node5", "node2"]
    assert not list(Path("/home/alice").glob("slurm_job_*"))


@pytest.mark.lab(3, LAB_SLURM="22.05")
def test_a_user_gives_a_node_back_and_one_that_slurm_will_not_take_returns_to_work():
    run(f"rayrig up --on slurm --name lab --nodes 3 {SMALL}", "login").succeeds()
    run("rayrig down lab --node node3", "login").succeeds()
    assert jobs() == {"1": "node[1-2]"}
    refused = run("rayrig down lab --node node2", "login")
    assert refused.wait() == 1 and "node2 is not given back: scontrol" in refused.err
    until(lambda: len(run("rayrig status --json", "login").json()["nodes"]) == 2, "its return")
    run("rayrig down", "login").succeeds()


@pytest.mark.lab(2)
def test_a_job_of_the_users_own_grows_for_each_kind_of_demand_and_shrinks_again():
    flags = "--max-nodes 2 --release-after 2s --wrap env"
    job = Batch(f"rayrig run {flags} -- python $P/growing.py asked_for group size", "-c9 --gres=gpu:1 --time=20")
    assert job.results(3) == [2, 2, 2]
    until(lambda: job.err.count("gave back") == 3, lambda: f"the added nodes to go from {job}")
    Path("/home/alice/end").touch()
    assert "3 nodes given back" in job.succeeds().err and "no node was added" not in job.err
    until(lambda: not jobs(), "the added jobs' end")


@pytest.mark.lab
def test_queued_jobs_go_with_the_demand_and_with_a_killed_head():
    program = "import ray, os, time; ray.init(); group = lambda: ray.util.placement_group([{'CPU': 16}] * 3)"
    program += (
        "; first = group()\nwhile not os.path.exists('go'): time.sleep(0.1)\nray.util.remove_placement_group(first)"
    )
    program += "\nwhile not os.path.exists('again'): time.sleep(0.1)\ngroup(); time.sleep(300)"
    script = run(f'rayrig run --on slurm --cpus 16 --memory 2G --max-nodes 3 -- python -c "{program}"', "login")
    script.says("job 2 asks for 2 more nodes")
    Path("/home/alice/go").touch()
    until(lambda: [*jobs()] == ["1"], "the first cancellation")
    Path("/home/alice/again").touch()
    script.says("job 3 asks for")
    process("rayrig._launchers").send_signal(signal.SIGKILL)
    assert script.wait()
    until(lambda: not jobs(), "the second")


@pytest.mark.lab(2)
def test_a_script_goes_on_with_the_node_that_is_left():
    until_shrunk = "sh -c 'until [ $(squeue -h -o %D) = 1 ]; do sleep 0.1; done'"
    job = Batch(f"rayrig run --release-after 1s -- {until_shrunk}; rayrig run -- python $P/everywhere.py", "-N2 -c2")
    assert job.results() == [["node1"]]
    job.succeeds()
