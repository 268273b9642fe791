"""Restarts, spares, notice and stalls as the policy sees them, and what is read from Slurm and of stacks."""

import signal
import subprocess
import sys

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from support.world import FAILURE, JOB, TIMEOUT, World, at_work, play, steps, until_it_ends

from rayrig._agent import events, stacks
from rayrig._agent.clock import REQUEUE_SECONDS
from rayrig._agent.policy import ANSWER_SECONDS
from rayrig._allocation import slurm_job
from rayrig._allocation.slurm_exclusions import changes_to_avoid
from rayrig._clusters.find import claim
from rayrig._host import processes, records
from rayrig._launchers import here
from rayrig._model.ending import Ending
from rayrig._model.launch import Launch
from rayrig._model.node import Demand
from rayrig._model.placement import JobNews, Placement
from rayrig._model.record import ClusterRecord
from rayrig._model.stacks import Frame, Stack, grouped
from rayrig._model.ticket import Ticket
from rayrig._settings import Settings

PROGRESS = ["join", "come_back", "answer", "start_gcs", "start", "stop_attempt"]
TROUBLE = ["lose", "kill", "lose_ray", "declare_dead", "fail_to_start", "wait", "end_command", "reshape", "stop"]
TROUBLE += ["break_a_gpu"]


@st.composite
def worlds(draw):
    size = draw(st.integers(1, 4))
    spares = draw(st.integers(0, size - 1))
    options = {"restarts": draw(st.integers(0, 3)), "min_nodes": draw(st.none() | st.integers(1, size - spares))}
    return World(size, job=draw(st.sampled_from([None, JOB])), spares=spares, **options)


@settings(max_examples=600)
@given(worlds(), st.lists(steps(PROGRESS * 3 + TROUBLE).map(lambda chosen: chosen[:12]), max_size=4))
def test_attempts_are_counted_each_has_its_nodes_and_every_wait_ends(world, rounds):
    for chosen in rounds:
        play(world, chosen)
        world.bring_up()
    for _ in range(12):
        world.pass_time(TIMEOUT)
    assert world.ending or world.policy.phase == "run"
    assert len(world.all(events.RunAgain)) == world.policy.attempt - 1 <= world.ticket.settings.restarts
    if world.is_requeued:
        assert world.ending.reason in ("node-lost", "time-limit") and world.policy.may_run_again
    if world.ending and world.ending.status == 0:
        assert ("end_command", 0) in [step for chosen in rounds for step in chosen]


def test_a_spare_is_preferred_to_a_node_that_has_failed_and_that_to_the_queue():
    world = World(3, job=JOB, spares=1, restarts=5)
    world.join(2)
    assert at_work(world.bring_up()) == ["n0", "n1"]
    world.lose_ray(1)
    assert at_work(world.bring_up()) == ["n0", "n2"]
    world.kill(2)
    assert at_work(world.bring_up()) == ["n0", "n1"] and not world.all(events.Recall)
    world.kill(1)
    world.stop_attempt()
    world.recalled.clear()
    world.answer(0)
    ending = until_it_ends(world, world.now + ANSWER_SECONDS + 1)
    assert (ending.reason, world.is_requeued, world.policy.at_fault) == ("node-lost", True, {"n1"})
    assert world.policy.attempt == 3


def test_a_node_that_comes_after_a_spare_has_taken_its_place_is_the_new_spare():
    world = World(3, job=JOB, spares=1, restarts=1)
    world.join(2)
    world.pass_time(TIMEOUT)
    assert at_work(world.bring_up()) == ["n0", "n2"]
    world.kill(2)
    assert at_work(world.bring_up()) == ["n0", "n1"]


@pytest.mark.parametrize("hangs", [False, True])
@pytest.mark.parametrize("rank", [0, 1])
def test_a_node_where_ray_no_longer_starts_costs_two_attempts_and_is_then_avoided(rank, hangs):
    world = World(2, job=JOB, restarts=20).bring_up()
    world.lose_ray(1)
    while not world.ending:
        world.stop_attempt()
        world.come_back(1)
        world.answer(0)
        world.answer(1)
        world.pass_time(1)
        if world.policy.phase == "start" and hangs:
            play(world, [("start_gcs", 0), ("start", 0)] * rank)
            world.pass_time(TIMEOUT)
        elif world.policy.phase == "start":
            world.tell(events.Lost(world.members[rank], FAILURE, stays=rank == 0))
    assert (world.policy.attempt, world.is_requeued, world.policy.at_fault) == (3, True, {f"n{rank}"})


@pytest.mark.parametrize("step", [("wait", 4), ("fail_to_start", 1)])
def test_a_host_that_does_not_come_to_a_later_attempt_is_avoided(step):
    world = World(2, job=JOB, restarts=5)
    world.policy.attempt = 2
    play(world, [step])
    assert (world.is_requeued, world.policy.at_fault) == (True, {"n1"})


def test_a_frozen_host_that_has_caused_a_stall_is_avoided():
    world = World(2, job=JOB, restarts=5).bring_up()
    world.tell(events.StacksShown(Ending(125, "stalled")))
    world.stop_attempt()
    world.answer(0)
    assert until_it_ends(world, 500) and (world.is_requeued, world.policy.at_fault) == (True, {"n1"})


def run_in_a_script(monkeypatch, requeues, reason, *command, seed="", **options):
    """As a `rayrig run` in the user's own batch script. Returns its name, and the number of its attempt."""
    monkeypatch.setenv("SEED", seed)
    placement = Placement(provider="slurm", job_id="7", attempt=requeues, liaison=("ask",))
    ticket = here._recorded(Ticket.of(Launch.new(Settings(**options), command=command), placement=placement), ())
    record = claim(ticket.record, must_be_stored=True)
    records.save(record.ended(Ending(0, reason), started_at=1, is_provisional=reason != "finished"))
    return record.name, record.number


@pytest.mark.parametrize("skips_what_is_done", [False, True])
def test_each_turn_of_a_loop_goes_on_under_its_own_name(monkeypatch, skips_what_is_done):
    def turn(requeues, seed, reason):
        return run_in_a_script(monkeypatch, requeues, reason, "train", seed=seed, restarts=3)

    (first, _), (second, _) = turn(0, "1", "finished"), turn(0, "2", "time-limit")
    assert skips_what_is_done or turn(1, "1", "finished") == (first, 2)
    assert turn(1, "2", "finished") == (second, 2)
    third, attempt = turn(1, "3", "finished")
    assert third not in (first, second) and attempt == 1


@pytest.mark.parametrize("options", [{}, {"name": "x"}, {"restarts": 2}])
def test_attempts_are_counted_after_another_command_and_with_the_date_in_ones_own(monkeypatch, options):
    seen = []
    for requeues in range(3):
        run_in_a_script(monkeypatch, requeues, "finished", "python", "prepare.py", f"day{requeues}", **options)
        train = ("python", "train.py", f"day{requeues}")
        seen.append(run_in_a_script(monkeypatch, requeues, "time-limit", *train, **options | {"restarts": 2}))
    assert seen == [(seen[0][0], number) for number in (1, 2, 3)]


@pytest.mark.parametrize("how", ["scancel", "down"])
def test_a_job_that_is_cancelled_as_it_ends_is_not_requeued(how):
    world = World(job=JOB, restarts=1).bring_up()
    ending = until_it_ends(world, 2000)
    if how == "down":
        world.stop(0)
    assert not world.policy.is_to_be_requeued(ending, world.now, was_signalled=how == "scancel")
    is_called_off = world.policy.is_called_off(world.now, was_signalled=how == "scancel")
    record = ClusterRecord(name="x", state="running", provider="slurm", created_at=0, restarts=1)
    assert record.ended(ending).is_owed_a_restart
    assert not record.ended(ending, is_called_off=is_called_off).is_owed_a_restart
    assert world.policy.is_to_be_requeued(ending, 1000, was_signalled=True) == (how == "scancel")  # the limit's signal


def test_a_job_asks_for_its_requeue_before_the_grace_time_is_over():
    world = World(job=JOB, restarts=1).bring_up()
    world.tell(JobNews(ends_at=60, is_preempted=True))
    assert not until_it_ends(world, 58) and not world.all(events.Requeue)
    assert not until_it_ends(world, 70) and len(world.all(events.Requeue)) == 1


def test_a_warning_is_forgotten_once_the_job_has_outlived_a_limit_that_was_raised():
    world = World(job=JOB, restarts=1, warn_signal="USR1", warn_before=100).bring_up()
    until_it_ends(world, 950)
    world.tell(JobNews(ends_at=5000))
    assert world.policy.clock.has_warned and not until_it_ends(world, 1100)
    world.end_command(0)
    assert world.ending == (0, "finished", None)


def test_with_fewer_nodes_allowed_a_spare_joins_the_attempt_that_is_running():
    world = World(3, spares=1, min_nodes=1, restarts=1).bring_up()
    world.kill(1)
    world.start(2)
    assert (at_work(world), world.policy.attempt, world.all(events.StopAttempt)) == (["n0", "n2"], 1, [])


def test_our_own_time_limit_is_for_each_attempt():
    world = World(time=60, restarts=1).bring_up()
    world.pass_time(60)
    assert at_work(world.bring_up()) == ["n0"] and world.policy.attempt == 2
    assert (until_it_ends(world, 500).reason, world.now) == ("time-limit", 120)


def test_a_job_leaves_before_its_limit_only_while_it_may_run_again():
    world = World(job=JOB, restarts=1, warn_signal="USR1", warn_before=100).bring_up()
    ending = until_it_ends(world, 2000)
    assert (world.now, ending.status, world.is_requeued) == (1000 - REQUEUE_SECONDS, 124, True)
    assert world.all(events.Warn) == [events.Warn(world.now)]
    assert until_it_ends(World(job=JOB).bring_up(), 2000) is None


@pytest.mark.parametrize(("on", "ends_at"), [("slurm", 1500), ("here", 1000)])
def test_a_moved_limit_moves_the_one_that_the_job_was_submitted_with(on, ends_at):
    world = World(job=JOB, on=on, time=1000).bring_up()
    world.tell(JobNews(ends_at=1500))
    assert (until_it_ends(world, 2000).status, world.now) == (124, ends_at)


@pytest.mark.parametrize(
    ("signal", "heard", "reason"), [("USR1", False, "preempted"), (None, True, "preempted"), (None, False, "finished")]
)
def test_a_run_that_was_warned_of_preemption_is_cut_short_whatever_its_status(signal, heard, reason):
    world = World(job=JOB, restarts=1, warn_signal=signal).bring_up()
    world.tell(JobNews(ends_at=60, is_preempted=True))
    world.pass_time(0.25)
    assert world.all(events.Warn) == [events.Warn(60)]
    world.tell(Demand(has_heard=heard))
    world.end_command(0)
    assert (world.ending.reason, world.ending.status == 0) == (reason, reason == "finished")
    assert world.is_requeued == (reason == "preempted")
    assert not world.policy.is_to_be_requeued(Ending(143, "cancelled"), world.now)


def test_silence_is_a_stall_and_a_suspended_job_is_not():
    world = World(stall=60).bring_up()
    for second, output in enumerate([*range(100), *[99] * 50]):
        world.now += 3600 if second == 120 else 1
        world.tell(events.Tick(output))
    assert not world.all(events.ShowStacks)
    for _ in range(20):
        world.now += 1
        world.tell(events.Tick(99))
    (shown,) = world.all(events.ShowStacks)
    world.tell(events.StacksShown(shown.ending))
    assert (world.ending.status, world.ending.reason) == (125, "stalled")


def test_a_requeue_counts_as_an_attempt_only_if_there_was_one():
    record = ClusterRecord(name="x", state="running", provider="slurm", created_at=0, restarts=2)
    again = record.run_again(Ending(125, "node-lost"), 1.5)
    queued = again.ended(Ending(124, "time-limit"), is_provisional=True).requeued(1).requeued(2)
    assert again.may_follow(record.ended(Ending(125, "node-lost"))) and not record.may_follow(again)
    assert (queued.number, [(it.reason, it.gpu_hours) for it in queued.attempts]) == (
        3,
        [("node-lost", 1.5), ("time-limit", None)],
    )


@pytest.mark.parametrize(
    ("fields", "counts"),
    [
        ({"id": "a", "started_at": 1}, True),
        ({"id": "a"}, False),
        ({"id": "a", "failure": FAILURE}, True),  # or one that always fails early would run for ever
        ({"id": ""}, True),  # of the first release
    ],
)
def test_a_job_that_ended_before_rayrig_had_begun_was_no_attempt(fields, counts):
    ended = ClusterRecord(name="x", state="ended", reason="preempted", provider="slurm", created_at=0, **fields)
    queued = ended.requeued(1)
    assert (queued.number, len(queued.attempts)) == (1 + counts, counts)


def test_restarts_run_out_though_the_state_folder_is_full(monkeypatch):
    def refuse(record):
        raise records.UnwritableError("No space left on device")

    first = ClusterRecord(id="a", name="x", state="running", provider="slurm", created_at=0, started_at=1)
    claim(first, must_be_stored=True)
    monkeypatch.setattr(records, "save", refuse)
    later = (claim(replace(first, state="starting", attempt=requeues), must_be_stored=False) for requeues in (1, 2, 3))
    assert [it.number for it in later] == [2, 3, 4]


SHOWN = """JobId=7 JobName=JobState=CANCELLED
   JobState=RUNNING Reason=None Dependency=(null)
   StartTime=100 EndTime=230 Deadline=N/A
   PreemptEligibleTime=100 PreemptTime=200
   ReqNodeList=(null) ExcNodeList=n9
   NumNodes=2-2 NumCPUs=4
   Comment=EndTime=1
"""


def test_what_slurm_says_of_the_job():
    assert slurm_job.news_of(slurm_job.parse_job(SHOWN)) == JobNews(ends_at=230, is_preempted=True)
    unlimited = SHOWN.replace("EndTime=230", "EndTime=Unknown").replace("PreemptTime=200", "PreemptTime=50")
    assert slurm_job.news_of(slurm_job.parse_job(unlimited)) == JobNews()
    assert not slurm_job.news_of(slurm_job.parse_job(f"BatchFlag=0 {SHOWN}")).is_a_batch_job


@pytest.mark.parametrize(("of_the_partition", "ends_at"), [(30, 230), (0, 320)])
def test_a_job_without_a_limit_has_the_grace_time_of_its_partition_or_qos(monkeypatch, of_the_partition, ends_at):
    answers = {
        "job": SHOWN.replace("EndTime=230", "EndTime=Unknown Partition=low QOS=scavenge"),
        "low": f"PartitionName=low\n   DefaultTime=NONE GraceTime={of_the_partition} Hidden=NO",
        "scavenge": "00:02:00\n",
    }
    monkeypatch.setattr(slurm_job, "_ask", lambda *argv: next(answers[it] for it in argv if it in answers))
    assert slurm_job._news() == JobNews(ends_at=ends_at, is_preempted=True)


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


@given(st.text() | st.lists(st.sampled_from([*SHOWN.split(), "\n", '  File "a", line 1 in b\n', "[{}]"])).map(" ".join))
def test_no_text_breaks_a_parser(text):
    assert isinstance(slurm_job.news_of(slurm_job.parse_job(text)), JobNews)
    for threads in (stacks.parse_spy(text), stacks.parse_dump(text)):
        assert all(isinstance(frame, Frame) for thread in stacks.of_interest(threads) for frame in thread)


def test_a_thousand_ranks_fit_on_a_screen_and_their_text_stays_text():
    def stack(pid, function):
        return Stack(host="n", pid=pid, name="Rank", is_worker=True, threads=((Frame("t.py", 1, function),),))

    view = grouped([*(stack(pid, "all_reduce") for pid in range(999)), stack(999, "load\x1b[2J")], [], ["n9"])
    lines = view.splitlines()
    assert lines[:3] == ["no answer from n9", "1 worker, here:", "  n pid 999 Rank"] and lines[3].endswith(
        r"load\x1b[2J"
    )
    assert lines[4] == "999 workers, here:" and len(lines) < 20


@pytest.mark.parametrize(
    ("script", "on_quit", "warned"),
    [
        ("{python} | cat", signal.SIG_DFL, ["python"]),
        ("trap 'echo saved' USR1; {python}; true", signal.SIG_DFL, ["bash", "python"]),
        ("trap 'echo saved' USR1; {python}; true", signal.SIG_IGN, ["bash", "python"]),
        ("trap 'kill -USR1 $!' USR1; {python} & wait", signal.SIG_DFL, ["bash"]),
        ("trap 'echo tidied' EXIT; {python}; true", signal.SIG_DFL, ["python"]),
        ("trap 'echo tidied' EXIT; {python} & wait", signal.SIG_DFL, ["python"]),
        ("trap 'echo saved' EXIT USR1; sh -c 'echo; sleep 600'; true", signal.SIG_DFL, ["bash"]),
    ],
)
def test_python_under_a_shell_is_warned_once(script, on_quit, warned, request):
    before = signal.signal(signal.SIGQUIT, on_quit)
    request.addfinalizer(lambda: signal.signal(signal.SIGQUIT, before))
    python = f"{sys.executable} -c 'import signal; signal.signal(10, print); print(flush=True); signal.pause()'"
    with subprocess.Popen(["bash", "-c", script.format(python=python)], stdout=subprocess.PIPE) as shell:
        shell.stdout.readline()
        names = [it.name()[:6] for it in processes.handlers_below(psutil.Process(shell.pid), signal.SIGUSR1)]
        processes.kill_descendants(shell.pid)
    assert names == warned
