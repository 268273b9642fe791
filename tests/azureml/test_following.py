"""What becomes of a job once it is sent: its output and status, outages, and who cancels it."""

import json
import signal
import socket
from types import SimpleNamespace

import pytest
from azure.ai.ml import MLClient
from azure.core.credentials import AccessToken
from azureml.sending import credential, ending, planned, sent
from azureml.standin.service import token_of
from support.running import until

import rayrig
from ray_on_aml.core import Ray_On_AML
from rayrig import RayrigError
from rayrig._base.settings import resolve
from rayrig._monitor import find as clusters
from rayrig._providers.azureml import logs, workspace
from rayrig._providers.azureml.keys import KeyPair
from rayrig._run import records


def test_throttling_and_passing_errors_are_outlasted(azure):
    azure.on_submit = ending("Completed")
    azure.faults = [("GET", "/computes/", 429)] * 2 + [("PUT", "/jobs/", 502), ("GET", "/details", 503)]
    assert planned().run() == 0
    assert not azure.faults and len(azure.jobs) == 1


def test_an_outage_does_not_cancel_a_healthy_job(azure, monkeypatch, capsys):
    monkeypatch.setattr(workspace, "PATIENCE", 0)
    azure.on_submit = ending("Completed")
    azure.faults = [("GET", "/jobs/", 502)] * 4
    assert planned().run() == 0
    assert "Still trying" in capsys.readouterr().err


def test_a_missing_role_and_a_missing_sign_in_say_what_to_do(azure):
    azure.faults = [("PUT", "/jobs/", 403)]
    with pytest.raises(RayrigError, match="cannot submit the job: injected\nAsk for a role"):
        planned().run()
    assert not azure.jobs and not records.load_all()[0]
    (azure.folder / "az-of-alice/az").write_text("#!/bin/sh\necho 'ERROR: Please run az login' >&2; exit 1\n")
    with pytest.raises(RayrigError, match="Sign in with `az login`"):
        planned(workspace="second")


def test_output_and_status_are_the_commands(azure, either_way, capfd):
    azure.on_submit = ending("Failed", "rayrig: it is up\n  indented\nno newline", "exited", exit_status=3)
    assert planned().run() == 3
    out, err = capfd.readouterr()
    assert out == "  indented\nno newline" and "rayrig: it is up\n" in err


def test_output_is_shown_while_the_job_runs(azure, shell):
    ran = shell("rayrig run --on azureml --compute cpu -- true").says("the job is Queued")
    assert "https://portal.azure.invalid/runs/" in ran.err
    azure.job.status = "Running"
    azure.job.log().write_bytes("one\n\N{SNOWMAN}".encode()[:-1])
    ran.says("one\n")
    with azure.job.log().open("ab") as log:
        log.write("\N{SNOWMAN}".encode()[-1:] + b" two\n")
    azure.job.end("Completed")
    assert ran.succeeds().out == "one\n\N{SNOWMAN} two\n"


def test_output_goes_on_after_a_restart(azure, either_way):
    job, output = sent(azure), logs.Output()
    name = str(job.log().relative_to(job.folder))
    files = {name: f"{azure.url}/logs/{job.name}/{name}"}
    for line in (b"a long first attempt\n", b"second\n"):
        with job.log().open("ab") as log:
            log.write(line)
        assert list(output.new_lines(files, to_the_end=False)) == [(1, line)]
        job.restart_logs()


def test_azures_own_time_limit_is_status_124(azure, either_way):
    azure.on_submit = lambda job: (job.set_tag("rayrig.exit", "143"), job.time_out())
    with pytest.raises(RayrigError, match="maximum allowed run duration") as raised:
        planned().run()
    assert raised.value.status == 124


@pytest.mark.parametrize("head_here", [False, True])
@pytest.mark.parametrize(("status", "words"), [("Canceled", "was cancelled"), ("Failed", "has failed")])
def test_a_job_that_ends_before_the_cluster_is_up_raises_with_its_log(azure, head_here, status, words):
    azure.on_submit = ending(status, "No module named torch\n", "Execution failed.", exit_status=1)
    with pytest.raises(RayrigError, match=rf"(?s){words}: Execution failed.*No module named torch.*https://portal"):
        rayrig.cluster(on="azureml", compute="cpu", head_here=head_here)
    assert not clusters.known()


def test_a_failed_image_build_shows_that_log(azure):
    def fail(job):
        (job.folder / "azureml-logs").mkdir()
        (job.folder / "azureml-logs/20_image_build_log.txt").write_text("noise\n" * 9000 + "no such package: tocrh\n")
        job.end("Canceled", "Image build failed.")

    azure.on_submit = fail
    with pytest.raises(RayrigError, match=r"(?s)Image build failed.*no such package: tocrh") as raised:
        planned().run()
    assert len(str(raised.value)) < 1000 and "sig=" not in str(raised.value)


@pytest.mark.parametrize("head_here", [False, True])
@pytest.mark.parametrize("status", ["Queued", "NotResponding"])
def test_a_job_that_does_not_start_in_time_is_cancelled(azure, head_here, status):
    azure.on_submit = lambda job: setattr(job, "status", status)
    with pytest.raises(RayrigError, match=f"is {status}: it has not started within 1s"):
        rayrig.cluster(on="azureml", compute="cpu", head_here=head_here, queue_timeout="1s")
    assert azure.job.status == "Canceled" and not clusters.known()


@pytest.mark.parametrize("head_here", [False, True])
def test_a_job_that_runs_and_never_becomes_a_cluster_is_cancelled(azure, head_here):
    azure.on_submit = lambda job: setattr(job, "status", "Running")
    with pytest.raises(RayrigError, match="is Running: it has not started within 2s"):
        rayrig.cluster(on="azureml", compute="cpu", head_here=head_here, queue_timeout="1s", start_timeout=0.5)
    assert azure.job.status == "Canceled"


def test_a_head_that_cannot_be_reached_is_cancelled(azure):
    notice = {"host": "far", "addresses": ["127.0.0.1"], "desk_port": 1, "head_port": 1, "public_key": KeyPair().public}
    azure.on_submit = lambda job: job.set_tag("rayrig.head", json.dumps(notice))
    with pytest.raises(RayrigError, match=r"cannot reach the job's head.*\n.*one virtual network"):
        rayrig.cluster(on="azureml", compute="cpu", start_timeout=0.5)
    assert azure.job.status == "Canceled"


@pytest.mark.parametrize(
    ("name", "image", "warning"),
    [("mine", "registered:1", "pip_packages, base_image: no effect"), ("new", "base:1", "there is no environment new")],
)
def test_the_drop_in_prefers_an_environment_that_exists_to_packages(azure, capsys, name, image, warning):
    azure.environments["mine", "1"] = {"image": "registered:1"}
    azure.on_submit = ending("Canceled")
    client = MLClient(credential("alice"), *azure.config.values(), enable_telemetry=False)
    with pytest.raises(RayrigError, match="was cancelled"):
        Ray_On_AML("cpu", ml_client=client).getRay(environment=name, pip_packages=["xarray"], base_image="base:1")
    assert azure.environment_of(azure.job)["image"] == image and warning in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command", "number"),
    [("run -- true", signal.SIGINT), ("up", signal.SIGTERM), ("up --head-here", signal.SIGHUP)],
)
def test_an_interrupted_start_cancels_its_job(azure, shell, command, number):
    ran = shell(f"RAYRIG_ON=azureml RAYRIG_COMPUTE=cpu exec rayrig {command}").says("the job is Queued")
    ran.process.send_signal(number)
    assert ran.wait() == 128 + number, ran
    assert azure.job.status == "Canceled" and not clusters.known()


def test_a_job_that_cannot_be_cancelled_is_reported_and_stays_listed(azure, capsys):
    azure.faults = [("POST", "/cancel", 403)]
    with pytest.raises(RayrigError, match="not started"):
        planned(name="stuck", queue_timeout="1s").run()
    assert "rayrig down stuck" in capsys.readouterr().err
    assert [seen.record.name for seen in clusters.known()] == ["stuck"]


def sent_by(azure, monkeypatch, user, name, **settings):
    """From another machine, so that we have no record of it."""
    with monkeypatch.context() as patch:
        patch.setenv("RAYRIG_HOME", str(azure.folder / f"home-{name}"))
        client = MLClient(credential(user), *azure.config.values(), enable_telemetry=False)
        return sent(azure, workspace=client, name=name, **settings)


def test_ls_and_down_find_our_strays_and_leave_a_colleagues_job(azure, shell, monkeypatch, either_way):
    ours, done = (sent_by(azure, monkeypatch, "alice", name) for name in ("lost", "done"))
    theirs = sent_by(azure, monkeypatch, "bob", "bobs")
    done.end("Completed")
    listed = shell("rayrig ls --on azureml --json").json()["clusters"]
    assert [(entry["name"], entry["job_id"], entry["state"]) for entry in listed] == [("lost", ours.name, "queued")]
    shell("rayrig down --on azureml --all").succeeds()
    assert azure.active == [theirs]


def test_colleagues_who_share_a_service_identity_are_told_apart(azure, monkeypatch):
    token = AccessToken(token_of("robot", upn=None, idtyp="app"), 4102444800)
    client = MLClient(SimpleNamespace(get_token=lambda *_, **__: token), *azure.config.values(), enable_telemetry=False)
    tags = set()
    for user in ("alice", "bob", "alice"):
        monkeypatch.setenv("LOGNAME", user)
        tags.add(workspace.from_settings(resolve({"workspace": client})).owner_tag)
    assert len(tags) == 2


def test_the_queued_job_of_a_notebook_that_is_killed_is_cancelled(azure, shell):
    start = "import rayrig; rayrig.cluster(on='azureml', compute='cpu')"
    shell(f"exec python -c {json.dumps(start)}").says("the job is Queued").process.kill()
    until(lambda: azure.job.status == "Canceled", "the cancellation")
    assert azure.job.tags["rayrig.kind"] == "interactive"


def test_a_sign_in_that_fails_for_a_while_does_not_cancel_a_healthy_job(azure, capsys):
    azure.on_submit = ending("Completed")
    azure.faults = [("GET", "/jobs/", 401)] * 2
    assert planned().run() == 0
    assert "Still trying" in capsys.readouterr().err and not azure.job.was_cancelled


def test_a_sign_in_that_fails_as_the_values_of_env_are_sent_does_not_cancel_the_job(azure):
    def play(job):
        azure.faults, ports = (
            [("PATCH", "/runs/", 401)],
            dict.fromkeys(("desk_port", "head_port"), head.getsockname()[1]),
        )
        notice = {"host": "far", "addresses": ["127.0.0.1"], "public_key": KeyPair().public, **ports}
        job.set_tag("rayrig.head", json.dumps(notice))

    azure.on_submit = play
    with socket.socket() as head:
        head.bind(("127.0.0.1", 0))
        job = sent(azure, env={"WORD": "hush"})
    assert not azure.faults and "rayrig.env" in job.tags and not job.was_cancelled


def test_one_failed_call_of_az_as_the_token_is_renewed_does_not_cancel_the_job(azure, capsys):
    az, broken = azure.folder / "az-of-alice/az", azure.folder / "broken"
    fails_once = f"if rm {broken} 2>/dev/null; then echo 'ERROR: connection reset' >&2; exit 1; fi\n"
    az.write_text(az.read_text().replace("\n", f"\n{fails_once}", 1).replace("4102444800", "1"))  # always expired
    azure.on_submit, plan = ending("Completed"), planned()
    with plan.sent():
        broken.touch()
        assert plan.follow() == 0
    assert not broken.exists() and not azure.job.was_cancelled
    assert "Still trying" in capsys.readouterr().err


def test_a_bare_shutdown_ends_our_own_notebooks_clusters_and_nothing_else(azure, monkeypatch):
    lost = sent_by(azure, monkeypatch, "alice", "lost", experiment="ray_on_aml")
    lost.definition["tags"]["rayrig.kind"] = "interactive"
    batch = sent_by(azure, monkeypatch, "alice", "batch", experiment="ray_on_aml")
    theirs = sent_by(azure, monkeypatch, "bob", "bobs", experiment="ray_on_aml")
    theirs.definition["tags"]["rayrig.kind"] = "interactive"
    client = MLClient(credential("alice"), *azure.config.values(), enable_telemetry=False)
    Ray_On_AML("cpu", ml_client=client).shutdown()
    assert lost in azure.active
    Ray_On_AML("cpu", ws=client).shutdown()
    until(lambda: azure.active == [batch, theirs], "one cancellation", 5)
