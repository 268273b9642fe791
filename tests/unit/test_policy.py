"""The head's policy, driven through any order of joins, losses, log requests, signals and time-outs."""

import signal
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.world import FAILURE, NEVER, TIMEOUT, TIMES, World, play, steps

from rayrig._agent.policy import events, watchdogs
from rayrig._base.model.node import Demand, Pending
from rayrig._run.outcome import ENDING_SIGNALS, Outcome
from rayrig._transport.tcp.messages import Reconfigure, Watch

HARMLESS = ["join", "start_gcs", "start", "ask_for_logs", "send_logs", "visit", "block"]
HARMFUL = ["reconfigure", "lose", "kill", "declare_dead", "fail_to_start", "join_with_another_ray", "wait", "stop"]


@st.composite
def worlds(draw):
    size = draw(st.integers(1, 4))
    return World(size, draw(st.booleans()), min_nodes=draw(st.none() | st.integers(1, size)))


@settings(max_examples=600 * TIMES)
@given(worlds(), steps(HARMLESS * 4 + HARMFUL))
def test_the_command_starts_only_with_its_nodes_no_ending_is_a_success_and_every_wait_ends(world, chosen):
    play(world, chosen)
    for _ in range(2):
        world.pass_time(TIMEOUT)
    assert world.outcome or world.policy.phase == "run"
    assert not world.askers
    assert world.outcome is None or world.outcome.status != 0


@given(worlds(), steps(HARMLESS), st.lists(st.tuples(st.sampled_from(["block", "visit", "wait"]), st.integers(0, 3))))
def test_requests_and_other_programs_faults_neither_delay_nor_end_the_command(world, before, during):
    play(world, before)
    assert world.bring_up().all(events.Run)
    play(world, during)
    assert world.outcome is None


@given(st.lists(st.tuples(st.sampled_from(["block", "wait", "stop"]), st.integers(1, 3)), max_size=40))
def test_a_client_is_ended_only_by_its_own_fault_or_by_name(chosen):
    world = World().bring_up()
    play(world, [("visit", number) for number in (1, 2, 3)])
    for name, number in chosen:
        world.actions.clear()
        getattr(world, name)(number)
        ended = {sent.to.program for sent in world.all(events.Send) if getattr(sent.message, "fatal", True)}
        assert ended <= ({f"p{number}"} if name != "wait" else set())


@given(
    st.integers(0, 255),
    st.dictionaries(st.sampled_from(ENDING_SIGNALS), st.floats(-2, 6000)),
    st.booleans(),
)
def test_status_0_only_if_the_command_ran_to_its_own_end(status, signals, is_scheduled):
    outcome = Outcome.of_command(status).in_light_of(signals, is_scheduled=is_scheduled)
    assert (outcome.status == 0) == (outcome.reason == "finished")
    assert status in (0, outcome.status)
    if signals.get(signal.SIGTERM, -9) >= -is_scheduled or any(seconds >= 0 for seconds in signals.values()):
        assert outcome.reason == "cancelled"
    elif not signals:
        assert outcome.status == status


def test_a_blocked_command_ends_with_one_error_and_one_that_is_not_gets_one_warning():
    blocked, free = World().bring_up(), World().bring_up()
    for _ in range(60):
        for world, stuck in ((blocked, {blocked.spec.id: NEVER}), (free, {})):
            world.now += 1
            world.tell(Demand(pending=(NEVER,), stuck=stuck))
    assert blocked.outcome is None and {it.driver for it in blocked.all(events.Refuse)} == {blocked.spec.id}
    blocked.end_command(1)
    assert (blocked.outcome.status, blocked.outcome.reason, blocked.all(events.Say)) == (125, "stalled", [])
    assert "9 GPUs, which can never run: the largest node has 8" in blocked.outcome.failure.cause
    assert (free.outcome, len(free.all(events.Say))) == (None, 1)


def test_a_request_that_a_lost_node_has_made_impossible_is_followed_by_a_restart():
    world = World(2, restarts=1, min_nodes=1).bring_up()
    world.tell(events.Lost(world.policy.members.employed[1], FAILURE))
    for _ in range(watchdogs.STUCK_FOR + 1):
        world.now += 1
        world.tell(Demand(pending=(NEVER,), stuck={world.spec.id: NEVER}))
    world.end_command(1)
    assert world.all(events.Refuse) and [it.outcome.reason for it in world.all(events.StopAttempt)] == ["node-lost"]


def test_a_program_that_is_blocked_only_for_moments_goes_on():
    world = World().bring_up()
    for second in range(100):
        world.now += 1
        world.tell(Demand(pending=(NEVER,), stuck={world.spec.id: NEVER} if second % watchdogs.STUCK_FOR else {}))
    assert not world.all(events.Refuse)


@pytest.mark.parametrize(("seconds", "status", "reason"), [(1, 0, "finished"), (100, 3, "failed")])
def test_a_command_that_outlives_a_refused_request_has_its_own_outcome(seconds, status, reason):
    world = World().bring_up()
    for _ in range(watchdogs.STUCK_FOR + 1):
        world.now += 1
        world.tell(Demand(pending=(NEVER,), stuck={f"01/{world.spec.id}": NEVER}))
    world.pass_time(seconds)
    world.end_command(status)
    assert (len(world.all(events.Refuse)), *world.outcome[:2]) == (1, status, reason)


@pytest.mark.parametrize(("busy", "client", "reason"), [(1, None, None), (0, True, None), (0, False, "idle")])
def test_only_an_idle_cluster_is_ended_as_such(busy, client, reason):
    world = World(command=(), idle=20).bring_up()
    if client is not None:
        world.tell(events.Came(Watch(working=client)))
    world.now += 21
    world.tell(Demand(busy=bool(busy)))
    assert (world.outcome and world.outcome.reason) == reason


def test_the_warning_comes_once_and_then_the_limit():
    world = World(time=100, warn_signal="USR1", warn_before=30).bring_up()
    seen = Counter()
    while not world.outcome:
        world.pass_time(1)
        seen[len(world.all(events.Warn))] += 1
    assert (seen, world.outcome.status, world.outcome.reason) == ({0: 69, 1: 31}, 124, "time-limit")


@pytest.mark.parametrize(("comes", "reason"), [(True, "finished"), (False, "not-started")])
def test_a_cluster_does_not_outlive_its_owner(comes, reason):
    world, owner = World(command=(), owned=True).bring_up(), Watch(owner=True)
    if comes:
        world.tell(events.Came(owner))
    world.pass_time(TIMEOUT)
    if comes:
        assert world.outcome is None
        world.tell(events.Left(owner))
    assert world.outcome.reason == reason


@given(worlds(), steps(HARMLESS + HARMFUL))
def test_a_restart_ends_with_the_nodes_asked_for_or_ends_the_cluster(world, chosen):
    world.bring_up().reconfigure(0)
    play(world, chosen)
    world.pass_time(TIMEOUT)
    assert world.outcome.status if world.outcome else world.all(events.RunOn)


def test_every_node_hears_of_a_new_shape_before_it_starts_also_one_that_comes_later():
    world = World(2).bring_up()
    world.actions.clear()
    world.reconfigure(0)
    world.bring_up().join(2)
    for member in (world.members[1], world.members[2]):
        heard = [it for it in world.actions if member in (getattr(it, "to", None), getattr(it, "member", None))]
        assert [type(getattr(it, "message", it)) for it in heard[:2]] == [Reconfigure, events.StartNode]
    assert (len(world.all(events.RunOn)), world.all(events.Run)) == (1, [])


@pytest.mark.parametrize(("moves", "lines"), [(False, 1), (True, 0)])
def test_a_request_that_waits_while_nothing_changes_gets_one_line(moves, lines):
    world = World().bring_up()
    for second in range(100):
        world.now += 1
        waiting = Pending(request="24 CPUs", count=100 - second * moves, reason="23 CPUs free", impossible=False)
        world.tell(Demand(pending=(waiting,)))
    said = ["warning: a request for 24 CPUs has waited for 20s: 23 CPUs free"]
    assert ([it.text for it in world.all(events.Say)], world.outcome) == (said * lines, None)
