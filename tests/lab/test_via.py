"""`--via`, over the lab's real sshd. node2 plays the laptop: it has no Slurm, and files of its own."""

import os
import signal
from pathlib import Path

import pytest
from support.lab import process, processes, sh, write
from support.laptop import HOME, TARGET, laptop, set_up_a_laptop
from support.running import until
from support.terminal import use_a_terminal

JOB = """
    trap 'echo saved >out; exit 1' TERM
    echo "$1 $KEY" >out; echo waiting
    until [ -e ~/go ]; do sleep 0.1; done
    exit 255
"""


def make_laptop(ssh_config=""):
    set_up_a_laptop({"rayrig.toml": TARGET, "job.sh": JOB}, ssh_config)


def logins():
    return Path("/run/lab/log/sshd.login").read_text().count("Accepted publickey")


@pytest.mark.lab(2)
def test_a_job_outlives_its_connection_and_its_results_come_home_after_a_failure():
    make_laptop()
    first = laptop("KEY=hush exec rayrig run --on site --name x --env KEY -- sh job.sh '$(a b)!'").says("waiting")
    assert "hush" not in sh("ps -e -o args=")
    process("^ssh -f -N", "node2").kill()
    assert first.wait() == 125
    assert "`rayrig logs -f x` follows it and fetches" in first.err
    assert laptop("rayrig ls --json").json()["clusters"][0]["state"] == "running"

    write("go", "")
    later = laptop("rayrig logs -f; echo $?; cat out").succeeds()
    assert later.out == "waiting\n255\n$(a b)! hush\n"
    assert logins() == 3


@pytest.mark.lab(2)
def test_ctrl_c_cancels_through_a_jump_host_with_one_login_and_one_session_at_a_time():
    sh("echo MaxSessions 1 >>/run/lab/sshd_config")
    next(it for it in processes(users=["root"]) if "sshd.login" in str(it.info["cmdline"])).send_signal(signal.SIGHUP)
    make_laptop("  ProxyJump node1")
    script = laptop("exec setsid rayrig run --on site -- sh job.sh").says("waiting")
    os.killpg(os.getpgid(process("run --on site", "node2").pid), signal.SIGINT)
    assert script.wait() == 130, script
    assert (laptop("cat out").succeeds().out, logins()) == ("saved\n", 1)
    until(lambda: not sh("squeue -h"), "the job to end")


@pytest.mark.lab(2)
def test_a_cluster_that_stays_is_used_from_the_laptop_over_the_users_own_master():
    make_laptop("  ControlMaster auto\n  ControlPath /tmp/%C\n  ControlPersist 10m")
    assert laptop("rayrig up --on site --name lab --gpus 1").succeeds().out == "lab\n"
    edited = laptop("echo new >note; echo typed | rayrig exec --fetch got -- sh -c 'cat note - >got'; cat got")
    assert edited.succeeds().out == "new\ntyped\n"
    use_a_terminal(["on", "node2", "as", "alice", "env", "-C", "/tmp/p", HOME])
    assert laptop("rayrig status --json").json()["name"] == "lab"
    assert laptop("rayrig top --json | head -n 1").json()["name"] == "lab"

    tunnel = laptop("exec rayrig dashboard --port 8265").says("until Ctrl-C")
    get = "import urllib.request as u; print(u.urlopen('http://127.0.0.1:8265').status)"
    assert laptop(f'python -c "{get}"').json() == 200
    laptop("rayrig down").succeeds()
    tunnel.succeeds()
    assert "<html" in laptop('cat "$(rayrig report)"').succeeds().out
    assert (laptop("rayrig ls --json").json(), logins()) == ({"clusters": []}, 1)
    laptop("ssh -O exit site").succeeds()


@pytest.mark.lab(2)
def test_a_train_job_brings_a_large_checkpoint_home():
    make_laptop()
    job = laptop("cp $P/large_checkpoint.py .; rayrig run --on site --memory 8G -- python large_checkpoint.py")
    digest = job.result()
    size, fetched, _ = laptop("find out -name model.pt -printf '%s ' -exec md5sum {} +").succeeds().out.split()
    assert (int(size) > 300e6, fetched) == (True, digest)
    assert job.err.splitlines()[-1].startswith("rayrig: fetched ")
