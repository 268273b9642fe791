"""Reserved beside measured, on Slurm nodes whose GPU files the test changes as a driver would."""

import os
import shutil
from pathlib import Path

import pytest
from support import chaos, lab
from support.machines import KFD, PCI, device_folder
from support.running import until


def status():
    return lab.run("rayrig status --json", host="login").json()


def gpus_of(host):
    return {gpu["pci"]: gpu for node in status()["nodes"] if node["host"] == host for gpu in node["gpus"]}


def flags():
    return {
        (node["host"], PCI.index(gpu["pci"])): gpu["flags"]
        for node in status()["nodes"]
        for gpu in node["gpus"]
        if gpu["flags"]
    }


def expect_flags(expected):
    until(lambda: flags() == expected, lambda: f"{expected}, but {flags()}", 30)


def busy_file(host, gpu):
    return device_folder(lab.machine(host), PCI[gpu]) / "gpu_busy_percent"


def put_on_gpu(host, gpu, pid):
    kfd = lab.machine(host) / KFD
    gpu_id = (kfd / f"topology/nodes/{2 + gpu}/gpu_id").read_text().strip()
    (kfd / f"proc/{pid}").mkdir(exist_ok=True)
    (kfd / f"proc/{pid}/vram_{gpu_id}").write_text(f"{3 << 30}\n")


@pytest.mark.lab(2)
def test_each_flag_is_raised_by_its_fault_and_by_nothing_else():
    job = lab.Batch("rayrig run -- python $P/usage_holders.py ~/done", "-N2 -c4 --gpus-per-node=3")
    job.results()

    def holders():
        nodes = status()["nodes"]
        return {(n["host"], PCI.index(g["pci"])): g["holders"][0] for n in nodes for g in n["gpus"] if g["holders"]}

    held = until(lambda: len(found := holders()) == 2 and found, "two holders", 60)
    for host in ("node1", "node2"):
        for gpu in range(3):
            busy_file(host, gpu).write_text("90\n" if (host, gpu) in held else "0\n")
    for (host, gpu), holder in held.items():
        put_on_gpu(host, gpu, holder["pid"])
        until(lambda host=host, gpu=gpu: gpus_of(host)[PCI[gpu]]["processes"], "the holder on its GPU", 30)
    expect_flags({})

    first, free = next(iter(held)), next(("node2", gpu) for gpu in (2, 1, 0) if ("node2", gpu) not in held)
    busy_file(*first).write_text("0\n")
    expect_flags({first: ["idle"]})
    busy_file(*first).write_text("90\n")

    busy_file(*free).write_text("55\n")
    expect_flags({free: ["unreserved"]})
    busy_file(*free).write_text("0\n")

    put_on_gpu(*first, pid=1)
    expect_flags({first: ["intruder"]})
    assert "intruder: pid 1 (bash, 3 GiB) does not hold this GPU" in lab.run("rayrig status").succeeds().out

    Path("/home/alice/done").touch()
    assert job.succeeds().err.splitlines()[-1].startswith("rayrig: GPU-hours: ")


@pytest.mark.lab
def test_files_that_hang_or_vanish_stall_nothing_and_a_killed_run_has_a_report():
    busy_file("node1", 0).unlink()
    os.mkfifo(busy_file("node1", 0))
    job = lab.run("HIP_VISIBLE_DEVICES=0,1,2 rayrig run --name sick -- python $P/usage_holders.py ~/never")
    job.results()
    shutil.rmtree(device_folder(lab.machine(), PCI[1]))
    busy_file("node1", 2).write_text("87\n")

    def busy():
        return [gpu["busy_percent"] for gpu in lab.run("rayrig status --json").json()["nodes"][0]["gpus"]]

    def busy_hours():
        report = lab.run("rayrig report --json")
        report.wait()
        return "no samples yet" not in report.err and report.json()["gpu_hours"]["busy"]

    until(lambda: busy() == [None, None, 87], busy, 30)
    until(busy_hours, "busy time in the samples", 30)
    chaos.kill_at_once("node1")
    job.process.kill()  # nsenter has stopped with its child
    job.wait()

    report = lab.run("rayrig report --json", host="login").json()
    assert not report["complete"]
    assert report["gpus"][0]["gpu_hours"]["busy"] is None
    assert "actor Trainer" in [holder["holder"] for holder in report["holders"]]
    assert "it was killed" in lab.run("cat $(rayrig report sick)", host="login").succeeds().out
