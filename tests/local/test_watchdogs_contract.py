"""What the two watchdogs ask of Ray, and what its servers ask of a caller. CI runs this on each supported Ray."""

import urllib.error
import urllib.request

import pytest
from support.running import descendant, until

BLOCKED = [
    "unknown_type",
    "an_actor_through_a_task",
    "a_task_that_needs_it",
    "another_programs_group",
    "an_await",
    "a_trial",
]
NOTEBOOK = """
import time, ray, rayrig

cluster = rayrig.attach()
assert rayrig.attach() is cluster is rayrig.attach("x")
actor = ray.remote(type("Worker", (), {"work": lambda self: time.sleep(16)})).remote()
print(ray.get(actor.work.remote()), flush=True)
try:
    time.sleep(150)  # until the cluster has been idle
except KeyboardInterrupt:
    try:
        ray.get(actor.work.remote())
    except rayrig.RayrigError as error:
        print(error)
"""


def test_an_impossible_request_ends_only_the_programs_that_are_blocked_on_it(run):
    run("rayrig up --name x --cpus 8 --rehearse mi250x:2").succeeds()
    run("rayrig exec -- python $P/impossible.py leave_a_group").succeeds()
    cases = [*BLOCKED, "give_up", "leave_an_actor_unused"]
    scripts = {case: run(f"rayrig exec -- python $P/impossible.py {case}") for case in cases}
    assert {case: script.wait() for case, script in scripts.items()} == {it: 125 * (it in BLOCKED) for it in cases}
    for case in BLOCKED:
        assert scripts[case].err.count("rayrig: error") == 1 and "SIGTERM" not in scripts[case].err, scripts[case]
    assert "the types here are AMD-Instinct-MI250X" in scripts["unknown_type"].err.partition("rayrig: error")[2]
    assert "warning" in scripts["give_up"].err
    run("rayrig down").succeeds()


def test_a_working_actor_is_not_idle_and_after_the_end_ray_raises(run, tmp_path):
    (tmp_path / "notebook.py").write_text(NOTEBOOK)
    script = run("rayrig up --name x --idle 12s >/dev/null && python notebook.py").succeeds()
    assert script.out.startswith("None\n") and script.out.endswith("the cluster has ended\n")
    until(lambda: run("rayrig ls --all --json").json()["clusters"][0]["reason"] == "idle", "the record")
    assert "idle for 12s" in run("rayrig logs").succeeds().err


def test_metrics_need_the_token_and_a_dashboard_that_dies_is_started_again(run):
    script = run("exec rayrig run -- sh -c 'python $0/metrics_port.py; sleep 300' $P")
    metrics = f"http://127.0.0.1:{script.results()[0]}/metrics"
    token, dashboard = (run(f"rayrig dashboard {flag}").succeeds().out.strip() for flag in ("--token", ""))

    def fetch(url, token):
        request = urllib.request.Request(url, headers={"Authorization": f"Bearer {token}"})
        return urllib.request.urlopen(request, timeout=150).read()

    def answers(url):
        try:
            return fetch(url, token)
        except OSError:
            return None

    assert b"python_info" in until(lambda: answers(metrics), "the metrics")
    with pytest.raises(urllib.error.HTTPError, match=r"40[13]"):
        fetch(metrics, "guess")
    for _ in range(2):
        assert b"ray_version" in until(lambda: answers(f"{dashboard}/api/version"), "the dashboard", 100)
        first = descendant("dashboard/dashboard.py", script.process.pid)
        first.kill()
        first.wait(30)
    script.process.terminate()
