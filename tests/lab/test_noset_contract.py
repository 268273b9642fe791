"""verl and vLLM switch Ray's masking off and choose devices themselves. CI runs this on each supported Ray."""

from pathlib import Path

import pytest
from support.lab import Batch, gpus_by_host, one_each, run
from support.machines import PCI


def check_verl(replicas, **expected):
    trainers = {}
    for replica in replicas:
        assert replica["engine"] == replica["trainers"]
        trainers.setdefault(replica["host"], []).extend(map(PCI.index, replica["trainers"]))
    assert {host: sorted(gpus) for host, gpus in trainers.items()} == expected


def check_vllm(result, **expected):
    for way in ("today", "earlier"):
        assert gpus_by_host({"gpus": result[way]}) == one_each(**expected), way


@pytest.mark.lab
def test_verl_with_the_switch_of_its_rocm_image_on_part_of_a_node():
    variables = "ROCR_VISIBLE_DEVICES=4,5,6,7 RAY_EXPERIMENTAL_NOSET_HIP_VISIBLE_DEVICES=1"
    check_verl(run(f"{variables} rayrig run --cpus 12 -- python $P/like_verl.py 4").result(), node1=[4, 5, 6, 7])


@pytest.mark.lab
@pytest.mark.parametrize(
    ("variable", "verl"),
    [("hip", "python"), ("rocr", "python"), ("cuda", "JOB_NOSET=1 python")],
    ids=["hip", "rocr", "the switch in ray_kwargs"],
)
def test_verl_and_then_vllm_on_part_of_a_node(variable, verl):
    both = f"{verl} $P/like_verl.py 2 && python $P/like_vllm.py 1"
    script = run(f'ROCR_VISIBLE_DEVICES=6,3 rayrig run --cpus 6 --gpu-env {variable} -- sh -c "{both}"')
    of_verl, of_vllm = script.succeeds().results(2)
    check_verl(of_verl, node1=[3, 6])
    check_vllm(of_vllm, node1=[3, 6])


@pytest.mark.lab(2)
def test_both_across_two_slurm_nodes():
    both = "python $P/like_verl.py 2 && python $P/like_vllm.py 3"
    # Another job holds the first GPU of node2, so the two nodes number theirs differently.
    other = Batch("echo holding; until [ -e go ]; do sleep 0.1; done", "-w node2 --gpus=1").says("holding")
    job = Batch(f'rayrig run -- sh -c "{both}"', "-N2 -c6 --gpus-per-node=2")
    of_verl, of_vllm = job.succeeds().results(2)
    Path("/home/alice/go").touch()
    other.succeeds()
    check_verl(of_verl, node1=[0, 1], node2=[1, 2])
    check_vllm(of_vllm, node1=[0, 1], node2=[1, 2])
