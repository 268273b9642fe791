"""Which GPUs each process really has, asked of AMD's own runtime. CI runs this on each supported Ray."""

import pytest
from support.lab import WITH_AMDSMI, gpus_by_host, one_each, run, sh
from support.machines import MACHINES, PCI

CENSUS = "rayrig run -- python $P/census.py"


@pytest.mark.lab
@pytest.mark.parametrize(
    ("amdsmi", "flags"), [("", ""), (WITH_AMDSMI, "--gpu-env rocr --no-fork")], ids=["forked", "plain"]
)
def test_each_task_and_actor_sees_exactly_its_own_gpus(amdsmi, flags):
    allocation = [PCI[i] for i in (2, 3, 5, 6)]
    script = run(f"{amdsmi} ROCR_VISIBLE_DEVICES=2,3,5,6 rayrig run {flags} -- python $P/isolation.py")
    seen = script.result()
    assert seen["driver"] == allocation
    assert seen["no gpu"]["sees"] == seen["none after gpu"]["sees"] == []
    holders = [seen["gpu after none"], seen["own path"], *seen["mixed"], *seen["group"]]
    assert [len(holder["sees"]) for holder in holders] == [1, 1, 2, 1, 1, 1, 1, 2]
    for holder in holders:
        assert holder["sees"] == [PCI[int(id)] for id in holder["ids"]]
        assert holder["masks"] == dict.fromkeys(["ROCR"] if flags else ["HIP", "CUDA"], ",".join(holder["ids"]))
    two, half, other_half, one = (holder["sees"] for holder in seen["mixed"])
    assert half == other_half
    assert sorted(two + half + one) == sorted(allocation)
    assert len({pci for holder in seen["group"] for pci in holder["sees"]}) == 3
    assert ("--gpu-env rocr keeps it" in script.err) == (not flags)


@pytest.mark.lab
def test_a_reused_worker_is_never_on_a_stale_gpu():
    seen = run(f"{WITH_AMDSMI} HIP_VISIBLE_DEVICES=0,1 rayrig run --cpus 4 -- python $P/reused_worker.py").result()
    assert all(len(task) == 1 and task != seen["held"] for task in seen["tasks"]), seen


@pytest.mark.lab
def test_a_worker_whose_devices_are_fixed_serves_no_lease_with_others():
    eager = "mkdir eager; echo 'import labgpu; labgpu.visible()' >eager/sitecustomize.py"
    seen = run(f"{eager}; HIP_VISIBLE_DEVICES=0,1 rayrig run -- python $P/fixed_devices.py").result()
    first, second = seen.pop("none")
    assert first == second and first["sees"] == []  # such a worker is still good for tasks without a GPU
    assert "had started a GPU runtime in the worker before" in seen.pop("started too early")
    assert [it["sees"] for it in seen.values()] == [[PCI[int(it["ids"][0])]] for it in seen.values()]
    assert seen["first child"] != seen["second child"]


@pytest.mark.lab
@pytest.mark.parametrize(("train_v2", "gpu_env"), [(0, "cuda"), (1, "hip")])
def test_train_workers_get_their_devices(train_v2, gpu_env):
    command = f"rayrig run --cpus 4 --gpu-env {gpu_env} -- python $P/train_devices.py"
    used = run(f"RAY_TRAIN_V2_ENABLED={train_v2} ROCR_VISIBLE_DEVICES=1,2,3 {command}").result()
    assert sorted(used) == sorted(PCI[1:4])


@pytest.mark.lab(LAB_MACHINE="mi300x-vf")
def test_a_virtual_function_is_scheduled_by_its_products_name():
    seen = run("rayrig run -- python $P/by_type.py AMD-Instinct-MI300X-OAM").result()
    assert seen == [[MACHINES["mi300x-vf"][0].pci]] * 2


@pytest.mark.lab
def test_stacked_masks_are_divided_among_nodes():
    masks = "ROCR_VISIBLE_DEVICES=4,5,6 HIP_VISIBLE_DEVICES=2,0"
    census = run(f"{masks} rayrig run --nodes 2 -- python $P/census.py").result()
    assert (census["nodes"], gpus_by_host(census)) == (2, one_each(node1=[4, 6]))


@pytest.mark.lab
def test_isolation_holds_with_a_hip_that_ignores_cudas_variable():
    deaf = "mkdir deaf; cp $P/deaf_to_cuda.py deaf/sitecustomize.py; export PYTHONPATH=deaf:$PYTHONPATH"
    narrowed = "CUDA_VISIBLE_DEVICES=2 python -m labgpu >narrowed"
    command = f"sh -c '{narrowed} && python $P/census.py && python $P/train_devices.py'"
    script = run(f"{deaf}; ROCR_VISIBLE_DEVICES=1,2,3 rayrig run --cpus 4 -- {command}")
    census, used = script.succeeds().results(2)
    assert gpus_by_host(census) == one_each(node1=[1, 2, 3]) and sorted(used) == sorted(PCI[1:4])
    assert sh("cat /home/alice/narrowed") == f'["{PCI[2]}"]'
