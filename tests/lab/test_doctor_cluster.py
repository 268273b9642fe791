"""`doctor --cluster` against AMD's real runtime, on healthy nodes and on ones with a fault."""

import json
import re
from pathlib import Path

import pytest
from support import lab
from support.machines import PCI, device_folder

pytestmark = pytest.mark.lab(2)
WITH_HIP = "export ROCM_PATH=/var/cache/gpu-lab/rocm"


def failing(script):
    assert script.wait() == 1 and script.out.startswith("{"), str(script)
    return {finding["id"]: finding["evidence"] for finding in json.loads(script.out)["findings"]}


def test_a_healthy_job_is_proved():
    text = lab.run(f"{WITH_HIP}; rayrig doctor --cluster --on slurm --nodes 2 --gpus 2 --cpus 4 --memory 8G", "login")
    for proved in (
        "An actor ran on 2 of 2 nodes.",
        "For 4 of 4 GPUs the runtime shows the one assigned, and no two are the same.",
        "HIP 6.3",
        "Each node reaches every other.",
        "A Gloo all-reduce over 2 CPU ranks gives the right sum.",
        "Its transport: TCP.",
    ):
        assert proved in text.succeeds().out, str(text)


@pytest.mark.lab(3)
def test_wrong_gpus_a_sick_one_and_a_firewall_are_each_found_on_their_node():
    # A site's start-up file that resets the mask, or crashes, just as the runtime is about to be loaded.
    site = Path("/home/alice/site")
    site.mkdir()
    (site / "sitecustomize.py").write_text(
        "import os, sys\n"
        "def meddle(event, arguments):\n"
        "    host = event == 'ctypes.dlopen' and 'amdhip' in str(arguments[0]) and os.uname().nodename\n"
        "    if host == 'node2': os.environ['HIP_VISIBLE_DEVICES'] = '0'\n"
        "    if host == 'node3' and os.environ['CUDA_VISIBLE_DEVICES'] == '1': os._exit(1)\n"
        "sys.addaudithook(meddle)\n"
    )
    (ras := device_folder(lab.machine("node1"), PCI[1]) / "ras").mkdir()
    (ras / "gfx_err_count").write_text("ue: 1\nce: 0\n")
    # The head may still call node2, so Ray itself comes up.
    rules = "add table ip t; add chain ip t c { type filter hook input priority 0; }"
    lab.sh(f"on node2 nft '{rules}; add rule ip t c ip saddr 10.77.0.13 tcp flags == syn reject'")
    script = f"{WITH_HIP}; PYTHONPATH={site} rayrig doctor --cluster --json"
    found = failing(lab.Batch(script, "-N3 -c4 --gpus-per-node=2"))
    assert (
        f"1 of 5 actors have the wrong GPUs: on node2 Ray assigned {PCI[1]} and the runtime shows {PCI[0]}"
        in found["wrong-gpu"]
    )
    assert f"{PCI[0]} on node2" in found["gpu-shared"]
    assert found["actor-fails"].startswith("An actor with a GPU fails on node3:")
    assert found["gpu-errors"].startswith("On node1: Uncorrectable errors: 1 on GPU 1")
    assert found["unreachable"].startswith("node3 cannot reach node2 at 10.77.0.12:")


def test_a_missing_runtime_a_node_without_its_gpus_and_a_failing_all_reduce_are_found():
    mask = "[ $SLURMD_NODENAME = node1 ] || export ROCR_VISIBLE_DEVICES=99"
    each_node = f"{mask}; GLOO_SOCKET_IFNAME=lo exec rayrig doctor --cluster --json"
    found = failing(lab.Batch(f"srun bash -c '{each_node}'", "-N2 -c4 --gpus-per-node=1"))
    assert found["gpus-unused"].startswith("On node2: The host has 8 GPUs")
    assert found["runtime-fails"].startswith("On node1: libamdhip64.so cannot be loaded")
    assert "A Gloo all-reduce over 2 CPU ranks fails" in found["all-reduce"]


@pytest.mark.lab(3)
def test_a_throttled_link_and_a_port_that_is_down_are_found_by_comparison():
    for host in ("node1", "node2", "node3"):
        add = f"on {host} ip link add hsn1 {'down' if host == 'node2' else 'up'} type veth peer veth9"
        lab.sh(f"{add}; on {host} ip link set veth9 up")
    lab.sh("on node3 tc qdisc add dev eth0 root tbf rate 120mbit burst 64k latency 400ms")
    job = lab.Batch("rayrig run --restarts 1 -- true; rayrig doctor --cluster --json", "-N3 -c2")
    job.wait()
    found = {finding["id"]: finding["evidence"] for finding in json.loads(job.out)["findings"]}
    assert re.findall(r"node\d", found["slow-link"]) == ["node3"] and "hsn1 on node2" in found["port-down"]
    assert "node2: the network port hsn1 is down" in job.err
