"""The states of AMD's driver, and its files on the newer GPUs."""

import errno

import pytest
from support import machines

from rayrig._gpus import amd, meters
from rayrig._gpus.products import INTEGRATED_GFX, amd_product, gfx_name

INACCESSIBLE = "Query currently inaccessible\n"


def first_gpu(folder, machine):
    root = machines.write(folder / "machine", machines.MACHINES[machine])
    return amd.discover(root).gpus[0], root


@pytest.mark.parametrize(
    ("files", "errors"),
    [
        ({}, 0),
        ({"umc_err_count": "ue: 2\nce: 9\n", "gfx_err_count": "ue: 1\nce: 0\n"}, 3),
        ({"aca_umc": "ue: 1\nce: 9\nde: 2\n", "aca_gfx": "ue: 4\nce: 0\nde: 0\n"}, 7),
        ({"umc_err_count": "ue: 0\nce: 0\nde: 1\n"}, 1),
        ({"umc_err_count": INACCESSIBLE, "gfx_err_count": "ue: 1\nce: 0\n"}, None),
    ],
)
def test_both_families_of_error_counters_are_read(tmp_path, files, errors):
    gpu, root = first_gpu(tmp_path, "mi300x-vf")
    (ras := machines.device_folder(root, gpu.pci) / "ras").mkdir()
    for name, text in files.items():
        (ras / name).write_text(text)
    assert meters.uncorrectable_errors(gpu, root) == errors


@pytest.mark.parametrize(("machine", "used"), [("mi300a", 3 << 30), ("strix-halo", 3 << 30), ("mi300x-vf", 0)])
def test_an_apus_memory_is_that_of_its_processes(tmp_path, machine, used):
    gpu, root = first_gpu(tmp_path, machine)
    if machine == "mi300a":
        (machines.device_folder(root, gpu.pci) / "mem_info_vram_used").unlink()
    for pid in (1, 2):
        (folder := root / machines.KFD / f"proc/{pid}").mkdir()
        (folder / f"vram_{gpu.kfd_id}").write_text(f"{pid << 30}\n")
    assert meters.meter_of(gpu, root)().memory_used == used


@pytest.mark.parametrize("refusals", [{"kfd": errno.EINVAL}, {"renderD129": 133}])
def test_a_reset_is_told_from_a_job_that_lacks_a_gpu(tmp_path, monkeypatch, refusals):
    _, root = first_gpu(tmp_path, "mi210x8")
    errors = {"renderD128": errno.EPERM}
    monkeypatch.setattr(amd, "open_error", lambda device: errors.get(device.name, 0))
    assert amd.refusal(root) == 0
    errors |= refusals
    assert amd.refusal(root) in amd.OF_A_RESET


def test_the_newest_products_are_known():
    assert {gfx_name(it) for it in (110504, 110700, 110701)} <= INTEGRATED_GFX
    assert "Instinct MI4" in amd_product(0xFFFF, gfx_name(120500)).model
