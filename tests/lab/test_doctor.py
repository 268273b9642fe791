"""Each fault is made on a healthy node, where the doctor then has exactly that to say. No Ray is started."""

import contextlib
import json
import os
import shutil
from pathlib import Path

import pytest
from programs import doctor_packages
from support import lab
from support.machines import KFD, PCI, device_folder

pytestmark = pytest.mark.lab
PACKAGES = "/home/alice/packages"
HEALTHY = f"export {lab.WITH_AMDSMI}:{PACKAGES}"
OF_THE_TEST_MACHINE = {"overloaded", "temp-full", "no-bytecode", "ray-without-tokens"}


def doctor(before="", options="--wait 60"):
    """The findings by id. `before` is shell text that the command follows."""
    if not os.path.exists(PACKAGES):
        doctor_packages.torch(PACKAGES)
    script = lab.run(f"{HEALTHY}\n{before} rayrig doctor --json {options}")
    status = script.wait()
    assert script.out, str(script)
    report = json.loads(script.out)
    assert status == any(finding["level"] == "error" for finding in report["findings"]) != report["ok"]
    assert not [text for text in report["unchecked"] if "failed" in text]
    return {it["id"]: it for it in report["findings"] if it["id"] not in OF_THE_TEST_MACHINE}


def verdicts(findings):
    return {name: "handled" if it["handled"] else it["level"] for name, it in findings.items()}


def expect(before, expected):
    """Returns the first one."""
    findings = doctor(before)
    assert verdicts(findings) == expected, findings
    return findings[next(iter(expected))]


def expect_and_fix(before, expected):
    assert doctor(f"{before}\n{expect(before, expected)['fix']}\n") == {}


def as_root(command):
    lab.sh(f"on node1 sh -c '{command}'")


@contextlib.contextmanager
def fault(make, undo):
    as_root(make)
    yield
    as_root(undo)


def test_devices():
    assert doctor() == {}

    lab.sh("echo gpuusers:x:991: >>/etc/group")
    with fault("chgrp 991 /dev/dri/renderD130; chmod 660 /dev/dri/renderD130", "chmod 666 /dev/dri/renderD130"):
        refused = expect("", {"device-refused": "error"})
        assert "/dev/dri/renderD130 (group gpuusers" in refused["evidence"]
        assert refused["fix"].startswith("sudo usermod -aG gpuusers alice")
        assert lab.run("python -m labgpu").json() == []  # as the finding says

    with fault("mv /dev/kfd /dev/gone", "mv /dev/gone /dev/kfd"):
        assert " /dev/kfd, though" in expect("", {"devices-absent": "error"})["evidence"]
    with fault("mv /dev/dri /dev/gone", "mv /dev/gone /dev/dri"):
        absent = expect("KUBERNETES_SERVICE_HOST=1", {"devices-absent": "error"})
        assert "container was started without /dev/dri/renderD128" in absent["evidence"]
    expect(f"FAKEKFD_EPERM={','.join(map(str, range(128, 136)))}", {"none-granted": "warning"})
    assert doctor("FAKEKFD_EPERM=129,130") == {}


def test_the_state_of_the_gpus():
    sick, taken = (device_folder(lab.machine(), PCI[gpu]) for gpu in (2, 5))
    (sick / "ras").mkdir()
    (sick / "ras/umc_err_count").write_text("ue: 0\nce: 40\n")
    (taken / "mem_info_vram_used").write_text(f"{283 << 20}\n")
    assert doctor() == {}

    (sick / "ras/umc_err_count").write_text("ue: 3\nce: 40\n")
    expect_and_fix("", {"gpu-errors": "warning"})
    shutil.rmtree(sick / "ras")

    (taken / "mem_info_vram_used").write_text(f"{20 << 30}\n")
    (lab.machine() / KFD / "proc/1").mkdir()
    (lab.machine() / KFD / "proc/1/vram_1007").write_text(f"{20 << 30}\n")
    assert f"20 GiB on GPU 5 ({PCI[5]}) by pid 1 (bash)" in expect("", {"gpu-occupied": "warning"})["evidence"]

    (taken / "mem_info_vram_used").unlink()
    os.mkfifo(taken / "mem_info_vram_used")
    assert "driver-hangs" in doctor(options="")


def test_masks():
    assert doctor("HIP_VISIBLE_DEVICES=4,5") == {}
    twice = "export ROCR_VISIBLE_DEVICES=4,5 HIP_VISIBLE_DEVICES=4,5\n"
    stack = expect(twice, {"masks-stack": "handled", "torch-miscounts": "handled"})
    assert lab.run(f"{twice}python -m labgpu").json() == []
    assert lab.run(f"{twice}{stack['fix']}; python -m labgpu").json() == PCI[4:6]

    expect_and_fix("export ROCR_VISIBLE_DEVICES=2,3\n", {"rocr-alone": "handled", "ray-import": "handled"})
    expect("HIP_VISIBLE_DEVICES=8", {"mask-leaves-nothing": "error"})


def test_packages():
    without_amdsmi = doctor(f"PYTHONPATH={PACKAGES}")
    assert verdicts(without_amdsmi) == {"amdsmi-missing": "handled"}
    doctor_packages.package("/home/alice/broken", "amdsmi", "import ctypes; ctypes.CDLL('libamd_smi.so')")
    broken = expect(f"PYTHONPATH=~/broken:{PACKAGES}", {"amdsmi-broken": "handled", "ray-import": "handled"})
    assert "libamd_smi.so: cannot open" in broken["evidence"]
    assert "CPU only" in expect(lab.WITH_AMDSMI, {"torch-vendor": "warning"})["evidence"]  # the real one


def test_limits_and_room():
    expect_and_fix("ulimit -Su 150\n", {"thread-limit": "handled"})
    expect("ulimit -u 150;", {"thread-limit": "error"})
    assert "thread-limit" in doctor("ulimit -u 4;")
    expect_and_fix("ulimit -Sn 256\n", {"file-limit": "handled"})
    if len(os.sched_getaffinity(0)) > 1:
        assert (
            "may use 1 and"
            in expect(f"taskset -c {min(os.sched_getaffinity(0))}", {"ray-miscounts": "handled"})["evidence"]
        )
    with fault("mount -t tmpfs -o size=64m small /dev/shm", "umount /dev/shm"):
        assert "64 MiB free" in expect("", {"shm-small": "warning"})["evidence"]
    with fault("mkdir -m 755 /tmp/ray", "rmdir /tmp/ray"):
        expect_and_fix("", {"temp-refused": "handled"})
    as_root("mkdir /tmp/small; mount -t tmpfs -o size=10m small /tmp/small")
    assert "temp-full" in lab.run("rayrig doctor --temp-dir /tmp/small").succeeds().out


def test_the_network():
    hosts = Path("/etc/hosts").read_text()
    for replacement, seen in (("127.0.1.1 node1", "127.0.1.1"), ("", "nothing")):
        Path("/etc/hosts").write_text(hosts.replace("10.77.0.11 node1", replacement))
        assert f"resolves to {seen}" in expect("", {"host-name": "handled"})["evidence"]
    Path("/etc/hosts").write_text(hosts)

    proxy = "export https_proxy=http://user:hunter2@localhost:1\n"
    assert "hunter2" not in json.dumps(doctor(proxy))
    expect_and_fix(proxy, {"proxy": "handled"})
    expect_and_fix("export NCCL_SOCKET_IFNAME=ib\n", {"interface-unknown": "warning"})
    as_root(
        "ip link add ib0 type veth peer ib1; ip addr add 10.88.0.1/24 dev ib0; ip link set ib0 up; ip link set ib1 up"
    )
    expect_and_fix("", {"several-interfaces": "handled"})


def test_a_slurm_job_with_its_own_gpus_is_fit_to_run():
    report = lab.Batch("rayrig doctor --json --wait 60", "-c2 --gpus=2").json()
    assert report["facts"][0].startswith("2 x AMD Instinct MI210")
    assert {"rocr-alone", "rank-variables"} <= {finding["id"] for finding in report["findings"]}
