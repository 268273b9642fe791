"""What is said of a run whose head does not answer. Slurm's commands are scripts here; the lab has the real ones."""

import contextlib
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from rayrig import RayrigError
from rayrig._base.host import lineage
from rayrig._base.host.output import GrowingFile
from rayrig._base.model.status import ClusterStatus
from rayrig._base.settings import Settings
from rayrig._cli import cli
from rayrig._launchers import down
from rayrig._monitor import follow
from rayrig._monitor.find import known
from rayrig._providers.slurm.scheduler import parse_states
from rayrig._run import records
from rayrig._run.job import JobState
from rayrig._run.launch import Launch
from rayrig._run.outcome import Outcome
from rayrig._run.record import Contact, Route
from rayrig._run.verdict import settled

OURS = Route(launcher="slurm", scheduler="slurm", job_id="7")
USERS_OWN = replace(OURS, launcher="here")
TERMINATED = Outcome(143, "cancelled")


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    """Set what each command does. Their calls are noted in `calls`."""
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    def answer(**scripts):
        for name, script in ({"squeue": "", "sacct": "exit 1", "scancel": "", "ssh": "exit 255"} | scripts).items():
            (tmp_path / name).write_text(f"#!/bin/sh\necho {name} >> {tmp_path}/calls\n{script}")
            (tmp_path / name).chmod(0o755)

    answer()
    return answer


@pytest.fixture
def refused():
    """A running record whose head's port refuses us, as it does behind a firewall."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        contact = Contact(addresses=("127.0.0.1",), ports=(closed.getsockname()[1],), key="k", secret="s3cret")
        yield replace(running(), contact=contact, host="far")


def running(name="x", **fields):
    launch = Launch.new(Settings(), name, command=("python", "train.py", "--data", "d" * 99, "\x1b[2J"))
    return replace(records.new(launch, "slurm", state="running", started_at=5, **fields), supervisor=None)


def states():
    return [seen.state for seen in known(ended=True)]


@pytest.mark.parametrize(
    ("squeue", "state"),
    [
        ("echo '7|RUNNING|0:0|9|0|None'", "running"),
        ("[ -n \"$SQUEUE_PARTITION\" ] || echo '7|SUSPENDED|0:0|9|0|None'", "running"),
        ("echo '7|PENDING|0:0|NONE|1|BeginTime'", "queued"),
        ("echo '7|COMPLETING|0:0|9|1|None'", "ending"),
        ("echo 'Unable to contact slurm controller' >&2; exit 1", "unreachable"),
        ("echo '7|TIMEOUT|0:0|9|0|TimeLimit'", "ended"),
    ],
)
def test_a_job_is_as_its_scheduler_says(slurm, refused, monkeypatch, squeue, state):
    monkeypatch.setenv("SQUEUE_PARTITION", "other")
    slurm(squeue=squeue)
    records.save(replace(refused, route=OURS, host=socket.gethostname()))
    assert states() == [state]
    assert records.load("x").state == (state if state in ("ended", "queued") else "running")


@pytest.mark.parametrize(
    ("sacct", "reason"), [("echo '7|OUT_OF_MEMORY|0:125|9'", "out-of-memory"), ("exit 1", "unknown")]
)
def test_a_job_that_slurm_has_forgotten_is_looked_up_in_its_accounts(slurm, sacct, reason):
    slurm(sacct=sacct)
    records.save(running(route=OURS))
    assert (states(), records.load("x").reason) == (["ended"], reason)


@pytest.mark.parametrize(("site", "state"), [("here", "ended"), ("other", "unknown")])
def test_the_slurm_of_another_cluster_that_shares_our_home_has_no_say(slurm, site, state):
    slurm(scontrol="echo 'ClusterName    = here'", squeue='case "$*" in *--clusters=*) exit 1; esac')
    records.save(running(route=replace(OURS, site=site)))
    assert states() == [state]


@pytest.mark.parametrize(
    ("is_provisional", "phase", "at_once", "later"),
    [
        (True, "unknown", False, False),
        (True, "running", False, False),
        (True, "ending", False, True),
        (False, "running", False, True),
        (False, "ending", True, True),
    ],
)
def test_a_job_that_may_yet_be_requeued_is_followed_on(monkeypatch, is_provisional, phase, at_once, later):
    monkeypatch.setattr(follow, "_LEAVING_FOR", -1)
    follower = follow.Follower(running(route=OURS).ended(TERMINATED, is_provisional=is_provisional))
    follower.seen = follower.seen._replace(job=JobState(phase))
    assert follower.has_gone_quiet == at_once
    monkeypatch.setattr(follow, "_LINGERING_FOR", -1)
    assert follower.has_gone_quiet == later


def test_a_head_that_answers_as_it_ends_is_followed_until_its_exit_status_is_known():
    follower = follow.Follower(running(route=OURS))
    follower.seen = follower.seen._replace(status=ClusterStatus(name="x", state="ended"))
    assert (follower.seen.state, follower.has_gone_quiet) == ("ending", False)


def test_output_is_followed_through_a_file_that_is_deleted_and_made_again(tmp_path):
    with (path := tmp_path / "out").open("wb", buffering=0) as first, contextlib.closing(GrowingFile(path)) as growing:
        path.unlink()
        first.write(b"one ")
        path.write_bytes(b"two")
        assert (b"".join(growing.new_data()), list(growing.new_data())) == (b"one two", [])


def test_only_its_own_host_can_say_that_a_head_without_a_scheduler_is_gone(refused):
    gone = replace(lineage.ourselves(), started=0)
    here = replace(refused, host=socket.gethostname())
    for name, record in {
        "far": refused,
        "alive": replace(here, supervisor=lineage.ourselves()),
        "killed": replace(here, supervisor=gone),
        "rebooted": replace(here, supervisor=replace(lineage.ourselves(), boot="earlier")),
        "first-release": here,
    }.items():
        records.save(replace(record, name=name))
    assert {seen.record.name for seen in known()} == {"far", "alive"}
    assert "s3cret" not in (records.folder_of("killed") / "record.json").read_text()


@pytest.mark.parametrize(
    ("route", "scripts"),
    [
        (Route(), {}),
        (Route(start_agent=(sys.executable, "-m", "rayrig._agent")), {}),  # like --wrap's, it leads to no other host
        (USERS_OWN, {"squeue": "echo '7|RUNNING|0|9|0|None'"}),
        (OURS, {"squeue": "exit 1", "scancel": "echo 'no controller' >&2; exit 1"}),
        (OURS, {"squeue": "echo '7|RUNNING|0|9|0|None'"}),
    ],
)
def test_down_fails_loudly_and_the_cluster_stays_listed_until_forced(slurm, refused, monkeypatch, route, scripts):
    monkeypatch.setattr(down, "_CANCEL_SECONDS", 0)
    slurm(**scripts)
    record = records.save(replace(refused, route=route))
    with pytest.raises(RayrigError, match=r"x may still be running.*\n.*--force"):
        down.stop(record)
    assert len(known()) == 1
    assert ("scancel" in Path("calls").read_text()) == (route == OURS)
    assert "forgotten" in down.stop(record, force=True)
    assert known() == []


@pytest.mark.parametrize(
    ("record", "line", "expected"),
    [
        (running(route=OURS), "COMPLETED|0:0|9|0|None", (0, "finished")),
        (running(route=OURS), "FAILED|768|9|0|NonZeroExitCode", (3, "failed")),
        (running(route=OURS), "FAILED|9|9|0|JobLaunchFailure", (137, "node-lost")),
        (running(route=OURS), "FAILED|0:9|9|0|RaisedSignal:9(Killed)", (137, "node-lost")),
        (running(route=OURS), "CANCELLED by 2001|0:0|9", (143, "cancelled")),
        (running(route=OURS), "NODE_FAIL|0:0|9|0|None", (125, "node-lost")),
        (replace(running(route=OURS), state="queued"), "FAILED|1:0|9|0|None", (1, "not-started")),
        (running(route=USERS_OWN), "COMPLETED|0:0|9|0|None", (None, "unknown")),
        (running(route=OURS).ended(TERMINATED, is_provisional=True), "TIMEOUT|0:0|9|0|None", (124, "time-limit")),
        (running(route=OURS).ended(TERMINATED, is_provisional=True), "PREEMPTED|0:0|9|0|None", (143, "preempted")),
        (running(route=USERS_OWN).ended(TERMINATED, is_provisional=True), "TIMEOUT|0|9999999999", (143, "cancelled")),
        (running(route=OURS).ended(Outcome(0, "finished")), "CANCELLED|0:0|9|0|None", (0, "finished")),
    ],
)
def test_how_a_job_ended(record, line, expected):
    ended = settled(record, parse_states(f"7|{line}")["7"])
    assert (ended.is_over, (ended.exit_status, ended.reason)) == (True, expected)


WORDS = ["PENDING", "RUNNING", "COMPLETING", "COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "REQUEUED", "A_NEW_ONE"]


@given(st.lists(st.tuples(st.sampled_from(WORDS), st.sampled_from(["0", "0:0", "256", "0:15"]), st.integers(0, 2))))
def test_any_answers_move_a_record_only_forward_and_end_it_only_by_saying_so(answers):
    record = running(route=OURS)
    for word, code, restarts in answers:
        before, job = record, parse_states(f"7|{word}|{code}|9|{restarts}|a|b")["7"]
        record = settled(record, job)
        assert record == before or record.may_follow(before)
        assert record.is_over == (before.is_over or word in ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT"))
        assert record.exit_status != 0 or before.is_over or word == "COMPLETED"


@given(st.text() | st.from_regex(r"(7\|FAILED\|[0-9:]{0,9}\|[0-9²]{0,3}(\|[0-9]?\|.?)?\n)+", fullmatch=True))
def test_any_text_parses(text):
    assert all(job.isdecimal() for job in parse_states(text))


def test_ls_of_a_thousand_runs_asks_the_scheduler_once_and_fits_80_columns_but_cuts_no_name(slurm):
    slurm(squeue='for job in $(seq 50); do echo "$job|PENDING|0:0|NONE|0|Priority"; done')
    for number in range(1, 1001):
        record = running(f"run-{number}", route=replace(OURS, job_id=str(number)))
        ended = record.ended(Outcome(137, "out-of-memory"), gpu_hours=123456.7)
        records.save(replace(record, state="queued") if number <= 50 else ended)
    lines = subprocess.check_output([sys.executable, "-m", "rayrig", "ls", "--all"], text=True).splitlines()
    assert (len(lines), max(map(len, lines)), Path("calls").read_text()) == (1001, 80, "squeue\n")
    assert lines[-1].split()[4:7] == ["out-of-memory", "123457", "python"] and lines[-1].endswith("...")
    records.save(running("long-" * 12).ended(TERMINATED))
    assert "long-" * 12 in CliRunner().invoke(cli, ["ls", "--all"]).stdout


def test_attempts_are_listed_apart_and_added_up():
    first = running(route=OURS).ended(Outcome(0, "time-limit"), gpu_hours=2, ended_at=65, hosts=("a",))
    records.save(first.requeued(1).ended(Outcome(0, "finished"), gpu_hours=1, started_at=900, ended_at=960))
    (listed,) = json.loads(CliRunner().invoke(cli, ["ls", "--all", "--json"]).stdout)["clusters"]
    assert (listed["started_at"], listed["ended_at"], listed["gpu_hours"], listed["reason"]) == (5, 960, 3, "finished")
    assert [(it["job_id"], it["hosts"], it["reason"]) for it in listed["attempts"]] == [
        ("7", ["a"], "time-limit"),
        ("7", [], "finished"),
    ]
    table = CliRunner().invoke(cli, ["ls", "--all"], env={"COLUMNS": "300"}).stdout
    assert " 2m " in table and "\\x1b[2J" in table
