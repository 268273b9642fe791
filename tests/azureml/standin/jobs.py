"""A job as the service keeps it, and its ranks as processes."""

import contextlib
import dataclasses
import os
import re
import signal
import subprocess
import threading
import time
from pathlib import Path

import psutil
from azureml.standin import image

OVER = ("Completed", "Failed", "Canceled")


@dataclasses.dataclass(frozen=True)
class Switches:
    """Each is something about the service that we could not verify."""

    tags_show_in_job: bool = True  # those set through MLflow
    tag_delay: float = 0
    list_filters_by_tag: bool = True
    one_token_for_all_ranks: bool = True
    first_exit_kills_the_rest: bool = False
    cancel_signal: int = signal.SIGTERM
    equal_mount_paths: bool = True
    live_logs: bool = True
    serves_ranges: bool = True
    restart_keeps_log: bool = True
    state_at_time_limit: str = "Failed"
    digits_of_a_rank: int = 1  # in its log's name


KIND = Switches()
HARSH = Switches(False, 1, False, False, True, signal.SIGKILL, False, False, False, False, "Canceled", 2)


class Job:
    def __init__(self, name, definition, switches, folder):
        self.name, self.definition, self.switches, self.folder = name, definition, switches, folder
        self.status, self.error = "Queued", None
        self.nodes = definition["resources"]["instanceCount"]
        self.tokens = [os.urandom(16).hex() for _ in range(self.nodes)]
        if switches.one_token_for_all_ranks:
            self.tokens = self.tokens[:1] * self.nodes
        self.tag_history = []  # time, key, value
        self.was_cancelled = False
        self._ranks = []
        self._lock = threading.RLock()
        (folder / "user_logs").mkdir(parents=True)

    @property
    def tags(self):
        due = time.monotonic() - self.switches.tag_delay
        return self.definition["tags"] | {key: value for when, key, value in list(self.tag_history) if when <= due}

    def set_tag(self, key, value):
        self.tag_history.append((time.monotonic(), key, value))

    def log(self, rank=0):
        which = f"_process_{rank:0{self.switches.digits_of_a_rank}}" if self.nodes > 1 else ""
        return self.folder / f"user_logs/std_log{which}.txt"

    @property
    def log_names(self):
        is_shown = self.switches.live_logs or self.status in OVER
        return [str(path.relative_to(self.folder)) for path in self.folder.glob("*logs/**/*.txt") if is_shown]

    def end(self, status, error=None):
        with self._lock:
            self._kill(signal.SIGKILL)
            if self.status not in OVER:
                self.error, self.status = error, status

    def cancel(self):
        self.was_cancelled, self.status = True, "CancelRequested"
        if self._ranks:
            self._kill(self.switches.cancel_signal)
        else:
            self.end("Canceled")

    def time_out(self):
        self.end(self.switches.state_at_time_limit, "The job exceeded its maximum allowed run duration.")

    def start(self, launch):
        """`launch(job, rank)` starts one."""
        with self._lock:
            self.status, self._launch = "Running", launch
            self._ranks = [launch(self, rank) for rank in range(self.nodes)]
        threading.Thread(target=self._watch, daemon=True).start()

    def preempt(self):
        with self._lock:
            self._kill(signal.SIGKILL)
            self.restart_logs()
            self._ranks = [self._launch(self, rank) for rank in range(self.nodes)]

    def restart_logs(self):
        for rank in () if self.switches.restart_keeps_log else range(self.nodes):
            self.log(rank).write_text("")

    def _watch(self):
        while self.status not in OVER:
            with self._lock:
                codes = [process.poll() for process in self._ranks]
                ended = [code for code in codes if code is not None]
                if len(ended) == len(codes) or (ended and self.switches.first_exit_kills_the_rest):
                    status = "Canceled" if self.was_cancelled else "Failed" if any(ended) else "Completed"
                    self.end(status, "Execution failed. A user process exited." if status == "Failed" else None)
            time.sleep(0.05)

    def _kill(self, number):
        """SIGKILL ends the container, and any other signal goes to the job's command."""
        for rank in (rank for rank in self._ranks if rank.poll() is None):
            with contextlib.suppress(psutil.Error):
                tree = [psutil.Process(rank.pid), *psutil.Process(rank.pid).children(recursive=True)]
                for process in tree:
                    with contextlib.suppress(psutil.Error):
                        if number == signal.SIGKILL or process.cmdline()[:1] in (["python"], ["sleep"]):
                            process.send_signal(number)


class Nodes:
    """Ranks that share no files, in a Python that has only what the job's environment names."""

    def __init__(self, service, enter=lambda rank: [], head_address="127.0.0.1"):
        self._service, self._enter, self._head_address = service, enter, head_address
        self.absent = set()  # ranks that hang before their command
        self.command = None  # in the place of the job's, as in a job of the user's own

    def __call__(self, job, rank):
        if not (job.folder / "image").exists():
            image.build(job.folder / "image", self._service.environment_of(job)["condaFile"])
        home = job.folder / f"node{rank}-{time.time_ns()}"
        for name, data in self._service.code_of(job).items():
            (home / "wd" / name).parent.mkdir(parents=True, exist_ok=True)
            (home / "wd" / name).write_bytes(data)
        command = re.sub(
            r"\$\{\{(\w+)\.(\w+)}}", lambda m: str(self._mount(job, rank, *m.groups())), job.definition["command"]
        )
        if self._enter(rank):
            subprocess.run(["chown", "-R", "alice", job.folder], check=True)
        variables = [f"{name}={value}" for name, value in self._environ(job, rank, home).items()]
        shell = ["sh", "-c", "exec sleep 600" if rank in self.absent else f"exec {self.command or command}"]
        with job.log(rank).open("ab") as log:
            argv = [*self._enter(rank), "env", "-i", "-C", home / "wd", *variables, *shell]
            return subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True)

    def _mount(self, job, rank, kind, name):
        stored = job.folder / kind / name
        stored.mkdir(parents=True, exist_ok=True)
        declared = job.definition[kind][name]
        uploaded = self._service.blobs_under(declared.get("uri", "").partition("/paths/")[2] or "none")
        for path, data in uploaded.items():
            (stored / Path(path).name).write_bytes(data)
        mount = job.folder / f"mounts of {0 if job.switches.equal_mount_paths else rank}" / f"{kind}-{name}"
        mount.parent.mkdir(exist_ok=True)
        with contextlib.suppress(FileExistsError):
            mount.symlink_to(stored)
        return next(mount.iterdir()) if declared.get("jobInputType") == "uri_file" else mount

    def _environ(self, job, rank, home):
        distributed = {
            "RANK": rank,
            "NODE_RANK": rank,
            "LOCAL_RANK": 0,
            "WORLD_SIZE": job.nodes,
            "MASTER_ADDR": self._head_address,
            "MASTER_PORT": 6105,
        }
        return {
            "PATH": f"{job.folder}/image/bin:/usr/bin:/bin",
            "HOME": home,
            "REQUESTS_CA_BUNDLE": self._service.ca_file,
            "AZUREML_RUN_ID": job.name,
            "MLFLOW_RUN_ID": job.name,
            "MLFLOW_TRACKING_URI": self._service.tracking_uri,
            "MLFLOW_TRACKING_TOKEN": job.tokens[rank],
            **{name: os.environ[name] for name in ("_RAYRIG_STRICT", "RAYRIG_SYSROOT", "TMPDIR") if name in os.environ},
            **(distributed if job.definition.get("distribution") else {}),
            **job.definition["environmentVariables"],
        }
