"""The real Grid Engine: a job of the user's own, and those that rayrig submits."""

import os
import signal
from pathlib import Path

import pytest
from support.lab import process, run, sh, write
from support.running import PROGRAMS, until

grid_engine = pytest.mark.lab(2, rig="gridengine")
SGE = "--on sge --object-store 100M"


def history():
    return {it["name"]: it for it in run("rayrig ls --all --json", "login").json()["clusters"]}


@grid_engine
def test_a_parallel_job_is_one_cluster_inside_the_job():
    exported = "export RANK=0 WORLD_SIZE=8 MASTER_ADDR=$(hostname) WORD=carried"
    write(
        "job",
        f"PATH={os.environ['PATH']}\n{exported}\nrayrig run -- python {PROGRAMS}/environment.py WORD SSH_CONNECTION",
    )
    inherited = "PMI_RANK=1 PMI_SIZE=2 SLURM_JOB_ID=9 SLURM_JOB_NODELIST=node1 SLURM_CPUS_ON_NODE=1 SLURMD_NODENAME=x"
    nodes = run(f"{inherited} qsub -sync y -V -S /bin/bash -pe mpi 8 -j y -o out job; cat out", "login").result()
    seen = [(node["host"], node["resources"]["CPU"], node["WORD"], node["SSH_CONNECTION"]) for node in nodes]
    assert seen == [("node1", 4, "carried", None), ("node2", 4, "carried", None)]


@grid_engine
def test_a_run_gives_its_output_and_status_and_shows_no_secret():
    """Grid Engine would run a job again that exits with 99."""
    command = "sh -c 'python $0/everywhere.py; echo \"$TOKEN\"; qstat -j $JOB_ID >seen; exit 99' $P"
    script = run(f"rayrig run {SGE} --nodes 2 --name 1st --env $'TOKEN=hush,\\nhush' -- {command}", "login")
    assert (script.wait(), script.out) == (99, 'RESULT ["node1", "node2"]\nhush,\nhush\n'), str(script)
    assert "job_number" in (seen := Path("/home/alice/seen").read_text()) and "hush" not in seen
    assert (history()["1st"]["reason"], sh("qstat -u alice")) == ("failed", "")
    broken = run(f"rayrig run {SGE} --setup 'echo no module >&2; (exit 3)' -- true", "login")
    assert broken.wait() == 3 and "no module" in broken.err, str(broken)


@grid_engine
def test_cancelling_and_the_time_limit():
    run(f"rayrig run {SGE} --name held --qsub=-h --env TOKEN=hush --detach -- true", "login").succeeds()
    assert history()["held"]["state"] == "queued"
    run("rayrig down held && ! grep -r hush .local", "login").succeeds()
    late = run(f"rayrig run {SGE} --name late --time 16s -- sleep 300", "login")
    waits = "sh -c 'trap \"echo tidied; exit\" TERM; echo waiting; sleep 300 & wait'"
    script = run(f"exec rayrig run {SGE} --name busy -- {waits}", "login").says("waiting")
    process("rayrig run .* busy", None).send_signal(signal.SIGINT)
    assert (script.wait(), script.out) == (130, "waiting\ntidied\n"), str(script)
    assert late.wait() == 124, str(late)
    reasons = {name: it["reason"] for name, it in history().items()}
    assert reasons == {"held": "cancelled", "busy": "cancelled", "late": "time-limit"}


@grid_engine
def test_a_cluster_that_stays():
    run(f"rayrig up {SGE} --nodes 2 --cpus 2 --name lab", "login").succeeds()
    assert [node["cpus"] for node in run("rayrig status lab --json", "login").json()["nodes"]] == [2, 2]
    assert run("rayrig exec lab -- python $P/everywhere.py", "login").result() == ["node1", "node2"]
    run("rayrig down lab", "login").succeeds()
    until(lambda: not sh("qstat -u alice"), "the job to leave the queue")


@grid_engine
def test_a_cluster_grows_by_a_job_that_ends_when_its_node_is_idle():
    script = run(
        f"rayrig run {SGE} --rehearse mi210:1 --max-nodes 2 --release-after 2s -- python $P/growing.py actors", "login"
    )
    script.says("gave back")
    Path("/home/alice/end").touch()
    assert script.result()
    assert "1 node given back" in script.err
    until(lambda: not sh("qstat -u alice"), "the jobs' end")
