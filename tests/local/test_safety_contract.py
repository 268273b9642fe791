"""No work is lost, and status 0 means that it is done. CI runs this on each supported Ray."""

import textwrap
from pathlib import Path

LEAVES_FILES = """
    import pathlib, ray
    from ray import tune
    ray.init(runtime_env={"working_dir": "code"})
    def trial(config):
        pathlib.Path("model.pt").write_text("weights")
    tune.Tuner(trial, run_config=tune.RunConfig(verbose=0)).fit()
    ray.get(ray.remote(lambda: (pathlib.Path("scores").write_text("1"), print("final score"))).remote())
    ray.shutdown()
    raise SystemExit(3)
"""
SUBMIT = "ray job submit --no-wait --submission-id"


def kept(script):
    folder = Path(script.err.splitlines()[-1].partition("the run's files and task output are in ")[2].partition(":")[2])
    assert folder.is_absolute(), script
    return {it.name: it.read_text(errors="replace") for it in folder.rglob("*") if it.is_file()}


def test_a_run_that_writes_nothing_leaves_nothing(run, tmp_path):
    run("rayrig run --nodes 2 -- python $P/everywhere.py").succeeds()
    assert not list(tmp_path.glob(".local/state/rayrig/files/*"))


def test_files_in_rays_temp_folder_and_the_last_lines_of_tasks_outlive_a_failure(run, tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/sent.py").touch()
    (tmp_path / "job.py").write_text(textwrap.dedent(LEAVES_FILES))
    script = run("rayrig run --nodes 2 --cpus 1 -- python job.py")
    assert script.wait() == 3, script
    files = kept(script)
    assert (files["model.pt"], files["scores"], "sent.py" in files) == ("weights", "1", False)
    logs = tmp_path.glob(".local/state/rayrig/files/*/*/tasks.log")
    assert any("final score\n" in it.read_text() for it in logs)


def test_a_driver_that_is_left_in_the_background_is_named_and_one_that_has_ended_is_not(run, tmp_path):
    (tmp_path / "server.py").write_text("import ray, time; ray.init(); open('up', 'w'); time.sleep(600)")
    (tmp_path / "client.py").write_text("import ray; ray.init()")
    script = run("rayrig run -- sh -c 'python server.py & until [ -e up ]; do sleep 0.1; done; python client.py'")
    assert "ending server.py (pid " in script.succeeds().err and "client.py" not in script.err


def test_a_submitted_ray_job_is_waited_for_and_its_failure_counts_unless_the_command_has_seen_it(run, tmp_path):
    handled = "ray job submit -- sh -c 'exit 4' || true"
    (tmp_path / "job.sh").write_text(
        f"{handled}\n{SUBMIT} late -- sh -c 'until [ -e ~/go ]; do sleep 0.1; done; expr 90 + 3; exit 5'"
    )
    script = run("rayrig run -- sh job.sh").says("waiting for the Ray job late")
    (tmp_path / "go").touch()
    assert (script.wait(), script.out.splitlines()[-1], kept(script)["late.log"][-3:]) == (5, "93", "93\n"), script
