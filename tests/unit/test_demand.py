import pytest

from rayrig._ray.demand.pending import judge
from rayrig._ray.demand.requests import Capacity, Request
from rayrig._ray.demand.stuck import Wait, Waiter, Work, blocked

NODES = [Capacity({"CPU": 8, "GPU": 4, "accelerator_type:MI210": 1}, {"zone": "a"}), Capacity({"CPU": 32}, {})]


@pytest.mark.parametrize(
    ("bundles", "strategy", "reason"),
    [
        ([Request({"GPU": 4})], "", None),
        ([Request({"GPU": 5})], "", "the largest node has 4 GPUs"),
        ([Request({"GPU": 1, "CPU": 16})], "", "the largest node has 8 CPUs, 4 GPUs"),
        ([Request({"CPU": 1}, [("zone", True, ["b"])])], "", "those labels; zone is a here"),
        ([Request({"accelerator_type:H100": 0.001, "GPU": 1})], "", "the types here are MI210"),
        ([Request({"CPU": 20}, [("zone", False, ["a"])])], "", None),
        ([Request({"GPU": 1})] * 4, "PACK", None),
        ([Request({"GPU": 1})] * 5, "PACK", "the whole cluster has 4 GPUs"),
        ([Request({"CPU": 17})] * 2, "PACK", "room for only 1"),
        ([Request({"CPU": 8})] * 5, "STRICT_PACK", "one node needs 40 CPUs"),
        ([Request({"CPU": 1})] * 3, "STRICT_SPREAD", "has 2 nodes"),
    ],
)
def test_what_can_never_run(bundles, strategy, reason):
    pending = judge(bundles, strategy, NODES)
    assert pending.impossible == bool(reason)
    assert (reason or "in use") in pending.reason


def test_what_is_in_use_is_named():
    node = Capacity({"CPU": 32, "GPU": 8}, {}, free={"CPU": 23, "GPU": 8})
    pending = judge([Request({"CPU": 3, "GPU": 1})] * 8, "STRICT_PACK", [node])
    assert pending.reason == "what it needs is in use: 23 CPUs free, of 32 CPUs"


NEVER = judge([Request({"GPU": 5})], "", NODES)
HOPELESS, RUNNING = Work("hopeless", "ours", NEVER), Work("running", "ours", worker="w")


def driver(*ids, **wait):
    return {"ours": Waiter("ours", [Wait(list(ids), **wait)], "program")}


@pytest.mark.parametrize(
    ("waiters", "work", "is_blocked"),
    [
        (driver("hopeless", "running", is_main=True), [HOPELESS, RUNNING], True),
        (driver("hopeless", "running", is_main=True, spare=1), [HOPELESS, RUNNING], False),
        (driver("running", is_main=True), [HOPELESS, RUNNING], False),
        (driver("hopeless"), [HOPELESS, RUNNING], False),
        (driver("hopeless"), [HOPELESS, RUNNING._replace(job="theirs")], True),
        (driver("hopeless"), [HOPELESS, RUNNING._replace(is_shared=True)], True),
        (driver("hopeless", is_main=True), [HOPELESS._replace(job="theirs")], True),
        (driver("queued", is_main=True), [HOPELESS, Work("queued", "ours")], False),
        (driver("next", is_main=True), [HOPELESS, Work("next", "ours", needs_others=True)], True),
        (driver("next"), [HOPELESS._replace(job="theirs"), Work("next", "ours", needs_others=True)], False),
        (driver("running") | {"w": Waiter("ours", [Wait(["hopeless"])])}, [HOPELESS, RUNNING], True),
        (driver("unheard of", is_main=True), [HOPELESS], False),
        ({}, [HOPELESS], False),
    ],
)
def test_only_a_program_that_cannot_go_on_is_blocked(waiters, work, is_blocked):
    assert blocked(waiters, work) == ({"ours": NEVER} if is_blocked else {})
