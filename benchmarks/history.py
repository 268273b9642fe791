"""The commands that read records, with a full store against a tenth of it."""

import os
import subprocess
import sys
import tempfile
import time

from comparing import in_turns

from rayrig._base.settings import Settings
from rayrig._run import records
from rayrig._run.launch import Launch
from rayrig._run.outcome import Outcome


def measure(home):
    figures = {}
    for words in ("ls", "ls --all", "ls --all --json", "usage", "show", "clean --dry-run"):
        start = time.monotonic()
        command = [sys.executable, "-m", "rayrig", *words.split()]
        subprocess.run(command, env=os.environ | {"RAYRIG_HOME": home}, stdout=subprocess.DEVNULL, check=True)
        figures[f"{words}, seconds"] = time.monotonic() - start
    return figures


with tempfile.TemporaryDirectory() as full, tempfile.TemporaryDirectory() as tenth:
    for home, runs in ((full, records.RUNS_KEPT), (tenth, records.RUNS_KEPT // 10)):
        os.environ["RAYRIG_HOME"] = home
        for _ in range(runs):
            launch = Launch.new(Settings(), command=("python", "train.py"))
            record = records.new(launch, "local", started_at=time.time())
            records.save(record.ended(Outcome(0, "finished"), gpu_hours=1.5))
    in_turns(measure, full, tenth, 9)
