"""Running shell scripts as a user would, and waiting for what they do."""

import json
import os
import re
import signal
import subprocess
import time
from pathlib import Path

import psutil

REPOSITORY = Path(__file__).resolve().parents[2]
PROGRAMS = REPOSITORY / "tests/programs"
OUTSIDE_DATA = REPOSITORY.parent / "shared/data"
PATIENCE = int(os.environ.get("LAB_PATIENCE", 180))  # seconds


def until(condition, what, seconds=PATIENCE):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"not within {seconds} s: {what() if callable(what) else what}"
        time.sleep(0.05)
    return value


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def descendant(pattern, ancestor):
    """The first whose command line is like that. Others may end during the search."""
    family = psutil.Process(ancestor).children(recursive=True)
    lines = ((it, " ".join(it.info["cmdline"] or [])) for it in psutil.process_iter(["cmdline"]) if it in family)
    return next(it for it, line in lines if re.search(pattern, line))


def _heed_signals():
    for number in (signal.SIGINT, signal.SIGHUP):  # even if pytest runs in the background, or under nohup
        signal.signal(number, signal.SIG_DFL)


class Script:
    """A bash script whose output goes to files. `$P` in it is the folder of test programs."""

    def __init__(self, text, folder):
        self.path = Path(folder, f"script{time.time_ns()}")
        self.path.write_text(f"#!/bin/bash\ncd ~\nexport P={PROGRAMS}\n{text}\n")
        self.out_path, self.err_path = self.path.with_suffix(".out"), self.path.with_suffix(".err")
        for path in (self.out_path, self.err_path):
            path.touch()
            path.chmod(0o666)

    def launch(self, prefix=(), environ=None):
        with self.out_path.open("a") as out, self.err_path.open("a") as err:
            command = [*prefix, "bash", self.path]
            self.process = subprocess.Popen(
                command,
                env=environ,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                cwd="/",
                start_new_session=True,
                preexec_fn=_heed_signals,
            )
        return self

    @property
    def out(self):
        return self.out_path.read_text(errors="replace")

    @property
    def err(self):
        return re.sub(r"\x1b\[[0-9;]*m", "", self.err_path.read_text(errors="replace"))

    def __repr__(self):
        return f"exit {self.poll()}\nstdout:\n{self.out[-2000:]}\nstderr:\n{self.err[-4000:]}"

    def poll(self):
        return self.process.poll()

    def wait(self, seconds=PATIENCE):
        until(lambda: self.poll() is not None, lambda: f"the end of {self}", seconds)
        return self.poll()

    def succeeds(self):
        assert self.wait() == 0, str(self)
        return self

    def says(self, text, seconds=PATIENCE):
        """Wait for this on either stream."""
        until(lambda: text in self.out + self.err or self.poll() is not None, lambda: f"{text!r} from {self}", seconds)
        assert text in self.out + self.err, str(self)
        return self

    def results(self, count=1):
        """The JSON that the program printed after RESULT, once it has done so that often."""

        def found():
            return re.findall(r"RESULT (.*)\n", self.out)

        until(lambda: len(found()) >= count or self.poll() is not None, lambda: f"a result from {self}")
        assert len(found()) >= count, str(self)
        return [json.loads(line) for line in found()]

    def result(self):
        """The one result of a script that must end well."""
        (only,) = self.succeeds().results()
        return only

    def json(self):
        return json.loads(self.succeeds().out)
