"""verl and vLLM switch Ray's masking off and choose devices themselves. CI runs this on each supported Ray."""

import pytest
from support.lab import Batch, gpus_by_host, one_each, run
from support.machines import PCI

UPPER_HALF = "ROCR_VISIBLE_DEVICES=4,5,6,7"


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
@pytest.mark.parametrize(
    ("variables", "options"),
    [
        ("RAY_EXPERIMENTAL_NOSET_HIP_VISIBLE_DEVICES=1", ""),  # as in verl's ROCm image
        ("RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES=1", "--gpu-env hip"),
        ("JOB_NOSET=1", ""),
    ],
    ids=["image", "cuda switch", "ray_kwargs"],
)
def test_verl_with_noset_on_part_of_a_node(variables, options):
    script = run(f"{UPPER_HALF} {variables} rayrig run --cpus 12 {options} -- python $P/like_verl.py 4")
    check_verl(script.result(), node1=[4, 5, 6, 7])


@pytest.mark.lab
@pytest.mark.parametrize("variable", ["cuda", "hip", "rocr"])
def test_verl_without_noset_and_then_vllm_on_part_of_a_node(variable):
    both = "python $P/like_verl.py 2 && python $P/like_vllm.py 1"
    script = run(f'ROCR_VISIBLE_DEVICES=6,3 rayrig run --cpus 6 --gpu-env {variable} -- sh -c "{both}"')
    of_verl, of_vllm = script.succeeds().results(2)
    check_verl(of_verl, node1=[3, 6])
    check_vllm(of_vllm, node1=[3, 6])


@pytest.mark.lab(2)
def test_both_across_two_slurm_nodes():
    both = "JOB_NOSET=1 python $P/like_verl.py 2 && python $P/like_vllm.py 3"
    job = Batch(f'rayrig run -- sh -c "{both}"', "-N2 -c6 --gpus-per-node=2")
    of_verl, of_vllm = job.succeeds().results(2)
    check_verl(of_verl, node1=[0, 1], node2=[0, 1])
    check_vllm(of_vllm, node1=[0, 1], node2=[0, 1])
