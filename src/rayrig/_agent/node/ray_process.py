"""The agent's handle on the process that runs this node's Ray daemons."""

import asyncio
import dataclasses
import json
import socket
import subprocess
import sys
from collections.abc import Callable, Mapping
from typing import get_args

import msgspec

from rayrig._agent.process.agent import Agent
from rayrig._agent.process.head_step import ARRIVAL_SECONDS, StepProcess
from rayrig._base.host import files
from rayrig._base.host.children import Child
from rayrig._base.host.processes import describe_exit
from rayrig._base.model import node
from rayrig._base.model.failure import ClusterError, Failure
from rayrig._base.model.node import Demand, NodeDown, NodeEvent, NodeSpec, NodeUp, Users, line_of

_KINDS = {kind.__name__: kind for kind in get_args(NodeEvent)}
_ANSWER_SECONDS = 30


class RayProcess:
    """The child process that runs this node's Ray daemons. It starts at once, to import Ray while the agents meet."""

    def __init__(self, agent: Agent, python: str, environ: Mapping[str, str]) -> None:
        self._agent, self._python, self._environ = agent, python, environ
        self._log = agent.scratch / "node.log"
        self._is_used = self._is_plain = False
        self._watching: asyncio.Task[None] | None = None
        self._users: asyncio.Future[Users] | None = None
        self._warm_workers: node.WarmWorkers | None = None
        self.on_down: Callable[[Failure], None] = agent.fail
        self.on_news: Callable[[Demand | node.Drained], None] = lambda _: None
        self.on_workers_lost: Callable[[], None] = lambda: None
        self.on_gcs_up: Callable[[str], None] = lambda _: None
        self.on_dashboard_down: Callable[[], None] = lambda: None
        self._child: Child | StepProcess | None = None
        self._awaits_head_step = bool(agent.head_step)
        if agent.head_step:
            agent.head_step.arrival.add_done_callback(lambda _: self._stop_waiting())
        self._launch()

    async def start(self, spec: NodeSpec) -> NodeUp:
        """A busy machine can miss Ray's own fixed deadlines, so it gets a second try."""
        if self._awaits_head_step and self._agent.head_step:
            await asyncio.wait([self._agent.head_step.arrival], timeout=ARRIVAL_SECONDS)
            self._stop_waiting()
        if self._is_used:
            self._relaunch()
        if (head_step := self._agent.head_step) and head_step.network and not head_step.is_there:
            raise ClusterError(self._agent.failure("the step that has the network's key has ended here"))
        outcome = await self._try(spec)
        if isinstance(outcome, NodeDown) and outcome.worth_retrying:
            self._agent.console.progress(f"{outcome.cause}; trying again")
            self._is_plain |= outcome.is_incompatibility
            self._relaunch()
            outcome = await self._try(spec)
        if isinstance(outcome, NodeDown):
            raise ClusterError(self._failure(outcome))
        self._watching = self._agent.in_background(self._watch())
        return outcome

    def start_dashboard(self, port: int) -> None:
        self._writer.write(line_of(node.StartDashboard(port)))

    def give_notice(self, ends_at: float) -> None:
        self._writer.write(line_of(node.Notice(ends_at)))

    def order(self, order: node.Drain | node.StopGrowing | node.Refuse) -> None:
        self._writer.write(line_of(order))

    async def count_users(self, but_for: int) -> Users:
        self._users = asyncio.get_running_loop().create_future()
        self._writer.write(line_of(node.CountUsers(but_for)))
        await asyncio.wait([self._users], timeout=_ANSWER_SECONDS)
        return self._users.result() if self._users.done() else Users.unknown()

    def relaunch(self, python: str, environ: Mapping[str, str]) -> None:
        self._python, self._environ = python, environ
        self._relaunch()

    def kill(self) -> None:
        if self._watching:
            self._watching.cancel()
        if self._child:
            self._child.kill_tree()
        self._is_used = True

    def _relaunch(self) -> None:
        self.kill()
        self._launch()
        self._is_used = False

    def _stop_waiting(self) -> None:
        if self._awaits_head_step and not self._agent.is_ending:
            self._awaits_head_step = False
            self._relaunch()

    def _launch(self) -> None:
        if self._awaits_head_step:
            return
        self._socket, theirs = socket.socketpair()
        head_step = self._agent.head_step if self._agent.head_step and self._agent.head_step.is_there else None
        argv = [self._python, "-m", "rayrig._ray.node", "{line}" if head_step else str(theirs.fileno())]
        if self._agent.settings.fork and sys.platform == "linux":
            argv += ["--fork", str(self._agent.scratch / "daemons.sock")]
        with theirs, self._log.open("ab") as log:
            if head_step:
                self._child = head_step.start(argv, self._environ, log.fileno(), theirs.fileno())
                return
            self._child = self._agent.children.start(
                argv,
                env=self._environ,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C is for the command
            )

    async def _try(self, spec: NodeSpec) -> NodeUp | NodeDown:
        self._is_used = True
        self._reader, self._writer = await asyncio.open_connection(sock=self._socket, limit=16 << 20)
        self._writer.write(line_of(dataclasses.replace(spec, is_plain=self._is_plain, warm_workers=self._warm_workers)))
        return await self._next_change()

    async def _watch(self) -> None:
        while isinstance(change := await self._next_change(), NodeUp):
            pass
        self.on_down(self._failure(change))

    async def _next_change(self) -> NodeUp | NodeDown:
        while True:
            try:
                kind, fields = json.loads(await self._reader.readline())
                event: NodeEvent = msgspec.convert(fields, _KINDS[kind])
            except (OSError, ValueError):
                assert self._child
                how = "stopped answering" if (code := await self._child.wait(5)) is None else describe_exit(code)
                return NodeDown(f"the process that runs Ray {how}", files.last_lines(files.tail(self._log, 8192)))
            match event:
                case node.GcsUp(address):
                    self.on_gcs_up(address)
                case Demand() | node.Drained():
                    self.on_news(event)
                case node.DashboardDown():
                    self.on_dashboard_down()
                case node.WarmWorkers():
                    self._warm_workers = event
                case node.WorkersLost():
                    self.on_workers_lost()
                case node.Remark(text):
                    self._agent.console.say(text)
                case Users() if self._users and not self._users.done():
                    self._users.set_result(event)
                case NodeUp() | NodeDown():
                    return event

    def _failure(self, down: NodeDown) -> Failure:
        return self._agent.failure(down.cause, down.remedy, log_tail=down.log_tail)
