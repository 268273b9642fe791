import errno
from types import SimpleNamespace

import pytest
from support.machines import MACHINES, MI210, PCI, Card, write

from rayrig._base.settings import Settings
from rayrig._base.units import GIB
from rayrig._gpus import amd, nvidia
from rayrig._gpus.inventory import in_slot_order, take_inventory
from rayrig._gpus.products import nvidia_ray_type


@pytest.fixture
def inventory(tmp_path, monkeypatch):
    monkeypatch.setattr(nvidia, "load_nvml", lambda: None)

    def take(cards=MI210, settings=None, **environ):
        if not (tmp_path / "sys").exists():
            write(tmp_path, cards)
        return take_inventory(settings or Settings(), {"RAYRIG_SYSROOT": str(tmp_path), **environ})

    return take


def test_gpus_come_in_the_runtimes_order_with_both_numbers(inventory):
    gpus = inventory().gpus
    assert [gpu.pci for gpu in gpus] == PCI
    assert [gpu.smi_index for gpu in gpus] == [3, 2, 0, 1, 7, 6, 4, 5]
    last = gpus[7]
    assert (last.model, last.gfx, last.memory, last.numa_node, last.island) == (
        "AMD Instinct MI210",
        "gfx90a",
        64 * GIB,
        1,
        1,
    )


def test_partitions_are_gpus(inventory):
    gpus = inventory(MACHINES["mi300x-qpx"]).gpus
    assert [(gpu.pci, gpu.partition, gpu.memory) for gpu in gpus[:2]] == [
        ("0000:15:00.0", 0, 48 * GIB),
        ("0000:15:00.1", 1, 48 * GIB),
    ]
    assert len({gpu.key for gpu in gpus}) == 8


def test_an_unknown_id_is_usable(inventory):
    (gpu,) = inventory([Card(1, 0x7777, 125000)]).gpus
    assert (gpu.model, gpu.ray_type) == ("AMD gfx12320 (device 0x7777)", "AMD-gfx12320")


def test_an_integrated_gpu_is_left_out_beside_a_discrete_one(inventory):
    found = inventory(MACHINES["desktop"])
    assert [gpu.model for gpu in found.gpus] == ["AMD Radeon RX 7900"]
    assert "--integrated-gpus" in found.hidden[0].reason
    assert len(inventory(settings=Settings(integrated_gpus=True)).gpus) == 2
    assert [gpu.integrated for gpu in inventory(HIP_VISIBLE_DEVICES="1").gpus] == [True]


def test_a_device_absent_from_a_container_takes_no_number(inventory, tmp_path):
    inventory()
    (tmp_path / "dev/dri/renderD128").unlink()
    found = inventory(ROCR_VISIBLE_DEVICES="0")
    assert [gpu.pci for gpu in found.gpus] == PCI[1:2]
    assert "renderD128 is absent" in found.hidden[0].reason


@pytest.mark.parametrize(
    ("device", "error", "left", "said"),
    [
        ("renderD130", errno.EPERM, 7, "device cgroup"),
        ("renderD130", errno.EACCES, 0, "join the group"),
        ("kfd", errno.ENOENT, 0, "--device /dev/kfd"),
    ],
)
def test_devices_that_do_not_open(inventory, monkeypatch, device, error, left, said):
    monkeypatch.setattr(amd, "open_error", lambda path: error * (path.name == device))
    found = inventory()
    assert len(found.gpus) == left
    assert said in found.hidden[0].reason


@pytest.mark.parametrize(
    ("environ", "left", "said"),
    [
        ({"ROCR_VISIBLE_DEVICES": "2,3", "CUDA_VISIBLE_DEVICES": "2,3"}, [2, 3], "read as one mask"),
        ({"ROCR_VISIBLE_DEVICES": "2,3", "HIP_VISIBLE_DEVICES": "3"}, [], "HIP_VISIBLE_DEVICES='3' leaves no GPU"),
        ({"CUDA_VISIBLE_DEVICES": ""}, [], "CUDA_VISIBLE_DEVICES='' leaves no GPU"),
        ({"RAY_EXPERIMENTAL_NOSET_HIP_VISIBLE_DEVICES": "1"}, range(8), "NOSET_HIP_VISIBLE_DEVICES is set"),
    ],
)
def test_inherited_variables_are_remarked_on(inventory, environ, left, said):
    found = inventory(**environ)
    assert [gpu.index for gpu in found.gpus] == list(left)
    assert said in " ".join(found.notices + found.warnings)


def test_slots_keep_xgmi_neighbours_together(inventory):
    assert [gpu.index for gpu in in_slot_order(inventory(MACHINES["interleaved"]).gpus)] == [0, 2, 1, 3]


class TwoA100s:
    """NVML's answers on a machine whose second card is split in two by MIG."""

    class NVMLError(Exception):
        pass

    nvmlInit = nvmlShutdown = staticmethod(lambda: None)
    nvmlDeviceGetCount = staticmethod(lambda: 2)
    nvmlDeviceGetHandleByIndex = staticmethod(lambda index: f"GPU-{index}{index}aa")
    nvmlDeviceGetUUID = staticmethod(lambda handle: handle)
    nvmlDeviceGetName = staticmethod(lambda handle: "NVIDIA A100-SXM4-40GB")
    nvmlDeviceGetPciInfo = staticmethod(lambda handle: SimpleNamespace(domain=0, bus=7 + int(handle[4]), device=0))
    nvmlDeviceGetMemoryInfo = staticmethod(lambda handle: SimpleNamespace(total=(20 if "MIG" in handle else 40) * GIB))
    nvmlDeviceGetMigMode = staticmethod(lambda handle: [int(handle[4])] * 2)
    nvmlDeviceGetMaxMigDeviceCount = staticmethod(lambda handle: 7)

    def nvmlDeviceGetMigDeviceHandleByIndex(self, handle, slot):
        if slot > 1:
            raise self.NVMLError("Not Found")
        return f"MIG-{slot}{slot}bb"


@pytest.mark.parametrize(
    ("mask", "left"),
    [
        (None, ["GPU-00aa", "MIG-00bb", "MIG-11bb"]),
        ("MIG-11,0", ["MIG-11bb", "GPU-00aa"]),
        ("GPU-00", ["GPU-00aa"]),
        ("0,0", []),
    ],
)
def test_nvidia_with_mig_and_uuid_masks(inventory, monkeypatch, mask, left):
    monkeypatch.setattr(nvidia, "load_nvml", TwoA100s)
    found = inventory([], **({"CUDA_VISIBLE_DEVICES": mask} if mask else {}))
    assert [gpu.uuid for gpu in found.gpus] == left


def test_an_nvidia_driver_that_fails_midway_leaves_no_gpu_and_a_warning(monkeypatch, tmp_path):
    class Failing(TwoA100s):
        def nvmlDeviceGetCount(self):
            raise self.NVMLError("GPU is lost")

        nvmlShutdown = nvmlDeviceGetCount

    monkeypatch.setattr(nvidia, "load_nvml", Failing)
    found = nvidia.discover(tmp_path)
    assert (found.gpus, found.warnings) == ((), ("NVIDIA's driver has stopped answering: GPU is lost",))


@pytest.mark.parametrize(
    ("model", "name"), [("NVIDIA A100-SXM4-40GB", "A100"), ("Tesla T4", "T4"), ("NVIDIA H100 80GB HBM3", "H100")]
)
def test_nvidia_types_have_rays_names(model, name):
    assert nvidia_ray_type(model) == name
