"""What a worker sees when a library switches Ray's masking off. CI runs this on each supported Ray.

The real verl and vLLM rely on it: see tests/frameworks.
"""

import pytest
from support.lab import run
from support.machines import PCI

PART_OF_A_NODE = "ROCR_VISIBLE_DEVICES=6,3"
SHARE = [PCI[3], PCI[6]]


def check_ids_are_both_indices_and_masks(holders):
    assert [holder["sees"] for holder in holders] == [SHARE, SHARE]
    assert [holder["id"] for holder in holders] == ["0", "1"]
    assert [holder["as a mask"] for holder in holders] == [[gpu] for gpu in SHARE]
    assert [len(holder["masks"]) for holder in holders] == [1, 1]  # verl and vLLM refuse two that disagree


@pytest.mark.lab
@pytest.mark.parametrize(("variable", "who"), [("hip", "job"), ("rocr", "holders")])
def test_the_switch_in_a_runtime_env(variable, who):
    script = run(f"{PART_OF_A_NODE} rayrig run --gpu-env {variable} -- python $P/noset.py {who} helper")
    switched, ordinary = script.succeeds().results(2)
    check_ids_are_both_indices_and_masks(switched["holders"])
    assert switched["helper"] == (SHARE if who == "job" else None)
    assert [holder["sees"] for holder in ordinary["holders"]] == [[gpu] for gpu in SHARE]
    assert ordinary["helper"] == SHARE


@pytest.mark.lab
def test_the_switch_in_the_environment_of_the_cluster():
    switch = "RAY_EXPERIMENTAL_NOSET_HIP_VISIBLE_DEVICES=1"
    seen = run(f"{PART_OF_A_NODE} {switch} rayrig run -- python $P/noset.py helper").result()
    check_ids_are_both_indices_and_masks(seen["holders"])
    assert seen["helper"] == SHARE
