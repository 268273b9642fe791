"""node FD [--fork SOCKET]: the one process on each node that imports Ray in order to run its daemons.

It imports while the agents meet, then reads a NodeSpec from the socket FD and reports NodeEvents there.
When that socket closes, it ends everything below it. It runs in the user's Python, and needs only Ray there.
"""

import sys

if __name__ == "__main__":
    del sys.path[0]  # the user's folder may hold a `random.py`

import contextlib
import dataclasses
import importlib
import json
import os
import re
import signal
import socket
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

if __name__ == "__main__":
    importlib.import_module("rayrig._ray.hooks").install()
    _RAY = importlib.import_module("rayrig._ray.forking.imports").of_ray(before_the_raylet=True)

import ray  # first, since it brings the psutil that this Python may lack

from rayrig._base.host import files, limits, processes
from rayrig._base.model.node import (
    DashboardDown,
    Drain,
    GcsUp,
    MemoryLimit,
    NodeDown,
    NodeEvent,
    NodeSpec,
    NodeUp,
    Users,
    WarmWorkers,
    WorkersLost,
    line_of,
)
from rayrig._ray import jobs, needs, salvage
from rayrig._ray.daemons import draining, memory, starting
from rayrig._ray.daemons.plain import PlainDaemons
from rayrig._ray.demand.watch import Watch
from rayrig._ray.forking import entropy, forkserver, preload, prewarm
from rayrig._ray.forking.imports import FIRST_JOB
from rayrig._ray.hooks import forking, this_node

if TYPE_CHECKING:
    from rayrig._ray.daemons.direct import Daemons

_KILLS_STRAYS = "kill_child_processes_on_worker_exit_with_raylet_subreaper"  # to which a fork server would be one
_WHO_KILLS = "Unless it was killed by hand or by a `ray stop`, the host or the job ran out of memory."
_VITAL = ("raylet", "gcs_server")
_TROUBLE_IN_LOGS = re.compile(rb"^(?:\[[^]]* [CEF] \d+ \d+\]|\w*(?:Error|Exception)\b).*", re.MULTILINE)
_ASKING_FOR_A_REPORT = re.compile(rb"An unexpected system state has occurred\..*? to fix it\. ")


class _NodeProcess:
    """Starts one node's Ray, watches its daemons, and carries out the agent's orders."""

    def __init__(self, agent: socket.socket, spec: NodeSpec, fork_server: str | None) -> None:
        self._agent, self._spec, self._forks = agent, spec, bool(fork_server)
        self._sending = threading.Lock()
        self._verdict: IO[bytes] | None = None
        self._watch: Watch | None = None
        self._incompatibilities = {it: name for it in needs.AT_THE_START if (name := needs.missing(it))}
        self._daemons: Daemons | PlainDaemons = PlainDaemons(spec)
        if not (spec.is_plain or needs.FAST_START in self._incompatibilities):
            from rayrig._ray.daemons import direct

            self._daemons = direct.Daemons(spec, fork_server)

    def run(self) -> None:
        if not isinstance(self._daemons, PlainDaemons):  # `ray start` waits for its own children
            _in_background(self._watch_daemons)
        outcome = self._refusal() or self._start()
        is_watchable = isinstance(outcome, NodeUp) and self._spec.head is None and self._daemons.gcs_client
        if is_watchable and needs.QUEUE not in self._incompatibilities:
            self._watch = Watch(self._spec, self._daemons.gcs_client, self.send)
        self.send(outcome)
        if isinstance(self._daemons, PlainDaemons):
            _in_background(self._watch_daemons)
        if self._watch:
            self._watch.run()
        threading.Event().wait()  # the kernel ends the daemons with the thread that started them

    def send(self, event: NodeEvent) -> None:
        with self._sending, contextlib.suppress(OSError):
            self._agent.sendall(line_of(event))

    def obey(self, order: str, fields: dict[str, Any]) -> None:
        if order == "CountUsers":
            return self.send(self._watch.users(**fields) if self._watch else Users.unknown())
        if order == "Notice":
            return self._watch.give_notice(**fields) if self._watch else None
        if order == "Refuse":
            return self._watch.refuse(**fields) if self._watch else None
        if order == "Drain":
            return self.send(draining.drain(self._daemons.gcs_client, Drain(**fields)))
        if order == "StopGrowing":
            return self._watch.stop_growing() if self._watch else None
        try:
            return self._daemons.start_dashboard(**fields)
        except Exception:
            traceback.print_exc()
            return self.send(DashboardDown())

    def _refusal(self) -> NodeDown | None:
        node, name = this_node.read(), self._incompatibilities.get(needs.ISOLATION)
        if name and node and node.ids:
            cause = f"GPU isolation does not fit Ray {ray.__version__}, which lacks {name}"
            remedy = "Tasks would share GPUs. Use another release of Ray or of rayrig, or --gpus 0."
            return NodeDown(cause, remedy=remedy, worth_retrying=False)
        return None

    def _start(self) -> NodeUp | NodeDown:
        spec, is_plain = self._spec, isinstance(self._daemons, PlainDaemons)
        kills_strays = os.getenv(f"RAY_{_KILLS_STRAYS}") or spec.options.get("_system_config", {}).get(_KILLS_STRAYS)
        if not is_plain and (spec.preload or (self._forks and not kills_strays)):
            os.environ[forking.SERVERS] = _servers_in(spec.temp_dir)
            os.environ.update({forking.PRELOAD: ",".join(spec.preload)} if spec.preload else {})
        try:
            warnings = starting.place_the_temp_folder(spec)
            job_server = jobs.JobServer(
                os.path.join(spec.temp_dir, "jobs.sock"),
                is_head=spec.head is None,
                on_lost_server=lambda: self.send(WorkersLost()),
            )
            up = self._daemons.start(self._on_gcs_up, self._start_preloader)
            starting.settle_in(spec, up)
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            cause = str(error).strip().partition("\n")[0] or repr(error)
            is_incompatibility = not is_plain and isinstance(error, AttributeError | ImportError | TypeError)
            return NodeDown(
                f"Ray failed to start: {cause}", self._log_tail("raylet"), is_incompatibility=is_incompatibility
            )
        start_worker = None if isinstance(self._daemons, PlainDaemons) else self._daemons.start_worker
        job_server.open(None if needs.JOBS in self._incompatibilities else self._daemons.gcs_client, start_worker)
        if spec.memory_limit and self._daemons.gcs_client:
            _in_background(memory.guard, spec.memory_limit, Path(spec.temp_dir, "workers"), self._daemons.gcs_client)
        verdict = json.loads(self._verdict.readline() or '{"refused": "--preload crashed"}') if self._verdict else {}
        if "refused" in verdict:
            return NodeDown(verdict["refused"], worth_retrying=False)
        raylet = next((pid for pid, name in self._daemons.names.items() if name == "raylet"), 0)
        if forking.SERVERS in os.environ and needs.JOBS not in self._incompatibilities:
            _in_background(prewarm.start, self._daemons.gcs_client, raylet)
            if spec.head is None:
                job_server.on_worker = prewarm.Notes(self._daemons.gcs_client, self.send).hear_worker
        return dataclasses.replace(
            up, raylet=raylet, remarks=(*verdict.values(), *warnings, *self._about_incompatibilities(is_plain=is_plain))
        )

    def _on_gcs_up(self, address: str) -> None:
        if self._spec.warm_workers and forking.SERVERS in os.environ:
            prewarm.publish(self._daemons.gcs_client, self._spec.warm_workers)
        self.send(GcsUp(address))

    def _about_incompatibilities(self, *, is_plain: bool) -> Iterator[str]:
        release = f"Ray {ray.__version__}"
        if is_plain:
            why = f", which lacks {name}" if (name := self._incompatibilities.get(needs.FAST_START)) else ""
            without = " and without --preload" if self._spec.preload else ""
            yield f"warning: the fast start does not fit {release}{why}, so Ray was started the plain way{without}"
        for purpose, name in self._incompatibilities.items():
            if purpose not in (needs.FAST_START, needs.ISOLATION):
                yield f"warning: {purpose} does not fit {release}, which lacks {name}"

    def _start_preloader(self, raylet: int) -> None:
        """With the variables that the raylet will give the first job's workers."""
        if self._spec.preload:
            path = forking.server_path(os.environ[forking.SERVERS], FIRST_JOB)
            Path(path).unlink(missing_ok=True)
            environ = {**os.environ, "RAY_JOB_ID": FIRST_JOB, "RAY_RAYLET_PID": str(raylet)}
            self._verdict = forking.start_server(path, environ)

    def _watch_daemons(self) -> None:
        while True:
            try:
                pid, status = os.wait()
            except ChildProcessError:
                time.sleep(0.05)  # none has been started yet
                continue
            # A clean exit counts too: `ray start --block` outlives those.
            if (name := self._daemons.names.get(pid)) in _VITAL:
                code = os.waitstatus_to_exitcode(status)
                cause, was_killed = f"Ray's {name} {processes.describe_exit(code)}", code == -signal.SIGKILL
                self.send(NodeDown(cause, remedy=_WHO_KILLS) if was_killed else NodeDown(cause, self._log_tail(name)))
            elif name == "dashboard":
                self.send(DashboardDown())

    def _log_tail(self, daemon: str) -> str:
        # When one of its agents fails the raylet only says so; the reason is in the agent's log.
        names = ["runtime_env_agent", "dashboard_agent", daemon] if daemon == "raylet" else [daemon]
        folder = Path(this_node.log_folder(self._spec.temp_dir))
        paths = (it for name in names for it in sorted(folder.glob(f"{name}.*"), key=lambda it: it.suffix == ".err"))
        logs = [files.tail(path, 1 << 16) for path in paths]
        trouble = dict.fromkeys(line for log in logs for line in _TROUBLE_IN_LOGS.findall(log))
        return files.last_lines(_ASKING_FOR_A_REPORT.sub(b"", b"\n".join(trouble)), 5)


def _in_background(function: Callable[..., object], *arguments: object) -> None:
    threading.Thread(target=function, args=arguments, daemon=True).start()


def _servers_in(folder: str) -> str:
    return os.path.join(folder, f"workers-{os.getpid()}-")


def _start_first_jobs_server(folder: str, agent: socket.socket) -> int:
    """From our own import of Ray, which its workers are thus spared."""
    with forkserver.bind(forking.server_path(_servers_in(folder), FIRST_JOB)) as listener:
        if (pid := os.fork()) == 0:
            agent.close()
            processes.die_with_parent()
            preload.Server(listener, _RAY).run()
    return pid


def _start_fork_server(path: str, agent: socket.socket) -> None:
    with contextlib.suppress(ImportError):  # Ray without its dashboard
        importlib.import_module("ray.dashboard.optional_deps")  # which starting a raylet needs too
    listener = forkserver.bind(path)
    if os.fork() == 0:
        agent.close()
        processes.die_with_parent()
        _import_what_the_agents_need()
        forkserver.run_script(forkserver.serve(listener))
        sys.exit()
    listener.close()


def _import_what_the_agents_need() -> None:
    """Once for both, and while the GCS and the raylet start. What fails here, they import themselves."""
    with contextlib.suppress(ImportError, AttributeError), entropy.left_unseeded():
        importlib.import_module("ray.dashboard.agent")
        utils = importlib.import_module("ray.dashboard.utils")
        utils.get_all_modules(utils.DashboardAgentModule)


def _spec_from(fields: dict[str, Any]) -> NodeSpec:
    limit, warm = fields.pop("memory_limit"), fields.pop("warm_workers")
    return NodeSpec(**fields, memory_limit=limit and MemoryLimit(**limit), warm_workers=warm and WarmWorkers(**warm))


def main() -> None:
    agent = socket.socket(fileno=int(sys.argv[1]))
    agent.set_inheritable(False)
    fork_server = sys.argv[3] if sys.argv[2:] and not needs.missing(needs.FAST_START) else None
    processes.adopt_orphans()
    if fork_server:
        first_jobs_server = _start_first_jobs_server(os.path.dirname(fork_server), agent)
        _start_fork_server(fork_server, agent)
    spec = None
    with contextlib.suppress(OSError), agent.makefile("rb") as orders:
        if line := orders.readline():
            spec = _spec_from(json.loads(line)[1])
            if fork_server and spec.preload:  # which takes one that has the workers' variables
                os.kill(first_jobs_server, signal.SIGKILL)
            this_node.apply(spec.environ)
            limits.widen_cores(frozenset(spec.cores))
            starting.mask_for_raylet()
            node = _NodeProcess(agent, spec, fork_server)
            _in_background(node.run)
        for line in orders:
            _in_background(node.obey, *json.loads(line))
    # The agent ends us before it goes, so it and its supervisor were both killed.
    processes.kill_descendants()
    if spec:
        if spec.program:
            processes.kill_marked(this_node.PROGRAM, spec.program)
        salvage.clear_away(Path(spec.temp_dir))
    os._exit(1)


if __name__ == "__main__":
    main()
