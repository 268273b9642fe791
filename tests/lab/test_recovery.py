"""How Slurm really behaves when a head, an answer or the controller is lost. `tests/unit` has the orders of events."""

import os
import signal
from pathlib import Path

import pytest
from support import chaos
from support.lab import KILLS_OVER_MEMORY, Batch, process, run, sh, write
from support.running import until

SUBMIT = "rayrig run --on slurm --name x --cpus 2 --memory 4G"
TWICE = "sh -c 'echo $RAYRIG_ATTEMPT >>/home/alice/ran; [ $RAYRIG_ATTEMPT = 2 ] || exec sleep 600'"
LOST_ANSWER = "sbatch: error: Batch job submission failed: Socket timed out on send/recv operation"


def attempts():
    return Path("/home/alice/ran").read_text().split() if Path("/home/alice/ran").exists() else []


def reasons():
    return [it["reason"] for it in run("rayrig show x --json", "login").json()["attempts"]]


def log():
    return [it["text"] for it in run("rayrig show x --json", "login").json()["events"]]


@pytest.mark.lab(2)
def test_a_job_that_is_followed_from_a_laptop_is_requeued_when_its_head_is_lost():
    laptop = "mkdir /tmp/p; cd /tmp/p; export RAYRIG_HOME=/tmp/state"
    script = run(f"{laptop}; {SUBMIT} --via login --hosts node1 --restarts 1 -- {TWICE}", "node2")
    until(attempts, "the first attempt")
    chaos.kill_at_once("node1")
    until(lambda: chaos.repair() or script.poll() is not None, lambda: f"the end of {script}")
    assert (script.wait(), attempts()) == (0, ["1", "2"]), script
    assert "the job is back in the queue" in run(f"{laptop}; rayrig show", "node2").succeeds().out


@pytest.mark.lab
@pytest.mark.parametrize("is_taken", [True, False])
def test_a_submission_that_gets_no_answer_leaves_just_one_job(is_taken):
    real, silent = f'{sh("command -v sbatch")} "$@"', f"touch ~/tried; echo {LOST_ANSWER} >&2; exit 1"
    write("sbatch", f"#!/bin/sh\n[ -e ~/tried ] && exec {real}\n{f'{real} >/dev/null' * is_taken}\n{silent}\n")
    sh("chmod +x /home/alice/sbatch")
    run(f"PATH=~:$PATH {SUBMIT} --detach --sbatch=--hold -- true", "login").succeeds()
    assert [it["job_id"] for it in run("rayrig ls --json", "login").json()["clusters"]] == sh("squeue -h -o %A").split()
    run("rayrig down x", "login").succeeds()


@pytest.mark.lab
def test_a_requeue_outlasts_the_controller():
    noting = f'#!/bin/sh\n{sh("command -v scontrol")} "$@" || {{ touch /home/alice/unanswered; exit 1; }}\n'
    write("scontrol", noting)
    sh("chmod +x /home/alice/scontrol")
    run(f"PATH=~:$PATH {SUBMIT} --detach --restarts 1 -- {TWICE}", "login").succeeds()
    until(attempts, "the first attempt")
    controller = int(Path("/run/lab/state/slurmctld.pid").read_text())
    os.kill(controller, signal.SIGTERM)
    until(lambda: not sh(f"ps -o stat= -p {controller} || true").strip("Zs"), "the controller to go")
    process("-m rayrig._launchers", nth=1).kill()  # the first is its supervisor
    until(
        lambda: "asking the scheduler" in sh("cat /home/alice/.local/state/rayrig/clusters/x/events.jsonl"), "the call"
    )
    Path("/home/alice/unanswered").unlink(missing_ok=True)
    until(Path("/home/alice/unanswered").exists, "a call that fails")
    sh("setsid slurmctld -R >/dev/null 2>&1")
    until(lambda: chaos.repair() or attempts() == ["1", "2"], "the second attempt")
    until(lambda: not sh("squeue -h"), "the job to leave the queue")
    assert "asking the scheduler: requeue node1" in log()


@pytest.mark.lab
def test_down_of_a_followed_job_is_a_cancellation():
    script = run(f"{SUBMIT} --restarts 1 -- {TWICE}", "login")
    until(attempts, "the first attempt")
    run("rayrig down x", "login").succeeds()
    assert (script.wait(), script.err.splitlines()[-1], attempts()) == (143, "rayrig: error: x was cancelled", ["1"])


@pytest.mark.lab(2)
def test_a_run_over_ssh_goes_again_when_the_link_to_its_head_drops():
    script = run(f"rayrig run --hosts node1,node2 --nodes 1 --gpus 0 --restarts 1 -- {TWICE}", "login")
    until(attempts, "the first attempt")
    process("^ssh .*node1", None).kill()
    assert (script.wait(), attempts()) == (0, ["1", "2"]), script


@pytest.mark.lab(LAB_SLURM_CONF=KILLS_OVER_MEMORY)
def test_a_job_that_slurm_kills_for_its_memory_says_so_and_does_not_run_again():
    script = run(
        f"{SUBMIT} --memory 1G --restarts 1 -- python -c 'a = bytearray(2 << 30); __import__(\"time\").sleep(600)'",
        "login",
    )
    assert (script.wait(), reasons()) == (137, ["out-of-memory"]), script


@pytest.mark.lab
def test_a_requeue_of_a_script_that_passes_no_signal_on_is_a_preemption():
    job = Batch(f"rayrig run --name x --restarts 1 -- {TWICE}; echo RESULT $?", "-c2")
    until(attempts, "the first attempt")
    sh(f"scontrol requeue {job.job}")
    until(lambda: chaos.repair() or ("RESULT" in job.out and not sh("squeue -h")), lambda: f"the end of {job}")
    assert (job.results(), reasons()) == ([0], ["preempted", "finished"])
