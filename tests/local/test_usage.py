"""status, top, Prometheus and report on one real cluster, whose GPUs are generated files."""

import json
import os
import pty
import re
import select
import subprocess
import urllib.request

from prometheus_client.parser import text_string_to_metric_families
from support.machines import PCI, device_folder
from support.running import until

from rayrig._base.host.network import free_ports


def rayrig(*arguments):
    return subprocess.check_output(["rayrig", *arguments], text=True, timeout=60)


def settled_status():
    status = json.loads(rayrig("status", "--json"))
    node = status["nodes"][0]
    is_settled = node["unclaimed"] == 1 and status["pending"] and any(gpu["flags"] for gpu in node["gpus"])
    return status if is_settled else None


def screen_of_top():
    ours, theirs = pty.openpty()
    environ = os.environ | {"TERM": "xterm", "COLUMNS": "80", "LINES": "24"}
    top = subprocess.Popen(["rayrig", "top"], stdin=theirs, stdout=theirs, env=environ)
    shown = bytearray()

    def has_shown(text):
        while select.select([ours], [], [], 0)[0]:
            shown.extend(os.read(ours, 4096))
        return text in shown

    until(lambda: has_shown(b"waiting:"), lambda: shown, 30)
    os.write(ours, b"q")
    until(lambda: has_shown(b"\x1b[?1049l"), "the terminal's own screen again", 30)
    assert top.wait(30) == 0
    return shown.decode()


def test_every_view_tells_the_same_story(run, amd_machine, tmp_path):
    job = run("rayrig run --name story --gpus 4 -- python $P/usage_holders.py ~/done").says("is up")
    (device_folder(amd_machine, PCI[0]) / "gpu_busy_percent").write_text("87\n")
    (pid,) = job.results()

    status = until(settled_status, lambda: rayrig("status"), 60)
    trainer, embed, *rest = sorted(status["nodes"][0]["gpus"], key=lambda gpu: -gpu["reserved"])
    assert (trainer["pci"], trainer["reserved"], trainer["busy_percent"], trainer["flags"]) == (PCI[0], 1, 87, [])
    assert trainer["holders"] == [{"kind": "actor", "name": "Trainer", "pid": pid, "fraction": 1, "rank": None}]
    assert (embed["reserved"], embed["holders"][0]["kind"], embed["flags"]) == (0.5, "task", ["idle"])
    assert [(gpu["reserved"], gpu["celsius"]) for gpu in rest] == [(0, None)] * 2
    assert status["totals"] == [{"model": "AMD Instinct MI210", "gpus": 4, "reserved": 2.5, "busy_percent": 22}]

    text = rayrig("status")
    assert re.search(rf"0 {PCI[0]} +1 +87% +0.0/64 +\? +\? +{pid} actor Trainer\n", text)
    assert r"task <b>[red]embed\x1b[2J (0.5)" in text and "\x1b" not in text
    assert "waiting: 1 x (a placement group of 4 bundles, 4 GPUs in all): what it needs is in use" in text
    assert "actor Trainer" in screen_of_top()

    (port,) = free_ports(1)
    piped, exporter = run("rayrig top --interval 0.2"), run(f"rayrig status --listen {port}").says("serving")
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for metrics in (direct.open(f"http://127.0.0.1:{port}/metrics").read().decode(), rayrig("status", "--prometheus")):
        (busy,) = (it for it in text_string_to_metric_families(metrics) if it.name == "rayrig_gpu_busy_ratio")
        assert {sample.labels["pci"]: sample.value for sample in busy.samples}[PCI[0]] == 0.87
    until(lambda: piped.out.count("actor Trainer") > 1, lambda: piped)

    (tmp_path / "done").touch()
    last_line = job.succeeds().err.splitlines()[-1]
    assert re.fullmatch(
        r"rayrig: GPU-hours: \S+ held, \S+ reserved \(\d+%\), \S+ busy .*`rayrig report story`", last_line
    )
    assert "has ended" in exporter.succeeds().err
    assert "\x1b" not in piped.succeeds().out
    assert rayrig("report") == "rayrig-story.html\n"
    assert "actor Trainer" in (tmp_path / "rayrig-story.html").read_text()
