"""`rayrig run` on one machine: the user's script as it is, and nothing left behind."""

import os
import signal
import socket
import stat
from pathlib import Path

import psutil
import pytest
from support.running import until


def test_a_task_runs_on_each_of_three_nodes(run, tmp_path):
    script = run("rayrig run --nodes 3 -- python $P/everywhere.py")
    assert script.result() == [socket.gethostname()] * 3
    assert len([line for line in script.err.splitlines() if line.startswith("rayrig: ") and "warning" not in line]) == 1
    (listed,) = run("rayrig ls --all --json").json()["clusters"]
    assert (listed["reason"], listed["exit_status"], listed["folder"]) == ("finished", 0, str(tmp_path))


def test_arguments_streams_and_status_pass_through_and_logs_are_kept(run):
    command = """sh -c 'cat - "$1"; printf "[%s]" "$2" "$3"; setsid sleep 300 & exit 3' - <(echo fd) 'a b' --help"""
    script = run(f"echo typed | rayrig run -- {command}")
    assert (script.wait(), script.out) == (3, "typed\nfd\n[a b][--help]")
    logs = Path(script.err.split("logs are in ")[1].split()[0])
    assert list(logs.glob("*/raylet.out"))


def test_each_signal_arrives_once(run):
    script = run("exec rayrig run -- python $P/count_signals.py 9").says("ready")
    os.killpg(script.process.pid, signal.SIGINT)  # as Ctrl-C does
    script.says("SIGINT")
    script.process.send_signal(signal.SIGUSR1)
    script.says("SIGUSR1").process.terminate()
    assert (script.wait(), script.out.split()) == (9, ["ready", "SIGINT", "SIGUSR1"])


@pytest.mark.parametrize("victims", [[0], [0, 1]], ids=["supervisor", "supervisor and agent"])
def test_nothing_outlives_a_kill(run, victims):
    script = run("exec rayrig run -- python $P/keep_working.py never")
    script.results()
    supervisor = psutil.Process(script.process.pid)
    family = [supervisor, *supervisor.children()]
    scratch = Path(os.environ["TMPDIR"]).glob("rig*")
    assert [stat.S_IMODE(path.stat().st_mode) for it in scratch for path in (it, it / "token")] == [0o700, 0o600]
    for victim in victims:
        family[victim].suspend()
    for victim in victims:
        family[victim].kill()
    assert script.wait() == -signal.SIGKILL


def test_ctrl_c_while_starting_runs_nothing(run):
    script = run("exec rayrig run --nodes 2 -- echo ran")
    until(lambda: len(psutil.Process(script.process.pid).children(recursive=True)) > 2, "Ray to be starting")
    os.killpg(script.process.pid, signal.SIGINT)
    assert (script.wait(), script.out, script.err.count("Traceback")) == (130, "", 0)


def test_a_command_that_does_not_exist(run):
    script = run("rayrig run -- job.py")
    assert script.wait() == 127
    assert "Did you mean `python job.py`?" in script.err


def test_the_time_limit_warns_and_then_ends(run):
    command = "sh -c 'trap \"echo warned\" USR1; while :; do sleep 0.1; done'"
    script = run(f"rayrig run --time 15s --warn-signal USR1 --warn-before 5 -- {command}")
    assert (script.wait(), script.out) == (124, "warned\n")


def test_a_rehearsal_is_labelled_and_an_impossible_request_fails(run):
    program = "import ray\nfor n in 8, 9: print(ray.get(ray.remote(num_gpus=n)(lambda: ray.get_gpu_ids()).remote()))"
    script = run(f"rayrig run --rehearse mi250x:8 -- python -uc '{program}'")
    assert script.wait() == 125
    assert script.out.startswith(f"{[str(id) for id in range(8)]}\n")
    assert "8 x pretend AMD Instinct MI250X" in script.err
    assert "9 GPUs, which can never run" in script.err
    assert "8 GPUs" in script.err.split("the largest node has")[1]
    assert "RayrigError: a program asks for 1 CPU, 9 GPUs" in script.err and "SIGTERM" not in script.err


def test_a_raylet_that_cannot_start_is_retried_and_then_quoted(run):
    script = run("RAY_memory_usage_threshold=7 rayrig run -- echo ran")
    assert (script.wait(), script.out) == (125, "")
    assert "Ray's raylet" in script.err
    assert "threshold" in script.err
