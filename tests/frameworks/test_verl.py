"""The real verl's worker groups, on HIP 7."""

import pytest
from support.frameworks import first_gpu_of_node2_taken, gpus_of, using
from support.lab import Batch, run


def check(workers, *, each_sees, **expected):
    assert gpus_of(workers) == expected
    assert {(worker["sees"], worker["peers"]) for worker in workers} == {(each_sees, len(workers))}


@pytest.mark.lab(2)
def test_two_slurm_nodes_without_the_switch_and_with_it_in_ray_kwargs():
    with first_gpu_of_node2_taken():
        job = Batch(using("verl") + "rayrig run -- python $P/verl_group.py 2 plain switch", "-N2 -c6 --gpus-per-node=2")
        plain, switched = job.succeeds().results(2)
    check(plain, each_sees=1, node1=[0, 1], node2=[1, 2])
    check(switched, each_sees=2, node1=[0, 1], node2=[1, 2])


@pytest.mark.lab
@pytest.mark.parametrize(
    ("switch", "each_sees"),
    [("", 1), ("RAY_EXPERIMENTAL_NOSET_HIP_VISIBLE_DEVICES=1", 2)],
    ids=["without the switch", "with the switch of its ROCm image"],
)
def test_part_of_a_node(switch, each_sees):
    command = f"ROCR_VISIBLE_DEVICES=6,3 {switch} rayrig run --cpus 6 -- python $P/verl_group.py 2 plain"
    check(run(using("verl") + command).result(), each_sees=each_sees, node1=[3, 6])


@pytest.mark.lab
def test_two_clusters_send_weights_through_sockets_of_their_own():
    command = "rayrig run --gpus 1 -- python $P/verl_socket.py"
    both = run(using("verl") + f"{command} && {command}").succeeds()
    first, second = (set(line.split()) for line in both.out.splitlines() if line.startswith("ipc:"))
    assert len(first) == len(second) == 1 and first != second
