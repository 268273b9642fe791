"""Restarts, spares, notice and stalls as the policy sees them."""

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.replay import replayed
from support.world import FAILURE, JOB, TIMEOUT, TIMES, World, at_work, is_requeued, play, steps, until_it_ends

from rayrig._agent.policy import events
from rayrig._agent.policy.clock import REQUEUE_SECONDS
from rayrig._agent.policy.lifecycle import ANSWER_SECONDS
from rayrig._base.model.node import Demand
from rayrig._base.model.placement import JobNews
from rayrig._run.outcome import Outcome
from rayrig._run.record import ClusterRecord
from rayrig._run.run_log import Entry

PROGRESS = ["join", "come_back", "answer", "start_gcs", "start", "stop_attempt"]
TROUBLE = ["lose", "kill", "lose_ray", "declare_dead", "fail_to_start", "wait", "end_command", "reconfigure", "stop"]
TROUBLE += ["break_a_gpu", "disturb"]


@st.composite
def worlds(draw):
    size = draw(st.integers(1, 4))
    spares = draw(st.integers(0, size - 1))
    options = {"restarts": draw(st.integers(0, 3)), "min_nodes": draw(st.none() | st.integers(1, size - spares))}
    return World(size, job=draw(st.sampled_from([None, JOB])), spares=spares, **options)


@settings(max_examples=600 * TIMES)
@given(worlds(), st.lists(steps(PROGRESS * 3 + TROUBLE).map(lambda chosen: chosen[:12]), max_size=4))
def test_attempts_are_counted_each_has_its_nodes_and_every_wait_ends(world, rounds):
    for chosen in rounds:
        play(world, chosen)
        world.bring_up()
    for _ in range(12):
        world.pass_time(TIMEOUT)
    assert world.outcome or world.policy.phase == "run"
    assert len(world.all(events.RunAgain)) == world.policy.attempt - 1 <= world.spec.settings.restarts
    if world.is_requeued:
        assert world.outcome.reason in ("node-lost", "time-limit") and world.policy.may_run_again
    if world.outcome and world.outcome.status == 0:
        assert ("end_command", 0) in [step for chosen in rounds for step in chosen]


@given(worlds(), st.lists(steps(PROGRESS * 3 + TROUBLE).map(lambda chosen: chosen[:12]), max_size=4))
def test_the_log_of_a_run_replays_into_the_same_actions(world, rounds):
    for chosen in rounds:
        play(world, chosen)
        world.bring_up()
    stored = msgspec.json.decode(msgspec.json.encode(world.log), type=list[Entry])
    for kind, then, now in replayed(stored):
        assert sorted(now) == sorted(then), kind


@pytest.mark.parametrize("is_lost_first", [True, False])
def test_a_command_that_fails_of_an_added_nodes_loss_runs_again(is_lost_first):
    world = World(job=JOB, restarts=1).bring_up()
    world.join(1), world.start(1)
    for step in (lambda: world.kill(1), lambda: world.end_command(1))[:: 1 if is_lost_first else -1]:
        step()
    assert [it.outcome.reason for it in world.all(events.StopAttempt)] == ["node-lost"]


def test_an_added_node_that_has_made_up_for_a_lost_one_is_needed_like_it():
    world = World(2, min_nodes=2).bring_up()
    world.join(2), world.start(2), world.kill(1)
    assert not world.outcome
    world.kill(2)
    assert world.outcome.reason == "node-lost"


@pytest.mark.parametrize("comes_up", [True, False])
@pytest.mark.parametrize("is_lost_first", [True, False])
def test_a_restart_of_ray_waits_for_an_added_node_that_has_made_up_for_a_lost_one(is_lost_first, comes_up):
    world = World(2, min_nodes=2).bring_up()
    world.join(2), world.start(2)
    for step in (lambda: world.kill(1), lambda: world.reconfigure(0))[:: 1 if is_lost_first else -1]:
        step()
    world.start_gcs(), world.start(0)
    assert not world.all(events.RunOn)
    world.start(2) if comes_up else world.kill(2)
    assert (bool(world.all(events.RunOn)), bool(world.outcome)) == (comes_up, not comes_up)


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
    outcome = until_it_ends(world, world.now + ANSWER_SECONDS + 1)
    assert (outcome.reason, world.is_requeued, world.policy.at_fault) == ("node-lost", True, {"n1"})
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
    while not world.outcome:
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
    world.tell(events.StacksShown(Outcome(125, "stalled")))
    world.stop_attempt()
    world.answer(0)
    assert until_it_ends(world, 500) and (world.is_requeued, world.policy.at_fault) == (True, {"n1"})


@pytest.mark.parametrize("how", ["scancel", "down"])
def test_a_job_that_is_cancelled_as_it_ends_is_not_requeued(how):
    world = World(job=JOB, restarts=1).bring_up()
    outcome = until_it_ends(world, 2000)
    if how == "down":
        world.stop(0)
    assert not is_requeued(world.policy, outcome, world.now, was_signalled=how == "scancel")
    record = ClusterRecord(name="x", state="running", provider="slurm", created_at=0, restarts=1)
    assert record.ended(outcome).is_owed_a_restart
    assert not world.policy.concluded(record, outcome, world.now, was_signalled=how == "scancel").is_owed_a_restart
    assert is_requeued(world.policy, outcome, 1000, was_signalled=True) == (how == "scancel")  # the limit's signal


def test_a_job_asks_for_its_requeue_before_the_grace_time_is_over():
    world = World(job=JOB, restarts=1).bring_up()
    world.tell(JobNews(ends_at=60, is_preempted=True))
    assert not until_it_ends(world, 58) and not world.all(events.RequeueInGraceTime)
    assert not until_it_ends(world, 70) and len(world.all(events.RequeueInGraceTime)) == 1


@pytest.mark.parametrize("restarts", [0, 1])
@pytest.mark.parametrize(("status", "told"), [(0, 124), (3, 3)])
def test_a_command_that_was_warned_has_not_finished_whatever_it_says(restarts, status, told):
    world = World(job=JOB, restarts=restarts, warn_signal="USR1", warn_before=20).bring_up()
    until_it_ends(world, 982)
    world.end_command(status)
    assert world.outcome[:2] == (told, "time-limit")


def test_a_warning_is_forgotten_once_the_job_has_outlived_a_limit_that_was_raised():
    world = World(job=JOB, restarts=1, warn_signal="USR1", warn_before=100).bring_up()
    until_it_ends(world, 950)
    world.tell(JobNews(ends_at=5000))
    assert world.policy.clock.has_warned and not until_it_ends(world, 1100)
    world.end_command(0)
    assert world.outcome == (0, "finished", None)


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
    outcome = until_it_ends(world, 2000)
    assert (world.now, outcome.status, world.is_requeued) == (1000 - REQUEUE_SECONDS, 124, True)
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
    assert (world.outcome.reason, world.outcome.status == 0) == (reason, reason == "finished")
    assert world.is_requeued == (reason == "preempted")
    assert not is_requeued(world.policy, Outcome(143, "cancelled"), world.now)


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
    world.tell(events.StacksShown(shown.outcome))
    assert (world.outcome.status, world.outcome.reason) == (125, "stalled")


def stall(world):
    for _ in range(3):
        world.pass_time(5)
    world.tell(events.StacksShown(world.all(events.ShowStacks)[-1].outcome))


def test_three_attempts_in_a_row_that_get_nowhere_are_the_last():
    world = World(restarts=20, stall=10, job=JOB)
    for makes_progress in (False, False, True, False, False, False):
        assert not world.outcome
        world.makes_progress = makes_progress
        stall(world.bring_up().bring_up())
    assert (world.outcome.reason, world.policy.attempt, world.is_requeued) == ("stalled", 6, False)
    assert "3 attempts in a row have made no progress" in world.all(events.Say)[-1].text
