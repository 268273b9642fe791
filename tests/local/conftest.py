"""Tests with real Ray on this machine's loopback. They need no root."""

import os
import shutil
import tempfile

import pytest
from support import machines
from support.running import Script, until

from rayrig._base.host import processes


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Start a script. At the end, none of its processes or temporary files may be left."""
    processes.adopt_orphans()
    before = {process.pid for process in processes.descendants()}
    temp = tempfile.mkdtemp(prefix="t", dir="/tmp")
    monkeypatch.setenv("TMPDIR", temp)
    monkeypatch.setenv("RAYRIG_SYSROOT", str(tmp_path / "no-gpus"))

    def left():
        ours = [process for process in processes.descendants() if process.pid not in before]
        return ours + [name for name in os.listdir(temp) if name.startswith("rig")]

    try:
        yield lambda text: Script(text, tmp_path).launch()
        until(lambda: not left(), lambda: f"nothing left, but: {left()}", 15)
    finally:
        processes.kill_descendants(spare=before)
        shutil.rmtree(temp)


@pytest.fixture
def amd_machine(run, tmp_path, monkeypatch):
    """Eight MI210s as discovery sees them, with no runtime behind them. Returns the root of their files."""
    root = machines.write(tmp_path / "machine", machines.MI210)
    monkeypatch.setenv("RAYRIG_SYSROOT", str(root))
    return root
