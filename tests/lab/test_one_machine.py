"""GPU machines of several kinds, with AMD's runtime as the judge."""

from pathlib import Path

import pytest
from support.lab import firewall, gpus_by_host, one_each, run, sh
from support.machines import MACHINES, PCI, write
from support.running import OUTSIDE_DATA

CAPTURES = [
    pytest.param(path.name, marks=pytest.mark.lab(LAB_MACHINE=path)) for path in OUTSIDE_DATA.glob("machines/mi*")
]
GENERATED = [pytest.param(name, marks=pytest.mark.lab(LAB_MACHINE=name)) for name in ("mi210x8", "mi300x-qpx")]


@pytest.mark.parametrize("machine", [*GENERATED, *CAPTURES])
def test_discovery_agrees_with_hip(machine):
    for masks in ("", "ROCR_VISIBLE_DEVICES=5,1,7 HIP_VISIBLE_DEVICES=2,0"):
        found = [gpu["pci"] for gpu in run(f"{masks} rayrig gpus --json").json()["gpus"]]
        assert found == run(f"{masks} python -m labgpu").json() != []


@pytest.mark.lab
def test_all_gpus_are_used_without_amdsmi():
    script = run("rayrig run -- python $P/census.py")
    assert gpus_by_host(script.result()) == one_each(node1=range(8))
    assert "8 x AMD Instinct MI210" in script.err


@pytest.mark.lab
def test_a_script_that_sizes_ray_joins_and_a_repeated_mask_is_one():
    script = run("ROCR_VISIBLE_DEVICES=2,3 HIP_VISIBLE_DEVICES=2,3 rayrig run -- python $P/actor_and_task.py")
    assert sorted(worker["sees"] for worker in script.result()) == sorted([pci] for pci in PCI[2:4])
    assert "read as one mask" in script.err


@pytest.mark.lab
def test_a_scripts_mask_counts_within_the_inherited_one_also_outside_ray():
    look = "import json, labgpu; print('RESULT', json.dumps(labgpu.visible()))"
    remotely = "ray.get(ray.remote(num_gpus=1)(lambda: labgpu.visible()).remote())"
    in_a_task = f"import ray; {look.replace('labgpu.visible()', remotely)}"
    lines = [
        f'CUDA_VISIBLE_DEVICES=0 python -c "{look}"',
        f"HIP_VISIBLE_DEVICES=1 python -c \"import os; assert os.getenv('CUDA_VISIBLE_DEVICES') == '5'; {look}\"",
        f'ROCR_VISIBLE_DEVICES=5 python -c "{look}"',
        f'CUDA_VISIBLE_DEVICES=5 python -c "{look}"',
        f"python -c \"import os; os.environ['CUDA_VISIBLE_DEVICES'] = '0'; {look}\"",
        f'CUDA_VISIBLE_DEVICES=1 python -c "{in_a_task}"',
        f'ROCR_VISIBLE_DEVICES=4 python -c "{in_a_task}"',
    ]
    Path("/home/alice/job.sh").write_text("\n".join(lines))
    script = run("ROCR_VISIBLE_DEVICES=4,5 rayrig run -- sh -e job.sh").succeeds()
    assert script.results() == [[PCI[it]] for it in (4, 5, 5, 5, 4, 5, 4)]


@pytest.mark.lab(LAB_MACHINE="interleaved")
def test_two_gpus_are_xgmi_neighbours():
    task = "ray.remote(num_gpus=2)(lambda: labgpu.visible())"
    program = f"import ray, labgpu, json; print(json.dumps(ray.get({task}.remote())))"
    islands = {card.pci: card.island for card in MACHINES["interleaved"]}
    first, second = run(f"rayrig run -- python -c '{program}'").json()
    assert islands[first] == islands[second]


@pytest.mark.lab
def test_a_rehearsal_reaches_no_real_gpu():
    script = run("rayrig run --rehearse mi250x:2 -- python $P/census.py")
    assert script.result()["gpus"] == {"node1": [[], []]}


@pytest.mark.lab
def test_preloading_a_module_that_starts_the_gpu_runtime_is_refused():
    script = run("echo 'import labgpu; labgpu.visible()' > eager.py; rayrig run --preload eager -- echo ran")
    assert (script.wait(), script.out) == (125, "")
    assert "--preload refuses eager: importing it starts a GPU runtime" in script.err


@pytest.mark.lab
def test_a_gpu_worker_is_bound_to_the_cores_near_its_gpu():
    root = write("/home/machine", MACHINES["mi210x8"])  # whose NUMA node 1 is core 1
    sh(f"chmod -R a+rwX {root}; on node1 mount --bind {root}/sys/devices/system/node /sys/devices/system/node")
    (seen,) = run("HIP_VISIBLE_DEVICES=4 rayrig run --bind-cores -- python $P/environment.py").result()
    assert seen["cores"] == [1]


@pytest.mark.lab
def test_a_small_dev_shm_is_named_and_survived():
    sh("on node1 mount -o remount,size=64m /dev/shm")
    script = run("rayrig run --gpus 0 -- python $P/everywhere.py")
    assert script.result() == ["node1"]
    assert "/dev/shm has only 64 MiB free" in script.err


@pytest.mark.lab
def test_nothing_is_sent_beyond_the_machine():
    """Not by the dashboard either, which in stock Ray asks three clouds' metadata services."""
    firewall("node1", "output", "oifname != lo skuid alice counter drop")
    sh("on node1 ip route add default via 10.77.0.1")
    assert run("rayrig run --gpus 0 -- python $P/dashboard_apis.py").result()["page"] == 200
    assert "counter packets 0 " in sh("on node1 nft list ruleset")
