import pytest

from rayrig._adapter.demand import Capacity, Request, judge

NODES = [Capacity({"CPU": 8, "GPU": 4}, {"zone": "a"}), Capacity({"CPU": 32}, {})]


@pytest.mark.parametrize(
    ("bundles", "strategy", "reason"),
    [
        ([Request({"GPU": 4})], "", None),
        ([Request({"GPU": 5})], "", "the largest node has 4 GPUs"),
        ([Request({"GPU": 1, "CPU": 16})], "", "the largest node has 4 GPUs, 8 CPUs"),
        ([Request({"CPU": 1}, [("zone", True, ["b"])])], "", "those labels"),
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
