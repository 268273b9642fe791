"""A failure names its host and cause and never exits 0; a hiccup is no failure."""

import signal
import time
from pathlib import Path

import pytest
from support import chaos
from support.lab import Batch, firewall, process, processes, run, sh
from support.running import until

WORKING = "-- python $P/keep_working.py ~/go"
RANKS = "MASTER_ADDR=node1 MASTER_PORT=1 RAYRIG_SECRET=s"


@pytest.mark.lab(2)
@pytest.mark.parametrize(
    ("victim", "host", "nth", "said"),
    [
        ("raylet/raylet", "node2", 0, "node2: Ray's raylet was killed by SIGKILL"),
        ("gcs_server", "node1", 0, "node1: Ray's gcs_server was killed by SIGKILL"),
        (r"^\S+ -m rayrig._agent", "node2", 1, "node2: rayrig's agent there is gone"),
        ("rayrig run", "node1", 1, "node1: rayrig's agent was killed by SIGKILL"),
    ],
)
def test_a_lost_process_ends_the_job(victim, host, nth, said):
    job = Batch(f"rayrig run {WORKING}", "-N2")
    job.results()
    process(victim, host, nth).kill()
    assert job.wait() == 125
    assert said in job.err


@pytest.mark.lab(3)
def test_min_nodes_carries_on_until_too_few_are_left():
    job = Batch("rayrig run --min-nodes 2 -- sh -c 'echo running; sleep 300'", "-N3").says("running")
    process("raylet/raylet", "node3").kill()
    job.says("carrying on with 2 nodes: node3")
    until(lambda: not processes("node3"), "node3 to be clean")
    assert job.poll() is None
    process("raylet/raylet", "node2").kill()
    assert job.wait() == 125


@pytest.mark.lab(2)
def test_a_node_that_never_joins_is_named():
    job = Batch("srun sh -c '[ $SLURM_PROCID = 1 ] || exec rayrig run --start-timeout 3 -- echo ran'", "-N2")
    assert (job.wait(), job.out) == (125, "")
    assert "node2 (rank 1): did not join within 3 s" in job.err


@pytest.mark.lab(2)
def test_differing_versions_are_refused_before_ray_starts():
    other = Path("/home/other/ray")
    other.mkdir(parents=True)
    (other / "__init__.py").touch()
    (other / "_version.py").write_text("version = '2.49.9'")
    worker = run(f"PYTHONPATH=/home/other {RANKS} WORLD_SIZE=2 RANK=1 rayrig run -- echo ran", "node2")
    head = run(f"{RANKS} WORLD_SIZE=2 RANK=0 rayrig run -- echo ran")
    assert (head.wait(), worker.wait(), head.out) == (125, 125, "")
    assert "node2: has Ray 2.49.9, and the head node1 has Ray" in head.err


@pytest.mark.lab(2)
def test_a_worker_without_the_interface_tells_the_head():
    sh("on node1 ip addr add 10.77.0.99/32 dev eth0 label eth0:fast")
    job = Batch("rayrig run --interface eth0:fast -- echo ran", "-N2")
    assert job.wait() == 125
    assert "node2: no network interface 'eth0:fast'" in job.err


@pytest.mark.lab(2)
def test_a_network_stall_and_a_paused_head_end_nothing():
    job = Batch(f"rayrig run {WORKING}", "-N2")
    job.results()
    firewall("node2", "input", "iifname eth0 drop")
    time.sleep(15)  # the stall itself: 30 s, with the head paused for its second half
    paused = chaos.freeze("node1")
    time.sleep(15)
    sh("on node2 nft delete table inet wall")
    chaos.signal_all(reversed(paused), signal.SIGCONT)
    Path("/home/alice/go").touch()
    assert job.results(2)[1] == ["node1", "node2"]
    job.succeeds()


@pytest.mark.lab(2)
def test_scancel_is_not_reported_as_a_failure():
    job = Batch(f"exec rayrig run --logs kept {WORKING}", "-N2")
    job.results()
    sh(f"scancel {job.job}")
    job.wait()
    (ended,) = run("rayrig ls --all --json", "login").json()["clusters"]
    assert ended["exit_status"] not in (None, 0, 125)
    assert "rayrig: error" not in job.err
