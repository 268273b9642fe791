"""A run's life on one machine, when things go wrong around it."""

import os
import shutil
import signal
from pathlib import Path

import psutil
import pytest
from support.running import has_ended, until
from support.terminal import use_a_terminal

WAITS = "sh -c 'echo running; until [ -e go ]; do sleep 0.1; done'"


def history(run):
    return run("rayrig ls --all --json").json()["clusters"]


def test_a_state_folder_that_vanishes_strands_nothing_and_one_that_breaks_changes_no_result(run, tmp_path):
    script = run(f"RAYRIG_HOME=state rayrig run --name x -- {WAITS}").says("running")
    (tmp_path / "state").rename("gone")
    until((tmp_path / "state/clusters/x/record.json").exists, "the record to be written again")
    assert run("RAYRIG_HOME=state rayrig ls --json").json()["clusters"][0]["state"] == "running"
    (tmp_path / "state").rename("gone again")
    (tmp_path / "state").touch()
    (tmp_path / "go").touch()
    assert script.succeeds().err.count("`rayrig ls` may not know of this run") == 1
    assert "Traceback" not in script.err


def test_a_temp_folder_that_is_emptied_is_named(run):
    script = run(f"rayrig run -- {WAITS}").says("running")
    (scratch,) = Path(os.environ["TMPDIR"]).glob("rig*")
    shutil.rmtree(scratch, ignore_errors=True)
    assert script.wait() == 125
    assert f"something has emptied the temp folder {scratch}" in script.err


def test_a_kill_of_the_whole_group_leaves_no_daemon_and_a_record_that_has_ended(run):
    script = run("exec rayrig run -- sh -c 'setsid sleep 300 & echo $!; wait'").says("is up")
    daemon = int(until(lambda: script.out, "the daemon"))
    os.killpg(script.process.pid, signal.SIGKILL)
    until(lambda: has_ended(daemon), "the daemon's end", 30)
    assert [(it["state"], it["reason"], it["exit_status"]) for it in history(run)] == [("ended", "unknown", None)]


def test_signals_arrive_once_whoever_gets_them_and_a_cancelled_run_is_no_success(run):
    script = run("exec rayrig run -- python $P/count_signals.py").says("ready")
    supervisor = psutil.Process(script.process.pid)
    (agent,) = supervisor.children()
    supervisor.suspend()
    os.killpg(supervisor.pid, signal.SIGINT)
    script.says("SIGINT")
    until(lambda: pending_signals(supervisor) >> (signal.SIGIO - 1) & 1, "the agent to ask its supervisor")
    supervisor.resume()
    agent.send_signal(signal.SIGUSR1)
    script.says("SIGUSR1").process.terminate()
    assert (script.wait(), script.out.split()) == (143, ["ready", "SIGINT", "SIGUSR1"])
    assert history(run)[0]["reason"] == "cancelled"


def pending_signals(process):
    return int(Path(f"/proc/{process.pid}/status").read_text().split("ShdPnd:")[1].split()[0], 16)


def test_signals_overtake_endless_unread_input_on_a_link(run):
    script = run("exec rayrig run --wrap env -- python $P/count_signals.py </dev/zero").says("ready")
    script.process.send_signal(signal.SIGUSR1)
    script.says("SIGUSR1")
    assert max(it.memory_info().rss for it in psutil.Process(script.process.pid).children()[0].children()) < 200e6
    script.process.terminate()
    assert (script.wait(), script.out.split()) == (143, ["ready", "SIGUSR1"])


@pytest.mark.parametrize("wrap", ["", "--wrap env"], ids=["in its own process", "over a link"])
def test_commands_on_a_cluster_have_their_own_streams_records_and_ends(run, tmp_path, wrap):
    run(f"rayrig up --name x {wrap}").succeeds()
    (tmp_path / "data").write_bytes(os.urandom(5_000_000))
    run("rayrig exec -- cat <data | cmp - data").succeeds()
    assert run("rayrig exec -- yes | head -1; exit ${PIPESTATUS[0]}").wait() == 141
    full = run("rayrig exec -- echo lost >/dev/full")
    assert (full.wait(), "cannot write the command's output: No space left" in full.err) == (125, True)

    assert run("rayrig exec -- sh -c 'echo out; echo err >&2; exit 3'").wait() == 3
    failed = history(run)[-1]
    assert (failed["cluster"], failed["exit_status"], failed["reason"]) == ("x", 3, "failed")
    kept = run(f"rayrig logs {failed['name']}").succeeds()
    assert (kept.out, kept.err) == ("out\n", "err\n")

    first, second = (run(f"rayrig exec --detach -- {WAITS}").succeeds().out.strip() for _ in range(2))
    followed = run(f"rayrig logs -f {first}").says("running")
    run(f"rayrig down {second}").succeeds()
    (tmp_path / "go").touch()
    assert followed.succeeds().out == "running\n"
    assert [it["reason"] for it in history(run) if it["name"] in ("x", first, second)] == [
        None,
        "finished",
        "cancelled",
    ]

    use_a_terminal()
    assert "typed" in run(f"rayrig logs {history(run)[-1]['name']}").succeeds().out
    run("rayrig down").succeeds()


def test_a_cluster_ends_with_its_owner_whatever_that_has_forked(run):
    program = "import os, time, rayrig; rayrig.init(wrap='env'); os.fork() or print(os.getpid()); time.sleep(300)"
    script = run(f'exec python -uc "{program}"')
    fork = psutil.Process(int(until(lambda: script.out, script.__repr__)))
    script.process.kill()
    until(lambda: history(run)[0]["state"] == "ended", "the cluster's end", 30)
    assert fork.status() == psutil.STATUS_SLEEPING
    fork.kill()
