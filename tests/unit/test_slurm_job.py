"""What is read from Slurm about a job, and which hosts it is told to avoid."""

import asyncio
import json
import os
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rayrig._base.errors import NoAnswerError, RayrigError
from rayrig._base.host import commands
from rayrig._base.host.children import Child
from rayrig._base.model.placement import JobNews, Placement
from rayrig._providers.slurm import calls as slurm_calls
from rayrig._providers.slurm.exclusions import changes_to_avoid
from rayrig._providers.slurm.scheduler import killed_for
from rayrig._run import calls

SHOWN = """JobId=7 JobName=JobState=CANCELLED
   JobState=RUNNING Reason=None Dependency=(null)
   StartTime=100 EndTime=230 Deadline=N/A
   PreemptEligibleTime=100 PreemptTime=200
   ReqNodeList=(null) ExcNodeList=n9
   NumNodes=2-2 NumCPUs=4
   Comment=EndTime=1
"""


def test_what_slurm_says_of_the_job():
    assert slurm_calls.news_of(slurm_calls.parse_job(SHOWN)) == JobNews(ends_at=230, is_preempted=True)
    unlimited = SHOWN.replace("EndTime=230", "EndTime=Unknown").replace("PreemptTime=200", "PreemptTime=50")
    assert slurm_calls.news_of(slurm_calls.parse_job(unlimited)) == JobNews()
    assert not slurm_calls.news_of(slurm_calls.parse_job(f"BatchFlag=0 {SHOWN}")).is_a_batch_job


@pytest.mark.parametrize(("of_the_partition", "ends_at"), [(30, 230), (0, 320)])
def test_a_job_without_a_limit_has_the_grace_time_of_its_partition_or_qos(monkeypatch, of_the_partition, ends_at):
    answers = {
        "job": SHOWN.replace("EndTime=230", "EndTime=Unknown Partition=low QOS=scavenge"),
        "low": f"PartitionName=low\n   DefaultTime=NONE GraceTime={of_the_partition} Hidden=NO",
        "scavenge": "00:02:00\n",
    }
    monkeypatch.setattr(slurm_calls, "_ask", lambda *argv: next(answers[it] for it in argv if it in answers))
    assert slurm_calls._news() == JobNews(ends_at=ends_at, is_preempted=True)


@pytest.mark.parametrize(
    ("states", "has_json", "is_requeued"),
    [
        (["RUNNING"], False, True),
        (["CANCELLED"], False, False),
        (["CANCELLED", "COMPLETING"], True, False),
        (["CANCELLED", "COMPLETING"], False, False),
        (["TIMEOUT", "COMPLETING"], True, True),
        (["TIMEOUT", "COMPLETING"], False, True),
    ],
)
@pytest.mark.parametrize("of_another_task", ["CANCELLED", "PENDING"])
def test_a_job_that_ends_just_as_it_is_requeued_runs_again_unless_it_was_cancelled(
    monkeypatch, states, has_json, of_another_task, is_requeued
):
    job = {"JobState": "RUNNING", "Restarts": 0}

    def scontrol(*argv):
        if "--json" in argv:
            if not has_json:
                raise RayrigError("unrecognized option")
            tasks = [{"job_id": 6, "job_state": [of_another_task]}, {"job_id": 7, "job_state": states}]
            return json.dumps({"jobs": tasks})
        if "requeue" in argv:
            job["JobState"] = states[-1]
            job["Restarts"] += states == ["RUNNING"] or "Incomplete" not in argv
        if "update" in argv and not job["Restarts"]:
            raise RayrigError("Job is no longer pending execution")
        job["is_updated"] = job.get("is_updated") or "ExcNodeList=n1" in argv
        reason = "TimeLimit" if "TIMEOUT" in states else "None"
        return "JobId=7 JobName=x\n   JobState={JobState} Reason={} Restarts={Restarts}".format(reason, **job)

    monkeypatch.setattr(slurm_calls, "_ask", scontrol)
    monkeypatch.setattr(slurm_calls, "changes_to_avoid", lambda *_: ["ExcNodeList=n1"])
    monkeypatch.setattr(slurm_calls.signal, "signal", lambda *_: None)
    slurm_calls.carry_out(calls.Requeue(("n1",)))
    assert job["Restarts"] == job["is_updated"] == is_requeued


def changes_after(at_fault, needed=2, nodes=(), started_with=0, **fields):
    """Before this, n8 has failed, and the user has excluded n9."""
    rows = dict.fromkeys(["n1", "n2", "n3", "n8", "n9"], "gpu|idle|64,512000,gpu:mi250:8(S:0)|fast,rack1") | dict(nodes)
    answers = {"sinfo": "\n".join(map("|".join, rows.items())), "scontrol": "ReservationName=ours Nodes=n[1-2,8]"}
    job = {"ExcNodeList": "n[8-9]", "Comment": "rayrig-avoids:n8", "NumNodes": f"{needed}-{needed}"} | fields
    return changes_to_avoid(at_fault, job, started_with, lambda command, *_: answers[command])


@pytest.mark.parametrize(
    ("facts", "avoided"),
    [
        ({}, "n1,n8"),
        ({"needed": 3}, "n1"),
        ({"needed": 4}, ""),
        ({"needed": 2, "started_with": 3}, "n1"),  # it has shrunk, and will be queued in its first size
        ({"nodes": {"n3": "gpu|down*|64,512000,gpu:mi250:8(S:0)|fast"}}, "n1"),
        ({"nodes": {"n3": "other|idle|64,512000,gpu:mi250:8(S:0)|fast"}}, "n1"),
        ({"nodes": {"n3": "gpu|idle|64,512000,(null)|fast"}}, "n1"),
        ({"nodes": {"n3": "gpu|idle|64,128000,gpu:mi250:8(S:0)|fast"}}, "n1"),
        ({"nodes": {"n3": "gpu|idle|64,512000,gpu:mi250:8(S:1)|slow,rack2"}}, "n1,n8"),
        ({"nodes": {"n3": "gpu|idle|64,512000,gpu:mi250:8(S:1)|slow,rack2"}, "Features": "fast"}, "n1"),
        ({"Reservation": "ours"}, "n1"),
        ({"needed": 4, "ReqNodeList": "n[1-2]"}, ""),
    ],
)
def test_hosts_at_fault_are_avoided_as_far_as_the_job_can_start_without_them(facts, avoided):
    excluded = f"{avoided},n9".lstrip(",")
    assert changes_after({"n1"}, **facts) == [f"ExcNodeList={excluded}", f"Comment=rayrig-avoids:{avoided}"]


def test_an_earlier_exclusion_is_dropped_only_when_nodes_have_become_scarce():
    assert changes_after(set()) == changes_after({"n1"}, ReqNodeList="n1") == []
    assert changes_after(set(), needed=4) == ["ExcNodeList=n9", "Comment=rayrig-avoids:"]


def test_the_users_own_comment_stays():
    assert changes_after({"n1"}, Comment="mine") == ["ExcNodeList=n1,n8,n9"]


@given(st.text() | st.lists(st.sampled_from([*SHOWN.split(), "\n"])).map(" ".join))
def test_no_text_breaks_the_parser(text):
    assert isinstance(slurm_calls.news_of(slurm_calls.parse_job(text)), JobNews)


UP, REQUEUE = (
    "rayrig: x is up in 2 s\n",
    "error: *** JOB 7 ON n1 CANCELLED AT 2026-01-01T00:00:00 DUE TO JOB REQUEUE ***\n",
)


@pytest.mark.parametrize(
    ("stderr", "reason"),
    [
        (f"{UP}slurmstepd: {REQUEUE}", "preempted"),
        (f"{UP}{REQUEUE}{UP}", None),
        (UP + REQUEUE.replace("JOB REQUEUE", "NODE FAILURE"), None),
        ("error: StepId=7.batch exceeded memory limit (3 > 2), being killed", "out-of-memory"),
        ("error: StepId=77.batch exceeded memory limit (3 > 2), being killed", None),
    ],
)
def test_why_slurm_has_killed_a_job_is_read_from_its_last_attempts_stderr(stderr, reason):
    assert killed_for(stderr.encode(), "7") == reason


@pytest.mark.parametrize(
    ("scontrol", "reply"),
    [("true", calls.Done), ("echo Access denied >&2; false", calls.Refused), ("sleep 600", calls.NoAnswer)],
)
def test_a_call_is_done_or_refused_or_gets_no_answer(tmp_path, monkeypatch, scontrol, reply):
    (tmp_path / "scontrol").write_text(f"#!/bin/sh\n{scontrol}")
    (tmp_path / "scontrol").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    placement = Placement(scheduler_client=(sys.executable, "-m", slurm_calls.__name__))
    seconds = 2 if reply is calls.NoAnswer else 60
    assert isinstance(asyncio.run(calls.make(calls.AllowRequeue(True), placement, seconds, Child.start)), reply)


def test_a_node_is_given_back_though_the_controller_is_away_at_first(monkeypatch):
    def scontrol(argv, environ):
        asked.append(argv[1:])
        if len(asked) in (1, 3, 4):
            raise NoAnswerError("Unable to contact slurm controller")
        return "JobId=7 JobName=x\n   NodeList=n[1-3]"

    asked = []
    monkeypatch.setattr(commands, "run", scontrol)
    monkeypatch.setattr(commands, "_PAUSE_SECONDS", 0)
    slurm_calls.carry_out(calls.Shrink("7", ("n2",)))
    assert asked[2:] == [("update", "JobId=7", "NodeList=n1,n3")] * 3
