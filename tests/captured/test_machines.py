"""The topologies of real machines, and the masks that were measured on them."""

import errno
import json

import msgspec
import pytest
from support import machines

from rayrig._base.settings import Settings
from rayrig._gpus import amd, masks, recording
from rayrig._gpus.inventory import take_inventory


def test_the_model_agrees_with_every_measured_case(outside_data, tmp_path, monkeypatch):
    checked = 0
    for name, measured in json.loads((outside_data / "visibility.json").read_text())["machines"].items():
        root = machines.unpack(tmp_path / name, outside_data / f"machines/{name}.tar.gz")
        addresses = [gpu["bdf"] for gpu in measured["gpus"]]
        healthy = amd.discover(root).gpus
        for case in measured["cases"]:
            faults = {
                f"renderD{minor}": getattr(errno, variable.removeprefix("FAKEKFD_"))
                for variable, minors in case["env"].items()
                if variable.startswith("FAKEKFD_")
                for minor in minors.split(",")
            }
            with monkeypatch.context() as patch:
                patch.setattr(amd, "open_error", lambda device, faults=faults: faults.get(device.name, 0))
                gpus = amd.discover(root).gpus if faults else healthy
            for runtime, model in (("rocr", masks.visible_to_rocr), ("hip", masks.visible_to_hip)):
                seen = [addresses.index(gpus[i].pci) for i in model(case["env"], [gpu.uuid for gpu in gpus])]
                assert seen == case[runtime].get("gpus", []), (name, runtime, case)
            checked += 1
    assert checked == 138


@pytest.mark.parametrize("name", ["mi210x8", "mi300x-cpx", "mi308x-cpx"])
def test_captured_machines_survive_the_round_trip(outside_data, tmp_path, name):
    real = amd.discover(machines.unpack(tmp_path / "machine", outside_data / f"machines/{name}.tar.gz"))
    (tmp_path / "machine.json").write_bytes(msgspec.json.encode(recording.of_machine(real, {})))
    replayed = take_inventory(Settings(rehearse="machine.json"), {})
    assert [(gpu.pci, gpu.model, gpu.island) for gpu in replayed.gpus] == [
        (gpu.pci, gpu.model, gpu.island) for gpu in real.gpus
    ]


@pytest.mark.parametrize(("name", "count"), [("mi210x8", 8), ("mi300x-cpx", 63), ("mi308x-cpx", 32), ("vega10", 2)])
def test_captured_machines(outside_data, tmp_path, name, count):
    gpus = amd.discover(machines.unpack(tmp_path, outside_data / f"machines/{name}.tar.gz")).gpus
    assert len(gpus) == count
    assert all(gpu.memory and gpu.numa_node is not None for gpu in gpus)
