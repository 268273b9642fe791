"""Batch jobs whose ranks really run, with real Ray."""

import json
import re
from pathlib import Path

import pytest
from azureml.standin.jobs import HARSH, OVER, Nodes
from support.running import until

from rayrig._run import records

RUN = "rayrig run --on azureml --compute cpu --name batch --nodes 2"
PROGRAM = """
import importlib.util, json, os, sys, ray
ray.init()
data, table, out = sys.argv[1], os.environ["AZURE_ML_INPUT_table"], os.environ["AZURE_ML_OUTPUT_out"]
look = ray.remote(lambda: [open(f"{data}/a.txt").read(), open(table).read(), os.environ["API_KEY"][::-1]])
seen = ray.get(look.remote())
open(f"{out}/token", "w").write(open(os.environ["RAY_AUTH_TOKEN_PATH"]).read())
has = [name for name in ("deltalake", "pandas", "azure", "torch", "pytest") if importlib.util.find_spec(name)]
os.mkdir("results")
open("results/model", "w").write("weights")
ray.get(ray.remote(lambda: print("last line")).remote())
print("RESULT", json.dumps([seen, os.path.basename(table), sys.argv[2:], has]))
sys.exit(7)
"""


@pytest.fixture
def nodes(azure):
    return azure.run_jobs_on(Nodes(azure))


@pytest.mark.parametrize("switches", [HARSH], ids=["harsh"])
def test_code_data_words_and_status_all_travel_and_no_secret_shows(azure, nodes, shell):
    Path("job.py").write_text(PROGRAM)
    Path("../data").mkdir()
    Path("../data/a.txt").write_text("folder")
    Path("../table.csv").write_text("file")
    mounts = "--inputs data=../data --inputs table=../table.csv --outputs out"
    packages = "--base-pip '' --pip 'rayrig[data]'"
    words = """'${{inputs.data}}' 'a "b" $(touch x); é' '${{name}}'"""
    ran = shell(f"API_KEY=not-for-colleagues {RUN} {mounts} {packages} --env API_KEY -- python job.py {words}")
    assert ran.wait() == 7, ran
    seen = ["folder", "file", "not-for-colleagues"[::-1]]
    assert ran.results() == [[seen, "table.csv", ['a "b" $(touch x); é', "${{name}}"], ["deltalake", "pandas"]]]
    assert "batch is up" in ran.err and "rayrig:" not in ran.out
    assert "no secret" not in ran.err
    token = (azure.job.folder / "outputs/out/token").read_bytes()
    public = azure.all_that_colleagues_can_read()
    assert len(token) == 64 and token not in public and b"not-for-colleagues" not in public
    (stored,) = azure.job.folder.glob("node0-*/wd/outputs")  # the service keeps no other part of the working folder
    assert (stored / "results/model").read_text() == "weights" and "task output are in outputs\n" in ran.err
    assert any("last line" in it.read_text() for it in azure.job.folder.glob("node*/wd/outputs/rayrig/*/tasks.log"))
    assert not azure.job.was_cancelled
    (listed,) = shell("rayrig ls --all --json").json()["clusters"]
    assert (listed["reason"], listed["exit_status"], listed["gpu_hours"]) == ("failed", 7, 0)
    assert listed["created_at"] < listed["started_at"] < listed["ended_at"]
    assert shell("rayrig logs batch").results() == ran.results()


def test_a_job_that_is_restarted_after_preemption_runs_again(azure, nodes, shell):
    script = "cd $AZURE_ML_OUTPUT_out; if [ -e first ]; then echo again $GREETING; else touch first; sleep 300; fi"
    ran = shell(f"{RUN} --env GREETING=hello --outputs out -- sh -c '{script}'")
    until(lambda: azure.jobs and (azure.job.folder / "outputs/out/first").exists(), ran.__repr__)
    azure.job.preempt()
    assert ran.succeeds().out == "again hello\n"


def test_a_command_that_stalls_runs_again_and_the_history_has_both_attempts(azure, nodes, shell):
    script = "echo RESULT $RAYRIG_ATTEMPT; [ $RAYRIG_ATTEMPT = 2 ] || sleep 600"
    assert shell(f"{RUN} --restarts 1 --stall 3s -- sh -c '{script}'").succeeds().results() == [1, 2]
    (listed,) = shell("rayrig ls --all --json").json()["clusters"]
    assert [(it["reason"], it["gpu_hours"]) for it in listed["attempts"]] == [("stalled", 0), ("finished", 0)]


def test_a_detached_job_has_its_output_and_status_later(azure, nodes, shell):
    script = "rayrig --version && python -c 'import deltalake' && exit 3"  # which the extras here bring by default
    shell(f'{RUN} --nodes 1 --detach -- sh -c "{script}"').succeeds()
    followed = shell("rayrig logs -f batch")
    assert followed.wait() == 3, followed
    assert re.fullmatch(r"rayrig [0-9.]+\n", followed.out)
    assert "distribution" not in followed.err


def test_a_node_that_never_comes_is_named_and_the_job_does_not_linger(azure, nodes, shell):
    nodes.absent = {1}
    ran = shell(f"{RUN} --start-timeout 2 -- true")
    assert ran.wait() == 125, ran
    assert "rank 1: did not join within 2 s" in ran.err
    assert not azure.active


def test_a_cluster_that_stays_is_found_used_and_ended_by_later_commands(azure, nodes, shell):
    shell("rayrig up --on azureml --compute cpu --nodes 1 --name lab --detach").succeeds()
    until(lambda: shell("rayrig ls --json").json()["clusters"][0]["state"] == "running", "the cluster")
    assert "private_key" not in (records.folder_of("lab") / "record.json").read_text()
    use = "import ray, rayrig; rayrig.attach(); print('RESULT', ray.get(ray.remote(lambda: 5).remote()))"
    assert shell(f"python -c {json.dumps(use)}").result() == 5
    assert azure.active
    shell("rayrig down lab").succeeds()
    until(lambda: not azure.active, "the end of the job", 20)


def test_ranks_of_a_job_of_the_users_own_get_their_token_through_the_service(azure, nodes, shell):
    nodes.command = "sh -c 'python -m zipfile -e _rayrig/rayrig.zip r; PYTHONPATH=$PWD/r python -m rayrig run echo ran'"
    shell(f"{RUN} --detach -- true").succeeds()
    until(lambda: azure.job.status in OVER, "the end")
    log = azure.job.log(0).read_text()
    assert (azure.job.status, "ran\n" in log, "no secret" in log) == ("Completed", True, False), log
    assert azure.job.tags["rayrig.admitted"] == "yes"
