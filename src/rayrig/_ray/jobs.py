"""Each job's workers get the variables, folder, limits and Python of its driver, as they do on one machine.

The driver leaves them in the GCS. A worker asks for them here, on its own node, before it imports anything.
"""

import contextlib
import json
import os
import socketserver
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import psutil

from rayrig._ray.hooks import this_node, variables
from rayrig._ray.hooks.job import IN_PLACE_OF, JOB_SERVER, NODES_PATH, PYTHON, WARNING, Entry
from rayrig._ray.hooks.masking import has_noset
from rayrig._ray.hooks.this_node import COMMAND, JOBS, NAMESPACE

_TEMP_FOLDERS = ("TMPDIR", "TMP", "TEMP")


class JobServer(socketserver.ThreadingUnixStreamServer):
    """Answers the workers of one node, each before it starts. A question is the name of a method here."""

    daemon_threads, request_queue_size = True, 1024

    def __init__(self, path: str, *, is_head: bool, on_lost_server: Callable[[], None]) -> None:
        if os.path.exists(path):
            os.unlink(path)
        super().__init__(path, _Handler)
        self.note_a_lost_server = on_lost_server
        self.on_worker: Callable[[str, dict[str, str]], None] = lambda job, env_vars: None
        self._is_head, self._known = is_head, dict[str, Entry]()
        os.environ[JOB_SERVER] = path

    def open(self, gcs_client: Any, start_worker: Callable[[str, str], None] | None) -> None:
        self._gcs, self._start_worker = gcs_client, start_worker
        threading.Thread(target=self.serve_forever, args=[None], daemon=True).start()

    def entry_of(self, job: str, env_vars: dict[str, str]) -> Entry:
        self.on_worker(job, env_vars)
        if job not in self._known and (told := self._told(JOBS, job)):
            self._known[job] = localized(json.loads(told), os.environ, os.getcwd(), is_head=self._is_head)
        return self._known.get(job, ({}, None, None))

    def start_a_spare(self, job: str, runtime_env: str) -> None:
        if self._start_worker:
            threading.Thread(target=self._start_worker, args=(job, runtime_env), daemon=True).start()

    def _told(self, prefix: bytes, job: str) -> Any:
        return self._gcs and self._gcs.internal_kv_get(prefix + job.encode(), NAMESPACE, 300)


class _Handler(socketserver.StreamRequestHandler):
    """Answers one question of a worker's."""

    server: JobServer

    def handle(self) -> None:
        question, *arguments = json.loads(self.rfile.readline())
        self.wfile.write(json.dumps(getattr(self.server, question)(*arguments)).encode())


def localized(told: Mapping[str, Any], environ: Mapping[str, str], first_folder: str, *, is_head: bool) -> Entry:
    """For this node, which may have its own copy of the working folder, and its own PATH."""

    theirs = first_folder if is_head else told["first_folder"]
    first_folder = first_folder if is_head else next(filter(os.path.isdir, told["places"]), first_folder)

    def moved(text: str) -> str:
        parts = (
            first_folder + it[len(theirs) :] if f"{it}/".startswith(f"{theirs}/") else it for it in text.split(":")
        )
        return ":".join(parts)

    changes: dict[str, str | None] = {}
    for name, (before, after) in told["environ"].items():
        # If a script sets these, it has changed its folder or has ends of its own, as in TEMP=0.7.
        is_the_scripts = name in ("HOST", "PWD") or (name == "TEMP" and not (after or "/").startswith("/"))
        if not (is_head or is_the_scripts) and variables.OF_ONE_HOST.fullmatch(name):
            if name in _TEMP_FOLDERS and os.access(after or "", os.W_OK):
                changes[name] = after
        elif after and before and name.endswith("PATH") and environ.get(name) and f":{before}:" in f":{after}:":
            changes[name] = f":{moved(after)}:".replace(f":{moved(before)}:", f":{environ[name]}:")[1:-1]
        else:
            changes[name] = after and moved(after)
    if "PYTHONPATH" in changes:
        changes["PYTHONPATH"] = this_node.with_boot(changes["PYTHONPATH"])
        changes[NODES_PATH] = environ.get("PYTHONPATH")
    if has_noset({name: value or "" for name, value in changes.items()}):
        changes["_RAYRIG_NOSET"] = "1"
    folder, python, lacking = moved(told["folder"]), moved(told["python"]), []
    if not os.path.isdir(folder):
        lacking.append(f"the driver's working folder {folder}, so tasks there run in {first_folder}")
        folder = first_folder
    if not os.path.exists(python):
        lacking.append(f"the driver's Python {python}, so tasks there run in {sys.executable}")
    elif _environment_of(python) != _environment_of(sys.executable):
        changes |= {PYTHON: python, IN_PLACE_OF: sys.executable}
    if lacking:
        changes[WARNING] = f"{os.uname().nodename} lacks {', and '.join(lacking)}"
    return changes, folder, told["standing"]


def _environment_of(python: str) -> tuple[str, str]:
    return os.path.dirname(python), os.path.realpath(python)


class Unadapted:
    """Finds the command's drivers that our hook has not reached, on the head."""

    def __init__(self, gcs_client: Any) -> None:
        self._gcs = gcs_client
        self._looks: Counter[str] = Counter()  # by job

    def pids(self, drivers: Mapping[str, int]) -> Iterator[int]:
        """At the third look, since a driver tells only once it has connected."""
        self._looks.update(drivers.keys())
        for job in (job for job in drivers if self._looks[job] == 3):
            with contextlib.suppress(psutil.Error):
                driver = psutil.Process(drivers[job])
                is_the_commands = COMMAND in driver.environ() and driver.name() != "java"  # such as Spark's
                if is_the_commands and not self._gcs.internal_kv_get(JOBS + job.encode(), NAMESPACE, 10):
                    yield drivers[job]

    def end_if_in_a_container(self, pid: int) -> str | None:
        """End a driver that the command has put in a container without its tasks, and return that image."""
        with contextlib.suppress(psutil.Error):
            driver = psutil.Process(pid)
            if (image := variables.image_in(driver.environ())) and image != variables.image_in(os.environ):
                driver.kill()
                return image
        return None
