"""The real PyTorch's ranks over Gloo, its compiled kernels, and telling the user."""

import json
import re
from pathlib import Path

import pytest
from support import machines
from support.lab import Batch, machine, run, sh, write
from support.running import until

SMALL = "--cpus 2 --memory 4G"


@pytest.mark.lab(2)
def test_a_late_rank_is_flagged_and_a_hung_one_is_named_under_a_bar():
    for pci in machines.PCI:
        (machines.device_folder(machine("node1"), pci) / "gpu_busy_percent").write_text("100")
    command = "--name x --stall 55s --notify 'cat >>told' -- python $P/ranks.py actors none"
    job = Batch(f"rayrig run {command}", "-N2 -c2 --gpus-per-node=2")

    def slow():
        status = run("rayrig status --json", "login")
        gpus = [gpu for node in status.json()["nodes"] for gpu in node["gpus"]] if status.wait() == 0 else []
        return [holder["rank"] for gpu in gpus if "slow" in gpu["flags"] for holder in gpu["holders"]]

    job.says("I am number")
    assert until(slow, "a slow rank") == [1]
    assert re.search(r"CPUs \(\d+% busy\).*actor Worker, rank 1\n", run("rayrig status").succeeds().out, re.DOTALL)
    assert run("rayrig logs x --rank 2", "login").succeeds().out == "I am number 2\n"
    write("hang", "")
    assert job.wait() == 125
    (warning,) = re.findall(r"warning: (rank .*)", job.err)
    assert re.match(
        r"rank 1 \(node\d, GPU \d\) has not entered all_reduce \d+; 2 ranks .* in load_batch, ranks.py", warning
    )
    assert ", rank 1, GPU" in job.err.partition("the job has stalled")[2]
    hang, end = map(json.loads, Path("/home/alice/told").read_text().splitlines())
    assert (hang["text"], end["reason"]) == (f"x may be hung: {warning}", "stalled")
    assert "no progress for 55s, waiting for rank 1\n" in job.err
    hours = run("rayrig report --json", "login").json()["gpu_hours"]
    assert hours["hung"] * 3600 > 4 * 50 and hours["busy"] < (hours["held"] - hours["hung"]) * 0.55
    assert run("rayrig logs x --rank 0", "login").succeeds().out == "I am number 0\n"


@pytest.mark.lab
@pytest.mark.parametrize(
    ("trouble", "said"),
    [
        ("raises", r"rank 1 failed first, in load_batch, ranks.py:\d+: ValueError: a bad sample"),
        ("dies", "rank 1 failed first: its process died"),
    ],
)
def test_the_last_line_names_the_rank_that_failed_first(trouble, said):
    script = run(f"rayrig run --cpus 4 -- python $P/ranks.py train {trouble}")
    assert script.wait() == 1
    assert re.fullmatch(f"rayrig: error: node1: {said}", script.err.splitlines()[-1]), script


@pytest.mark.lab
def test_an_exec_names_the_rank_that_failed_first_and_a_later_one_does_not():
    run("rayrig up --cpus 4").succeeds()
    script, later = run("rayrig exec -- python $P/ranks.py actors raises"), "rayrig exec -- false; rayrig down"
    assert script.wait() == 1
    assert re.search(r"rayrig: error: node1: rank 1 .*ValueError: a bad sample\n$", script.err), script
    assert "rank 1" not in run(later).succeeds().err


@pytest.mark.lab
def test_a_silent_evaluation_on_one_rank_is_progress_and_a_spinning_rank_is_not():
    script = run("rayrig run --cpus 4 --stall 22s -- python $P/ranks.py actors evaluates")
    assert (script.wait(), "RESULT 1" in script.out, "the job has stalled" in script.err) == (125, True, True), script


QUIET_RANKS = """
    import sys, time, torch
    from torch import distributed
    rank, size = map(int, sys.argv[1:])
    distributed.init_process_group("gloo", f"tcp://localhost:2951{size}", world_size=size, rank=rank)
    step = [distributed.send, distributed.recv][rank] if size > 1 else lambda it, _: distributed.all_reduce(it)
    for _ in range(45):
        step(torch.ones(1), 1 - rank)
        time.sleep(0.5)
"""


@pytest.mark.lab
def test_a_lone_rank_and_a_pipeline_that_only_sends_make_progress():
    write("quiet.py", QUIET_RANKS)
    commands = ("python quiet.py 0 1", "sh -c 'python quiet.py 0 2 & python quiet.py 1 2 && wait $!'")
    for script in [run(f"rayrig run --gpus 0 --stall 18s -- {it}") for it in commands]:
        script.succeeds()


@pytest.mark.lab
def test_a_failed_actor_is_named_with_the_gpu_that_it_was_seen_on():
    script = run("rayrig run --cpus 4 -- python $P/ranks.py actors none")

    def is_seen():
        status = run("rayrig status")
        return status.wait() == 0 and "actor Worker, rank 1" in status.out

    until(is_seen, "rank 1 on its GPU")
    write("raise", "")
    assert script.wait() == 1
    said = r"rank 1 \(GPU \d\) failed first, in load_batch, ranks.py:\d+: ValueError: a bad sample"
    assert re.fullmatch(f"rayrig: error: node1: {said}", script.err.splitlines()[-1]), script


@pytest.mark.lab(2)
def test_nothing_is_compiled_again_on_a_fresh_node():
    job = f"TRITON_CACHE_DIR=mine rayrig run --on slurm {SMALL} --hosts {{}} -- python $P/compiles.py"
    first, second = (run(job.format(host), "login").result() for host in ("node1", "node2"))
    assert (first["compiled"] > 0, second["compiled"], second["own"]) == (True, 0, "mine")
    assert second["cache"].startswith("/tmp/")
    until(lambda: "kernels" not in sh("on node1 ls /tmp; on node2 ls /tmp"), "the nodes' caches to go")


@pytest.mark.lab
def test_a_detached_job_tells_of_its_restart_and_its_failure_and_usage_adds_it_up():
    command = "sh -c '[ $RAYRIG_ATTEMPT = 2 ] || sleep 600; echo No space >&2; env | grep hush; exit 3'"
    flags = f"{SMALL} --gpus 1 --account a --detach --restarts 1 --stall 2s --notify 'cat >>told; : hush; exit 9'"
    follower = run(f"rayrig run --on slurm --name x {flags} -- {command}; rayrig logs -f x", "login")
    assert follower.wait() == 3
    told = [json.loads(line) for line in Path("/home/alice/told").read_text().splitlines()]
    assert [(it["event"], it["reason"]) for it in told] == [("restart", "stalled"), ("end", "failed")]
    assert told[1]["last_lines"] == ["No space"]
    assert follower.err.count("the command of --notify has failed with status 9") == 2
    assert not sh("grep -rl ': hush' /home/alice/.local /run/lab/log || true")
    (group,) = run("rayrig usage --by account --json", "login").json()["groups"]
    assert (
        group["account"] == "a" and min(group["gpu_hours"][it] for it in ("starting", "hung", "between_attempts")) > 0
    )
