"""The sampler, over generated GPU files and real processes."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import threading

import msgspec
import psutil
import pytest
from support import machines
from support.machines import KFD, PCI, device_folder
from support.running import PROGRAMS, until

from rayrig._agent.node import sampler as sampling
from rayrig._base.model.ray_config import NodeSize
from rayrig._gpus import amd

UNSEEN_PID = 1 << 23  # above the kernel's highest


class Rig:
    def __init__(self, folder, machine, monkeypatch):
        self.root, self.notes = machines.write(folder / "machine", machines.MACHINES[machine]), folder / "holders"
        self.notes.mkdir()
        monkeypatch.setenv("RAYRIG_SYSROOT", str(self.root))
        monkeypatch.setattr(sampling, "_TENANTS_INTERVAL", 0)
        monkeypatch.setattr(sampling.lineage, "has_hosts_pids", lambda: False)
        self.gpus = amd.discover(self.root).gpus
        self.sampler = sampling.Sampler("a", "::", NodeSize(cpus=1, memory=1, object_store=1, gpus=self.gpus), folder)

    def sample(self, times=1):
        return [asyncio.run(self.sampler.sample()) for _ in range(times)][-1].gpus

    def write(self, gpu, name, text):
        path = device_folder(self.root, self.gpus[gpu].pci) / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")

    def hold(self, gpu, pid, fraction=1.0, name="Trainer"):
        (self.notes / str(pid)).write_text(
            json.dumps({"kind": "actor", "name": name, "gpus": {self.gpus[gpu].key: fraction}})
        )

    def occupy(self, gpu, pid, size=1 << 30):
        (self.root / KFD / f"proc/{pid}").mkdir(exist_ok=True)
        (self.root / KFD / f"proc/{pid}/vram_{self.gpus[gpu].kfd_id}").write_text(f"{size}\n")


@pytest.fixture
def rig(tmp_path, monkeypatch):
    return Rig(tmp_path, "mi210x8", monkeypatch)


@pytest.fixture
def child():
    with subprocess.Popen(["sleep", "60"]) as process:
        yield process
        process.kill()


def test_figures_belong_to_the_gpu_at_that_address(rig):
    files = {"gpu_busy_percent": 87, "mem_info_vram_used": 5 << 30}
    for name, value in (files | {"hwmon/hwmon4/temp1_input": 61500, "hwmon/hwmon4/power1_input": 410_000_000}).items():
        rig.write(3, name, value)
    gpus = rig.sample(2)
    assert (gpus[3].pci, gpus[3].busy_percent, gpus[3].memory_used) == (PCI[3], 87, 5 << 30)
    assert (gpus[3].celsius, gpus[3].watts) == (61.5, 410)
    assert (gpus[2].busy_percent, gpus[2].celsius, gpus[2].watts) == (0, None, None)


@pytest.mark.parametrize("text", ["", "N/A", "-1", "65535", "9" * 400, "\u0663"])
def test_nonsense_is_unknown_and_never_idle(rig, text):
    rig.write(0, "gpu_busy_percent", text)
    rig.hold(0, os.getpid())
    gpu = rig.sample(3)[0]
    assert (gpu.busy_percent, gpu.flags) == (None, ())


def test_fractions_add_up_and_a_dead_workers_note_counts_for_nothing(rig, child):
    rig.hold(1, os.getpid(), 0.25, name="bad \ud800")
    rig.hold(1, child.pid, 0.5)
    assert msgspec.json.decode(msgspec.json.encode(rig.sample()[1]))["reserved"] == 0.75
    child.kill()
    until(lambda: psutil.Process(child.pid).status() == psutil.STATUS_ZOMBIE, "its death")
    assert rig.sample()[1].reserved == 0.25
    assert [note.name for note in rig.notes.iterdir()] == [str(os.getpid())]


def test_a_note_that_is_being_rewritten_keeps_its_holder(rig):
    rig.hold(0, os.getpid())
    rig.sample()
    (rig.notes / str(os.getpid())).write_text('{"kind": "tri')
    assert rig.sample()[0].reserved == 1


def test_with_the_notes_gone_gpus_are_still_measured_and_nobody_is_accused(rig):
    rig.notes.rmdir()
    rig.write(0, "gpu_busy_percent", 70)
    rig.occupy(0, os.getpid())
    gpu = rig.sample(3)[0]
    assert (gpu.busy_percent, gpu.flags) == (70, ())


def test_a_moments_lag_raises_no_flag(rig):
    rig.hold(0, os.getpid())
    rig.write(1, "gpu_busy_percent", 50)
    assert [gpu.flags for gpu in rig.sample(2)[:3]] == [(), (), ()]
    assert [gpu.flags for gpu in rig.sample()[:3]] == [("idle",), ("unreserved",), ()]


def test_a_holders_child_is_no_intruder_on_its_gpu_but_is_on_the_next(rig, child):
    rig.hold(0, os.getpid())
    rig.occupy(0, child.pid)
    rig.occupy(1, child.pid)
    rig.occupy(2, child.pid, size=4096)
    gpus = rig.sample(3)
    assert ["intruder" in gpu.flags for gpu in gpus[:3]] == [False, True, False]
    assert (gpus[1].processes[0].name, gpus[1].processes[0].memory_used) == ("sleep", 1 << 30)


def test_in_a_container_an_unseen_pid_may_be_the_holder(rig):
    rig.hold(0, os.getpid())
    rig.occupy(0, UNSEEN_PID)
    rig.occupy(1, UNSEEN_PID)
    assert [gpu.processes[0].intruder for gpu in rig.sample()[:2]] == [None, True]
    rig.occupy(0, os.getpid())  # so the driver's pids are ours
    assert [process.intruder for process in rig.sample()[0].processes] == [False, True]


def test_a_cards_one_meter_does_not_accuse_its_first_partition(tmp_path, monkeypatch):
    rig = Rig(tmp_path, "mi300x-qpx", monkeypatch)
    rig.write(0, "gpu_busy_percent", 70)
    rig.hold(2, os.getpid())
    assert [(gpu.busy_percent, gpu.flags) for gpu in rig.sample(3)[:3]] == [(70, ()), (None, ()), (None, ())]


def test_a_hanging_file_costs_one_thread_and_one_gpu_until_it_answers(rig):
    hanging = device_folder(rig.root, PCI[1]) / "gpu_busy_percent"
    hanging.unlink()
    os.mkfifo(hanging)
    shutil.rmtree(device_folder(rig.root, PCI[2]))
    before = threading.active_count()
    assert [gpu.busy_percent for gpu in rig.sample(30)[:4]] == [0, None, None, 0]
    until(lambda: threading.active_count() <= before + 1, "the other threads' end", 10)
    with hanging.open("w") as waking:
        hanging.unlink()
        rig.write(1, "gpu_busy_percent", 40)
        waking.write("40\n")
    until(lambda: rig.sample()[1].busy_percent == 40, "its recovery", 10)


@pytest.mark.skipif(not shutil.which("cc"), reason="the stand-in for NVIDIA's library needs a C compiler")
def test_nvidia_figures_come_through_nvidias_own_binding(tmp_path):
    subprocess.run(["cc", "-shared", "-fPIC", "-o", "libnvidia-ml.so.1", PROGRAMS / "usage_nvml.c"], check=True)
    program = """
from rayrig._gpus import meters
from rayrig._base.model.gpu import Gpu
card = dict(vendor="nvidia", model="", ray_type="", index=0)
gpus = [Gpu(pci=f"0000:{bus}:00.0", **card) for bus in (41, 42)]
gpus.append(Gpu(pci="0000:43:00.0", uuid="MIG-1", partition=0, **card))
print(__import__("json").dumps([[meters.meter_of(gpu, None)() for gpu in gpus], meters.tenants_of(gpus, None)]))
"""
    answer = subprocess.check_output(
        [sys.executable, "-c", program], env=os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
    )
    readings, tenants = json.loads(answer)
    assert readings == [[87, 3 << 30, 61, 410.5], [None] * 4, [None, 3 << 30, None, None]]
    assert tenants == {"0000:41:00.0": {"77": 2 << 30}, "0000:42:00.0": {}, "0000:43:00.0/0": {"77": 2 << 30}}
