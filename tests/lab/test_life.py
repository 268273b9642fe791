"""What is said of a job is true, through firewalls, requeues, cancellations, full disks and an upgrade."""

import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest
from support import chaos
from support.lab import Batch, firewall, on_every_slurm, process, processes, run, sh, skip_the_requeue_wait, write
from support.running import REPOSITORY, until
from support.terminal import use_a_terminal

LAST_RELEASE = "b9e50fe"
SMALL = "--cpus 2 --memory 4G"
EXITS_0_AT_SIGTERM = (
    "sh -c 'trap \"exit 0\" TERM; echo attempt $SLURM_RESTART_COUNT.; until [ -e go ]; do sleep 0.1; done'"
)


def history(first=""):
    return {it["name"]: it for it in run(f"{first} rayrig ls --all --json", "login").json()["clusters"]}


def jobs():
    return sh("squeue -h -o %A").split()


@on_every_slurm(2)
def test_a_followed_job_that_is_requeued_and_then_cancelled(slurm):
    assert slurm in sh("sbatch --version")
    flags = f"--name x --nodes 2 --gpus 1 {SMALL} --sbatch=--requeue"
    script = run(f"rayrig run --on slurm {flags} -- {EXITS_0_AT_SIGTERM}", "login").says("attempt .")
    (job,) = jobs()
    sh(f"scontrol requeue {job}")
    until(lambda: sh("squeue -h -t PD"), "the job to be queued again")
    assert history()["x"]["state"] == "queued"
    until(skip_the_requeue_wait, "the job to wait for its time")
    script.says("attempt 1.")
    sh(f"scancel {job}")
    assert script.wait() == 143 and "has been requeued" in script.err and "CANCELLED" in script.err, script
    listed = history()["x"]
    assert [(it["reason"], it["hosts"], it["gpu_hours"] > 0) for it in listed["attempts"]] == [
        (reason, ["node1", "node2"], True) for reason in ("preempted", "cancelled")
    ]
    assert run("rayrig logs x", "login").succeeds().out == "attempt .\nattempt 1.\n"


@pytest.mark.lab
def test_behind_a_firewall_jobs_are_listed_entered_and_ended():
    firewall("node1", "input", "iifname eth0 tcp dport != { 22, 6818 } tcp flags syn / syn,ack reject")
    run(f"rayrig up --on slurm --name ours {SMALL}", "login").succeeds()
    own = Batch("rayrig up --block --name own; until [ -e go ]; do sleep 0.1; done", "-c2").says("is up")
    until(lambda: [it["state"] for it in history().values()] == ["running"] * 2, history)
    assert run("rayrig exec ours -- hostname", "login").succeeds().out == "node1\n"
    run("rayrig down $(rayrig exec ours --detach -- sleep 300)", "login").succeeds()
    assert [it["reason"] for it in history().values()] == [None, None, "finished", "cancelled"]
    run("rayrig down --all", "login").succeeds()
    assert (jobs(), [it["state"] for it in history().values()]) == ([own.job], ["ended"] * 4)
    Path("/home/alice/go").touch()
    own.succeeds()


@pytest.mark.lab
def test_a_job_that_dies_without_a_word_gets_slurms():
    failing = run("rayrig run --on slurm --name setup --setup 'exit 9' -- true", "login")
    assert failing.wait() == 9 and "has ended as FAILED" in failing.err
    script = run(f"rayrig run --on slurm --name late --time 10m {SMALL} -- {EXITS_0_AT_SIGTERM}", "login")
    script.says("attempt")
    chaos.kill_at_once("node1")
    assert script.wait() == 137 and "has ended as FAILED" in script.err
    assert [(it["exit_status"], it["reason"]) for it in history().values()] == [(9, "not-started"), (137, "node-lost")]


@pytest.mark.lab
@pytest.mark.parametrize(
    "mishap",
    [
        "rm -r /home/alice/state/*",
        "chmod -R a-w /home/alice/state",
        "mount -o remount,size=9m /home; ! cat /dev/zero >/home/filler",
    ],
    ids=["emptied", "read-only", "full"],
)
def test_a_mishap_to_the_state_folder_does_not_change_a_submitted_jobs_result(mishap):
    home = "RAYRIG_HOME=/home/alice/state"
    command = "sh -ec 'echo running; until [ -e go ]; do sleep 0.1; done; seq 9999'"
    script = run(f"{home} rayrig run --on slurm {SMALL} -- {command} >/tmp/out 2>/tmp/err", "login")
    script.out_path, script.err_path = Path("/tmp/out"), Path("/tmp/err")  # which are not on the disk that fills
    until(script.err_path.exists, "the start")
    script.says("running")
    sh(mishap)
    Path("/home/alice/go").touch()
    assert "Traceback" not in script.succeeds().err
    assert script.out.endswith("\n9999\n") or "output may be missing" in script.err
    assert "warning" in script.err or mishap.startswith("rm")


@pytest.mark.lab
def test_a_followed_job_whose_state_folder_is_emptied_while_it_is_queued_still_runs():
    script = run(f"rayrig run --on slurm --name x --sbatch=--hold {SMALL} -- echo ran", "login").says("is queued")
    sh("mv /home/alice/.local /home/alice/gone")
    until(Path("/home/alice/.local/state/rayrig/clusters/x").exists, "the record to be written again")
    sh(f"scontrol release {jobs()[0]}")
    assert script.succeeds().out == "ran\n"


@pytest.mark.lab(2)
def test_an_unused_actor_that_was_pinned_to_a_lost_node_ends_nothing():
    write(
        "job.py",
        """
        import os, time, ray
        pinned = ray.remote(resources={"node:10.77.0.12": 1}, max_restarts=-1)(type("Pinned", (), {})).remote()
        ray.get(pinned.__ray_ready__.remote())
        print("placed", flush=True)
        while not os.path.exists("go"):
            ray.get(ray.remote(lambda: time.sleep(1)).remote())
        """,
    )
    job = Batch("rayrig run --min-nodes 1 -- python job.py", "-N2").says("placed")
    process("raylet/raylet", "node2").kill()
    job.says("warning: node1: a program asks for").says("no node:10.77.0.12")
    Path("/home/alice/go").touch()
    job.succeeds()


@pytest.mark.lab
@pytest.mark.parametrize("where", [f"--on slurm {SMALL}", "--hosts node1"], ids=["srun", "ssh"])
def test_exec_lends_its_terminal_to_another_host(where):
    run(f"rayrig up {where}", "login").succeeds()
    use_a_terminal(["as", "alice"])
    run("rayrig down", "login").succeeds()


@pytest.mark.lab
def test_a_cluster_that_could_not_be_found_again_is_not_started():
    sh("mkdir /tmp/full; mount -t tmpfs -o size=4k,uid=alice full /tmp/full; head -c 4k /dev/zero >/tmp/full/filler")
    script = run("RAYRIG_HOME=/tmp/full rayrig up --hosts node1", "login")
    assert script.wait() == 1 and "cannot write to /tmp/full: No space left" in script.err


@pytest.mark.lab
def test_over_ssh_secrets_stay_behind_and_a_cluster_ends_with_an_owner_that_has_forked():
    write(
        "owner.py",
        """
        import os, time, ray, rayrig
        rayrig.cluster(hosts="node1", client=True)
        print(ray.get(ray.remote(lambda: os.listdir()).remote()), flush=True)
        os.fork() or print("forked", flush=True)
        time.sleep(300)
        """,
    )
    folder = "mkdir -p /tmp/job/.aws; cd /tmp/job; touch code .env .netrc .aws/credentials"
    script = run(f"{folder}; exec python ~/owner.py", "login").says("forked")
    assert script.out.startswith("['code']") and "secrets: .aws, .env, .netrc" in script.err
    process("python .*owner.py", None).kill()
    until(lambda: not processes("node1"), "the cluster's end", 30)
    process("python .*owner.py", None).kill()


@pytest.mark.lab
def test_the_queued_job_of_a_killed_program_leaves_the_queue():
    blocker = Batch("echo holding; sleep 300", "--exclusive").says("holding")
    run("exec python -c 'import rayrig; rayrig.cluster(on=\"slurm\")' owner", "login").says("is queued")
    process("python -c", None).kill()
    until(lambda: jobs() == [blocker.job], "the job to be cancelled", 30)
    sh(f"scancel {blocker.job}")


@pytest.mark.lab
def test_another_user_reads_nothing_and_starts_nothing():
    write(
        "knock.py",
        """
        import sys, urllib.request
        for url in sys.argv[1:]:
            try:
                print(url, urllib.request.urlopen(url, timeout=3).read(200))
            except Exception:
                pass
        """,
        "bob",
    )
    job = Batch("rayrig run --name x -- python $P/census.py ~/go", "-c2 --gpus=1")
    job.results()
    tunnel = run("exec rayrig dashboard --port 8265", "login").says("until Ctrl-C")

    def read_by_bob():
        listening = sh("on node1 ss -Hltne | grep uid:$(id -u alice) | awk '{print $4}'")
        listening = listening.replace("*", "127.0.0.1").split()
        urls = [
            f"http://{it.replace('0.0.0.0', '127.0.0.1')}/{path}"
            for it in listening
            for path in ("metrics", "api/jobs/")
        ]
        asking = [run(f"python knock.py {' '.join(urls)}", user="bob")]
        asking.append(run("python knock.py http://127.0.0.1:8265/api/jobs/", "login", "bob"))
        return "".join(script.succeeds().out for script in asking)

    def has_dashboard():
        return any("dashboard/dashboard.py" in " ".join(it.info["cmdline"] or []) for it in processes("node1"))

    assert (read_by_bob(), has_dashboard()) == ("", False)
    run("rayrig exec x -- ray list nodes", "login").succeeds()
    assert (read_by_bob(), has_dashboard()) == ("", True)
    Path("/home/alice/go").touch()
    job.succeeds(), tunnel.succeeds()


@pytest.mark.lab(2)
def test_clusters_of_the_last_release_are_listed_and_ended_and_its_queued_jobs_run():
    old = Path("/home/last")
    venv.create(old, symlinks=True)
    archive = subprocess.check_output(["git", "-C", REPOSITORY, "archive", LAST_RELEASE, "src"])
    subprocess.run(["tar", "-xC", old], input=archive, check=True)
    paths = next(old.glob("lib/*/site-packages")) / "last.pth"
    paths.write_text(f"{old}/src\n{sysconfig.get_path('purelib')}\n")
    last = f"{old}/bin/python -m rayrig"
    places = {"slurm": f"--on slurm --hosts node1 {SMALL}", "ssh": "--hosts node2", "here": "--gpus 0"}
    for name, where in places.items():
        run(f"{last} up --name {name} {where}", "login").succeeds()
    run(f"{last} run --on slurm --name queued --detach --sbatch=--hold {SMALL} -- echo upgraded", "login").succeeds()

    paths.write_text(f"{REPOSITORY}/src\n{sysconfig.get_path('purelib')}\n")  # upgraded in place
    assert [it["state"] for it in history().values()] == ["running"] * 3 + ["queued"]
    for name in places:
        refused = run(f"rayrig exec {name} -- true", "login")
        assert (refused.wait(), "another release of rayrig" in refused.err) == (1, True), refused
        run(f"rayrig down {name}", "login").succeeds()
    sh(f"scontrol release {history()['queued']['job_id']}")
    assert run("rayrig logs -f queued", "login").succeeds().out == "upgraded\n"
    assert ({it["state"] for it in history().values()}, jobs()) == ({"ended"}, [])
