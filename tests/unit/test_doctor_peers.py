"""How nodes are compared with each other."""

from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from rayrig._doctor.proof import speeds


@given(st.integers(3, 12), st.data(), st.floats(1e3, 1e12), st.sampled_from(["sends", "receives", "both"]))
def test_the_one_slow_link_is_named_at_any_speed_of_the_network(size, data, usual, direction):
    nodes = [f"n{number}." for number in range(size)]
    slow = data.draw(st.sampled_from(nodes))
    transfers = {}
    for pairs in speeds.rounds(nodes):
        assert max(Counter(node for pair in pairs for node in pair).values()) == 1
        for source, target in pairs:
            is_slow = slow in {"sends": [source], "receives": [target], "both": [source, target]}[direction]
            transfers[source, target] = usual * (0.1 if is_slow else data.draw(st.floats(0.5, 1)))
    (finding,) = speeds.judge_links(speeds.of_each_link(transfers))
    assert finding.id == "slow-link" and [node for node in nodes if node in finding.evidence] == [slow]


def test_only_devices_of_one_model_are_compared():
    rates = {"a": ("MI300X", 100.0), "b": ("MI300X", 60.0), "c": ("MI100", 10.0)}
    assert not list(speeds.judge_products(rates))
    (finding,) = speeds.judge_products(rates | {"d": ("MI300X", 6.0)})
    assert finding.id == "slow-node" and "d has 10%" in finding.evidence


def test_a_port_is_missed_only_where_the_peers_have_it_up():
    ports = {"a": {"ib0": True, "ib1": False}, "b": {"ib0": False, "ib1": False}, "c": {"ib0": True}, "d": {}}
    (finding,) = speeds.judge_ports(ports)
    assert finding.id == "port-down" and finding.evidence.endswith(": ib0 on b.")


def test_a_matrix_product_is_timed():
    model, rate = speeds.of_a_matrix_product(None)
    assert model and rate > 0
