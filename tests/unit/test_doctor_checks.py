"""The checks on generated machines, and the command when imports misbehave. The lab makes the other faults."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile

import pytest
from programs import doctor_packages
from support import machines
from support.running import PROGRAMS, REPOSITORY, has_ended, until

from rayrig._base.settings import Settings
from rayrig._doctor.checks import devices, masks, packages, pytorch, resources, surroundings
from rayrig._doctor.machine import Machine
from rayrig._doctor.probe import Outcome, Probe
from rayrig._doctor.proof import judging, transports
from rayrig._doctor.proof.witness import GpuTestimony
from rayrig._gpus import nvidia
from rayrig._gpus.torch_build import TorchBuild

ROCR, HIP, CUDA = (f"{runtime}_VISIBLE_DEVICES" for runtime in ("ROCR", "HIP", "CUDA"))
NOSET = "RAY_EXPERIMENTAL_NOSET_"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    monkeypatch.setattr(nvidia, "load_nvml", lambda: None)

    def make(environ=(), kind="mi210x8", torch=None, settings=None, **probes):
        root = tmp_path / (kind or "bare")
        if kind and not root.exists():
            machines.write(root, machines.MACHINES[kind])
        made = Machine(
            settings or Settings(), {"RAYRIG_SYSROOT": str(root), **dict(environ)}, torch=torch, probes=probes
        )
        made.find_gpus()
        return made

    return make


def found(checks, machine):
    return {finding.id: finding for check in checks for finding in check(machine)}


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def after(fix, environ):
    shown = subprocess.check_output(["bash", "-c", f"{fix}\nenv -0"], env=environ, text=True)
    return dict(entry.split("=", 1) for entry in shown.split("\0") if entry)


@pytest.mark.parametrize(
    ("ray", "environ", "expected"),
    [
        ("2.60.0", {HIP: "1,8,2"}, "mask-cut-short"),
        ("2.60.0", {HIP: "1, 2"}, "mask-cut-short"),
        ("2.60.0", {HIP: ""}, "mask-leaves-nothing"),
        ("2.60.0", {HIP: "0-3"}, "mask-leaves-nothing"),
        ("2.60.0", {ROCR: "1,,2", HIP: "0"}, "mask-leaves-nothing"),
        ("2.60.0", {ROCR: "4,5", HIP: "5"}, "mask-leaves-nothing"),
        ("2.60.0", {ROCR: "4,5", HIP: "1"}, "masks-stack"),
        ("2.60.0", {HIP: "0,1", CUDA: "2"}, "masks-disagree"),
        ("2.48.0", {HIP: "0,1", CUDA: "0,1"}, "masks-both"),
        ("2.49.0", {HIP: "0,1", CUDA: "0,1"}, None),
        ("2.57.0", {CUDA: "2,3"}, "cuda-mask-ignored"),
        ("2.56.0", {CUDA: "2,3"}, None),
        ("2.60.0", {"GPU_DEVICE_ORDINAL": "2"}, "ordinal-ignored"),
        ("2.60.0", {NOSET + HIP: "1"}, "noset"),
        ("2.60.0", {NOSET + HIP: "0"}, None),
        ("2.60.0", {NOSET + ROCR: "1"}, "noset-obsolete"),
    ],
)
def test_each_fault_of_the_masks_is_named_and_its_fix_mends_it(machine, monkeypatch, ray, environ, expected):
    monkeypatch.setattr(masks, "ray_version", lambda: ray)
    findings = found(masks.CHECKS, machine(environ))
    assert list(findings) == ([expected] if expected else [])
    if expected:
        assert not found(masks.CHECKS, machine(after(findings[expected].fix, environ)))


def test_an_obsolete_switch_is_told_the_live_one(machine):
    assert NOSET + HIP in found(masks.CHECKS, machine({NOSET + ROCR: "true"}))["noset-obsolete"].consequence


@pytest.mark.parametrize(
    ("vendor", "kind", "device", "expected"),
    [
        ("0x1002", "0x120000", "0x74a1", {"driver-missing": "error"}),
        ("0x1002", "0x030000", "0x164e", {"driver-missing": "note"}),
        ("0x1002", "0x040300", "0xab30", {}),
        ("0x10de", "0x030200", "0x2330", {"nvidia-driver": "error"}),
    ],
)
def test_cards_on_the_bus_without_a_driver(machine, tmp_path, vendor, kind, device, expected):
    for name, text in {"vendor": vendor, "class": kind, "device": device}.items():
        put(tmp_path / "bare/sys/bus/pci/devices/0000:05:00.0" / name, text)
    assert {name: it.level for name, it in found(devices.CHECKS, machine(kind=None)).items()} == expected


def test_gpus_that_plain_ray_gets_wrong(machine):
    assert not found(devices.CHECKS, machine())
    assert found(devices.CHECKS, machine(kind="desktop"))["integrated-gpu"].fix == f"export {HIP}=0"
    assert "integrated-gpu" not in found(devices.CHECKS, machine({HIP: "0"}, kind="desktop"))
    assert "AMD-Instinct-MI300X-OAM" in found(devices.CHECKS, machine(kind="mi300x-vf"))["type-unnamed"].fix


def test_a_device_that_fails_in_another_way(machine):
    (kfd := machine().root / "dev/kfd").unlink()
    kfd.mkdir()
    assert "Is a directory" in found(devices.CHECKS, machine())["device-fails"].evidence


@pytest.mark.parametrize(
    ("version", "targets", "environ", "expected"),
    [
        ("2.9.0", "gfx90a:xnack-", {HIP: "1"}, {}),
        ("2.9.0", "gfx9-generic", {}, {"torch-target": "error"}),
        ("2.9.0", "gfx942 gfx950", {}, {"torch-target": "error"}),
        ("2.9.0", "gfx90a", {"HSA_OVERRIDE_GFX_VERSION": "10.3.0"}, {"torch-target": "error"}),
        ("2.9.0", "gfx908", {"HSA_OVERRIDE_GFX_VERSION": "9.0.8"}, {}),
        ("2.9.0", "", {ROCR: "2,3", CUDA: "0"}, {"torch-miscounts": "warning"}),
        ("2.5.1", "", {ROCR: "2,3"}, {"torch-miscounts": "warning"}),
        ("2.5.1", "", {CUDA: "2,3"}, {}),
        ("2.4.1", "", {CUDA: "2,3"}, {"torch-miscounts": "warning", "torch-needs-hip": "warning"}),
    ],
)
def test_rocm_builds_of_pytorch(machine, version, targets, environ, expected):
    made = machine(environ, torch=TorchBuild(version, "amd"))
    made.probes["torch"] = Outcome(module="torch", targets=targets.split())
    assert {name: it.level for name, it in found((*pytorch.CHECKS, *pytorch.AFTER_PROBES), made).items()} == expected


def test_a_cuda_build_on_amd_gpus_is_an_error(machine):
    assert found(pytorch.CHECKS, machine(torch=TorchBuild("2.9.0+cu128", "nvidia")))["torch-vendor"].level == "error"


def test_the_targets_of_a_pytorch_too_slow_to_import_are_read_from_its_library(tmp_path):
    folder = doctor_packages.torch(tmp_path, first="import os; os._exit(0)")
    put(folder / "lib/libtorch_hip.so", "")
    put(folder / "lib/libtorch_python.so", "\0gfx942\0other\0gfx90a gfx942:xnack+ gfx11-generic\0")
    assert Probe("torch", 60).outcome(float("inf")).targets == ["gfx90a", "gfx942:xnack+", "gfx11-generic"]


def test_what_is_installed_beside_us(machine, tmp_path, monkeypatch):
    def findings():
        return found(packages.CHECKS, machine({"PYTHONDONTWRITEBYTECODE": "1"}))

    monkeypatch.delitem(sys.modules, "ray", raising=False)
    ray = doctor_packages.package(tmp_path / "site", "ray", _version="version = '2.60.0'")
    monkeypatch.syspath_prepend(tmp_path / "site")
    subprocess.run(findings()["no-bytecode"].fix, shell=True, check=True)
    assert not findings()
    for version, expected in (("2.50.0", "ray-without-tokens"), ("2.31.0", "ray-unfit")):
        put(ray / "_version.py", f"version = {version!r}")
        assert list(findings()) == [expected]
    put(tmp_path / "other/ray_on_aml-0.2.4.dist-info/METADATA", "Name: ray-on-aml\nVersion: 0.2.4\n")
    monkeypatch.syspath_prepend(tmp_path / "other")
    assert "ray-on-aml 0.2.4" in findings()["ray-on-aml"].evidence


@pytest.mark.parametrize(
    ("environ", "files", "expected"),
    [
        ({}, {"proc/loadavg": "0.20 0.1 0.1"}, []),
        ({}, {"proc/loadavg": "9000.5 1 1"}, ["overloaded"]),
        ({"TMPDIR": "/tmp/" + "long" * 10}, {}, ["temp-too-long"]),
        ({"SLURM_JOB_ID": "7", "SLURM_JOB_NUM_NODES": "2"}, {}, ["allocation-unclear"]),
        ({"RAY_ADDRESS": "auto"}, {}, ["ray-address"]),
        ({}, {"proc/net/tcp": "heading\n 0: 00000000:18EB 00000000:0000 0A"}, ["ports-taken"]),
        ({}, {"proc/net/tcp": "heading\n 0: 00000000:18EB 00000000:0000 06"}, []),
    ],
)
def test_the_surroundings(machine, tmp_path, environ, files, expected):
    for name, text in files.items():
        put(tmp_path / "bare" / name, text)
    checks = (resources.load, resources.rays_temp_folder, surroundings.allocation, surroundings.other_clusters)
    assert list(found(checks, machine({"TMPDIR": "/var/tmp", **environ}, kind=None))) == expected


def test_a_token_that_all_can_read(machine, monkeypatch):
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        os.chmod(home, 0o755)
        monkeypatch.setenv("HOME", home)
        subprocess.run("umask 022; mkdir ~/.ray; touch ~/.ray/auth_token", shell=True, check=True)
        subprocess.run(found([surroundings.open_token], machine())["token-readable"].fix, shell=True, check=True)
        assert not found([surroundings.open_token], machine())


def run_doctor(tmp_path, *options, through=()):
    environ = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    done = subprocess.run(
        [*through, "rayrig", "doctor", *options], env=environ, capture_output=True, text=True, check=False
    )
    assert not done.stderr
    return done


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import os; os.kill(os.getpid(), 11)", "Python was killed by SIGSEGV"),
        ("raise SystemExit('\x1b[2Jgone')", r"SystemExit: \x1b[2Jgone"),
        ("import os, time; open('pid', 'w').write(str(os.getpid())); time.sleep(600)", "hangs in"),
    ],
    ids=["crash", "exit", "hang"],
)
def test_imports_that_crash_or_hang_are_findings(tmp_path, source, cause):
    doctor_packages.package(tmp_path / "site", "ray", source, _version="version = '2.60.0'")
    doctor_packages.torch(tmp_path / "site", first=source)
    done = run_doctor(tmp_path, "--wait", "3")
    assert done.returncode == 1
    assert re.findall(r"^error: (\S+)", done.stdout, re.MULTILINE) == ["ray-import", "torch-import"]
    assert [cause in line for line in done.stdout.splitlines() if line.startswith("  `import ")] == [True, True]
    if "hangs" in cause:
        pid = int((tmp_path / "pid").read_text())
        until(lambda: has_ended(pid), "the child's end", 3)


def test_a_slow_import_is_no_fault_and_uv_and_a_bad_temp_folder_are_seen(tmp_path):
    doctor_packages.package(tmp_path / "site", "ray", "while True: pass", _version="version = '2.60.0'")
    doctor_packages.torch(tmp_path / "site")
    (tmp_path / "uv").symlink_to("/bin/sh")
    (tmp_path / "run").write_text('"$@"; true')
    report = json.loads(run_doctor(tmp_path, "--json", "--temp-dir", "/proc/x", through=["./uv", "run"]).stdout)
    ids = {finding["id"] for finding in report["findings"]}
    assert {"uv-run", "temp-unusable"} <= ids and "ray-import" not in ids
    assert any("`import ray`, still at work" in text for text in report["unchecked"])


def test_the_proof_weighs_versions_and_whole_node_masks():
    def level(first, second):
        return [it.level for it in judging.of_versions({"a": first, "b": second}) if it.id == "versions-differ"]

    assert level({"PyTorch": "2.9.0"}, {"PyTorch": "2.8.0"}) == ["error"]
    assert level({"PyTorch": "2.9.0+rocm7"}, {"PyTorch": "2.9.0+cpu"}) == level({"PyTorch": "2.9.0"}, {}) == ["warning"]
    assert level({"amdgpu": "6.10"}, {}) == []
    for under_noset, expected in ((True, []), (False, ["wrong-gpu", "gpu-shared"])):
        held = [("a", "a", GpuTestimony([key], ["x", "y"], sees_whole_node=under_noset)) for key in "xy"]
        assert [finding.id for finding in judging.of_gpus(held)] == expected


@pytest.mark.skipif(not shutil.which("cc"), reason="the stand-in for NVIDIA's driver needs a C compiler")
def test_cuda_is_asked_for_addresses_and_uuids(tmp_path):
    subprocess.run(["cc", "-shared", "-fPIC", "-o", "libcuda.so.1", PROGRAMS / "doctor_cuda.c"], check=True)
    program = "import json; from rayrig._doctor.proof import runtime; print(json.dumps(runtime.ask('nvidia')))"
    answer = subprocess.check_output(
        [sys.executable, "-c", program], env=os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
    )
    assert json.loads(answer) == ["CUDA 12.8", [["0000:c1:00.0", "abababab-abab-abab-abab-abababababab"]]]


def test_every_finding_is_in_the_manual_and_in_a_test():
    def text(*patterns):
        return "".join(path.read_text() for pattern in patterns for path in REPOSITORY.glob(pattern))

    ids = set(re.findall(r'\bid="([a-z-]+)"', text("src/rayrig/_doctor/**/*.py")))
    manual, tests = text("docs/reference/doctor.md"), text("tests/*/test_doctor*.py")
    assert len(ids) > 40 and [name for name in ids if f"`{name}`" not in manual or f'"{name}"' not in tests] == []


def test_the_transport_is_read_from_the_librarys_log():
    log = """n1:1:2 [0] NCCL INFO Channel 00/0 : 0[c1000] -> 1[c6000] via P2P/IPC comm 0x1 nRanks 16
n1:1:2 [0] NCCL INFO Channel 00/0 : 7[de000] -> 8[c1000] [send] via NET/{}/2/GDRDMA comm 0x1 nRanks 16"""
    plugin, tcp = (transports.named_in(log.format(name)) for name in ("AWS Libfabric", "Socket"))
    assert plugin == ["the GPUs' own links", "the network plug-in AWS Libfabric"]
    judged = [(tcp, True), (tcp, False), (plugin, True)]
    found = [[it.id for it in transports.judge("nccl", used, is_on_slingshot=on)] for used, on in judged]
    assert found == [["all-reduce-over-tcp"], [], []]


@pytest.mark.parametrize(
    ("library", "environ", "is_lost"),
    [
        ("old", {}, True),
        ("_dump_fr_trace_json", {}, False),
        ("_dump_fr_trace_json", {"TORCH_FR_BUFFER_SIZE": "0"}, True),
    ],
)
def test_a_flight_recorder_that_is_missing_or_off(machine, tmp_path, monkeypatch, library, environ, is_lost):
    put(doctor_packages.torch(tmp_path / "site") / "lib/libtorch_python.so", library)
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    assert (
        "torch-recorder" in found([pytorch.flight_recorder], machine(environ, torch=TorchBuild("2.2", None)))
    ) == is_lost


@pytest.mark.parametrize(
    ("source", "said"),
    [("", "Workers inherit PyTorch"), ("import threading; threading.Timer(99, id).start()", "ahead of its task")],
)
def test_the_doctor_says_how_workers_get_pytorch(tmp_path, monkeypatch, source, said):
    doctor_packages.torch(tmp_path, first=source)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert said in subprocess.run(["rayrig", "doctor", "--wait", "60"], capture_output=True, text=True).stdout
