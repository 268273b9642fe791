"""What a run leaves for afterwards: its log, and nothing in the temp folder."""

import contextlib
import json
import subprocess

import msgspec
import psutil
from support.replay import replayed
from support.running import until

from rayrig._run.run_log import Entry

TWICE = "sh -c 'echo RESULT $RAYRIG_ATTEMPT; [ $RAYRIG_ATTEMPT = 2 ] || exec sleep 600'"


def test_show_tells_why_a_run_went_again_and_its_log_replays(run, tmp_path):
    git = ["git", "-C", tmp_path, "-c", "user.name=a", "-c", "user.email=a@example.org"]
    for words in (["init", "-q"], ["commit", "-q", "--allow-empty", "-m", "first"]):
        subprocess.run([*git, *words], check=True)
    script = run(f"exec rayrig run --name x --nodes 2 --restarts 1 --env TOKEN=hush -- {TWICE}")
    script.results()
    raylets = [it for it in psutil.Process(script.process.pid).children(recursive=True) if it.name() == "raylet"]
    raylets[-1].kill()
    assert script.succeeds().results() == [1, 2]
    shown, as_json = (run(f"rayrig show x {flag}").succeeds().out for flag in ("", "--json"))
    assert "cut short: node-lost" in shown and "raylet" in shown and "--restarts=1" in shown, shown
    assert subprocess.check_output([*git, "rev-parse", "HEAD"], text=True) in shown
    assert "hush" not in shown + as_json
    steps = list(replayed(msgspec.convert(json.loads(as_json)["events"], list[Entry])))
    assert [sorted(then) for _, then, _ in steps] == [sorted(now) for *_, now in steps]
    assert any("RunAgain" in now for *_, now in steps)


def test_the_next_start_sweeps_the_temp_folder_of_a_killed_run_and_spares_a_live_one(run, tmp_path):
    (temp := tmp_path / "temp").mkdir()
    staying = f"exec rayrig run --temp-dir {temp} -- sh -c 'echo RESULT 1; exec sleep 600'"
    (killed := run(staying)).results()
    (folder,) = temp.iterdir()
    (folder / "ray/result").write_text("mine")
    (alive := run(staying)).results()
    everyone = [supervisor := psutil.Process(killed.process.pid), *supervisor.children(recursive=True)]
    for signal in ("suspend", "kill"):
        for process in everyone:
            with contextlib.suppress(psutil.NoSuchProcess):
                getattr(process, signal)()
    until(lambda: killed.poll() is not None, "its end")
    assert "of an earlier run that was killed" in run(f"rayrig run --temp-dir {temp} -- true").succeeds().err
    assert [it.read_text() for it in tmp_path.glob(".local/state/rayrig/files/*/*/result")] == ["mine"]
    assert len(left := list(temp.iterdir())) == 1 and folder not in left
    alive.process.terminate()
    alive.wait()
