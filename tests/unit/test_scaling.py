"""Growing and giving back: how many nodes work wants, what the policy does about it, and what is said afterwards."""

import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.elastic import GONE, Site
from support.world import is_requeued

from rayrig._agent.policy import events, scale_down, scale_up
from rayrig._base.model.node import Drain
from rayrig._base.model.samples import Period, Tally
from rayrig._base.model.waste import Waste
from rayrig._base.settings import Settings
from rayrig._launchers.node_provider import for_another_job
from rayrig._ray.demand.packing import Queue, nodes_wanted, spoken_for
from rayrig._ray.demand.pending import judge
from rayrig._ray.demand.requests import IMPLICIT, Capacity, Request
from rayrig._run.outcome import Outcome
from rayrig._transport.tcp.messages import GivenBack, HealthCheck, Watch

WHOLE = {"CPU": 8, "GPU": 4}
NEW, IDLE, BUSY = (Capacity(WHOLE, {"zone": "a"}, free) for free in (None, WHOLE, {"CPU": 8}))
GPU, DAY = Request({"GPU": 1}), 86400


@pytest.mark.parametrize(
    ("queue", "wanted"),
    [
        (Queue(singles=[(GPU, 4)]), 0),
        (Queue(singles=[(GPU, 13)]), 3),
        (Queue(singles=[(Request({"GPU": 0.5}), 9), (Request({"CPU": 8}), 2)]), 1),
        (Queue(singles=[(GPU, 10**6)]), 5),
        (Queue(singles=[(Request({"GPU": 5}), 1), (Request({}), 9), (Request({"node:10.0.0.1": 1}), 1)]), 0),
        (Queue(singles=[(Request({"GPU": 1}, [("zone", True, ["b"])]), 9)]), 0),
        (Queue(singles=[(Request({"CPU": 1, f"{IMPLICIT}_app": 1}), 4)]), 2),  # Serve's max_replicas_per_node
        (Queue(groups=[([GPU] * 3, "STRICT_SPREAD")]), 2),
        (Queue(groups=[([GPU] * 3, "STRICT_PACK")] * 3), 2),
        (Queue(groups=[([GPU] * 3, "PACK")] * 4), 2),
        (Queue(sizes=[(GPU, 8)]), 0),
        (Queue(sizes=[(GPU, 9)]), 1),
    ],
)
def test_how_many_nodes_the_waiting_work_could_use(queue, wanted):
    assert nodes_wanted(queue, [BUSY, IDLE], [NEW] * 5) == wanted


def test_idle_nodes_are_kept_for_a_group_that_waits_and_for_a_requested_size():
    nodes = [BUSY, IDLE, IDLE, Capacity({"CPU": 8}, {}, {"CPU": 8})]
    assert spoken_for(Queue(groups=[([GPU] * 16, "PACK")]), nodes) == {0, 1, 2}
    assert spoken_for(Queue(sizes=[(GPU, 5)]), nodes) == {0, 1}


def test_only_what_no_added_node_could_run_is_impossible():
    assert not judge([GPU] * 12, "PACK", [BUSY], 1, [NEW] * 2).impossible
    never = judge([GPU] * 13, "PACK", [BUSY], 1, [NEW] * 2)
    assert never.impossible and never.reason == "with --max-nodes, the whole cluster has 12 GPUs"


@pytest.mark.parametrize("scheduler", ["slurm", "pbs"])
def test_a_day_of_a_thousand_nodes_behind_a_slow_queue(scheduler):
    site = Site(2, scheduler, waits=(60, 1200), max_nodes=1000, release_after=300)
    noise, rises, level = random.Random(1), 0, 0
    for hour, wanted in enumerate([0, 40, 1500, 1500, 1500, 1500, 300, 300, 5, 0, 0, 700] * 2):
        rises, level = rises + max(0, min(wanted, 1000) - level), min(wanted, 1000)
        for _ in range(30):
            site.work = round(wanted * noise.uniform(0.9, 1))
            assert site.pass_time(120, step=30).nodes_held <= 1000
        if hour % 12 == 5:
            assert site.nodes_held == 1000
        if hour % 12 == 10:
            assert site.nodes_held <= 2 and not site.queued
    assert site.now == DAY and not site.outcome
    assert site.came <= 1.2 * rises  # no flapping
    assert site.calls[events.AddNodes] <= 150
    assert site.calls.total() <= DAY / 120


@given(
    st.sampled_from(["slurm", "pbs"]),
    st.lists(st.tuples(st.integers(0, 12), st.sampled_from([1, 4, 12, 40])), max_size=15),
    st.integers(1, 3),
    st.integers(0, 99),
)
def test_any_demand_keeps_within_the_limits_and_leaves_nothing_behind(scheduler, phases, fewest, seed):
    site = Site(3, scheduler, waits=(0, 30), seed=seed, max_nodes=8, min_nodes=fewest, release_after=10)
    for site.work, seconds in phases:
        site.pass_time(seconds)
        assert fewest <= len(site.policy.members.nodes) <= 8 and len(site.queued) <= scale_up.MOST_WAITING
    site.work = 0
    site.pass_time(200, step=2)
    assert (site.nodes_held, site.queued, site.outcome) == (fewest if scheduler == "slurm" else 3, {}, None)
    assert site.calls[events.AddNodes] <= 1 + site.now / scale_up.BETWEEN_SUBMISSIONS
    assert site.calls[events.Shrink] <= 1 + site.now / scale_down.BETWEEN_SHRINKS


def test_demand_that_comes_and_goes_is_answered_ever_more_slowly():
    site = Site(waits=(DAY, DAY), max_nodes=9)
    for _ in range(100):
        for site.work in (9, 1):
            site.pass_time(30)
    assert 1 <= site.calls[events.CancelJobs] <= site.calls[events.AddNodes] <= 12


def test_a_scheduler_that_refuses_is_asked_a_few_times_and_then_ray_is_told():
    site = Site(max_nodes=9)
    site.work, site.refusal = 9, "no such account"
    site.pass_time(7200, step=5)
    assert (site.calls[events.AddNodes], len(site.all(events.StopGrowing))) == (scale_up.MOST_FAILURES, 1)
    assert all("no such account" in it.text for it in site.all(events.Say))


@pytest.mark.parametrize("fault", ["they die", "they do not fit"])
def test_useless_nodes_are_not_asked_for_without_end(fault):
    site = Site(max_nodes=2, release_after=60)
    site.work, site.added_nodes_fit = 2, fault == "they die"
    for _ in range(720):
        site.pass_time(10, step=5)
        for member in site.policy.members.nodes[1:] if site.added_nodes_fit else ():
            site.tell(events.Lost(member, GONE, is_gone=True))
    assert (site.calls[events.AddNodes], len(site.all(events.StopGrowing))) == (scale_up.MOST_FAILURES, 1)


def test_an_added_job_waits_for_nothing_that_the_first_did():
    first = Settings(
        sbatch=("--qos=high -d singleton", "begin=16:00 -C 'a&b'"), qsub=("-W depend=after:1 -l x=1", "-a 1200")
    )
    added = for_another_job(first, {"_RAYRIG_PYTHON": "/env/python"})
    assert (added.sbatch, added.qsub, added.python) == (("--qos=high", "-C 'a&b'"), ("-l x=1",), "/env/python")


def test_a_node_that_leaves_as_the_attempt_ends_holds_nothing_up():
    for outcome in (events.CommandEnded(Outcome(1, "failed")), events.StacksShown(Outcome(125, "stalled"))):
        site = Site(2, restarts=1)
        leaver = site.pass_time(1).policy.members.nodes[1]
        site.policy.decide(events.AskedToGiveBack(Watch(), "n1"), site.now)
        answer = events.Answered(site.policy.members.head, HealthCheck())
        for event in (outcome, answer, events.Lost(leaver, GONE, is_gone=True), events.AttemptStopped()):
            site.tell(event)
        assert site.pass_time(10).outcome.status == outcome.outcome.status


def test_an_added_node_is_drained_before_its_limit_and_replaced():
    site = Site(limit=600, max_nodes=2)
    site.work = 2
    site.pass_time(520)
    (drain,) = site.all(Drain)
    assert 600 < drain.ends_at < 610
    assert ([it.name for it in site.policy.members.nodes], site.policy.scale_down.given_back) == (["n0", "a1"], 0)


def test_nodes_that_slurm_will_not_take_back_are_recalled_and_it_is_not_asked_again():
    site = Site(4, release_after=10)
    site.work, site.shrink_trouble = 3, "not supported"
    site.pass_time(30).work = 0
    site.pass_time(100)
    assert (site.calls[events.Shrink], site.all(events.Recall)) == (1, [events.Recall("n3")])
    assert (len(site.policy.members.nodes), site.all(events.GaveBack)) == (3, [])


@pytest.mark.parametrize(
    ("host", "refusal"), [("n2.site", None), ("n0", "it is the head"), ("n1", "it is in use"), ("n9", "it is none of")]
)
def test_a_user_gives_a_node_back(host, refusal):
    site, asker = Site(3), Watch()
    site.work = 2
    site.pass_time(1).tell(events.AskedToGiveBack(asker, host))
    (answer,) = (it.message for it in site.pass_time(5).all(events.Send) if it.to is asker)
    assert answer.refusal.startswith(refusal) if refusal else answer == GivenBack()
    assert (site.nodes_held, len(site.policy.members.nodes)) == (3, 3) if refusal else site.nodes_held == 2


def test_an_attempt_that_needs_the_nodes_that_were_given_back_gets_a_new_job():
    site = Site(3, release_after=10, restarts=1)
    site.pass_time(30).tell(events.StacksShown(Outcome(125, "stalled")))
    assert site.nodes_held == 1 and is_requeued(site.policy, site.outcome, site.now)


def period(*reserved, seconds=100, measured=0, **avoidable):
    gpus = [Tally(held=seconds, reserved=it * seconds, measured=measured) for it in reserved]
    return Period(
        host="n", start=0, end=seconds, gpus=gpus, avoidable={f"--{flag}": it for flag, it in avoidable.items()}
    )


@pytest.mark.parametrize(
    ("periods", "flag", "seconds"),
    [
        ([period(1, 1, 0, 0), period(0.5, 0, 0, 0)], "--gpus 2", 400),
        ([period(1, 1, 1, 0), period(0, 0, 0, 0, idle=400)], "--idle", 400),
        ([period(0, 0, measured=100)], "--gpus 0", 200),
        ([period(0, 0)], None, 0),
        ([period(1, 1, idle=10)], None, 0),
        ([period(1, 0, seconds=5)], None, 0),
    ],
)
def test_the_flag_that_would_have_saved_most(periods, flag, seconds):
    waste = Waste()
    for it in periods:
        waste.add(it)
    saving = waste.largest_saving()
    assert (saving.flag == flag and math.isclose(saving.gpu_hours * 3600, seconds)) if flag else saving is None


def test_a_cluster_that_has_shrunk_by_choice_outlives_an_added_node():
    site = Site(3, release_after=10, max_nodes=3).pass_time(60)
    site.work = 2
    site.pass_time(60)
    (added,) = site.policy.members.nodes[1:]
    site.tell(events.Lost(added, GONE, is_gone=True))
    assert added.join.added and not site.outcome
