"""We start the agents ourselves: in this very process, or through shells such as ssh, srun or a container."""

import contextlib
import os
import signal
import time
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from rayrig._agent.process.signals import handled_by
from rayrig._base.errors import USAGE_STATUS, RayrigError
from rayrig._base.host.threads import Apart
from rayrig._base.say import say
from rayrig._launchers import additions, terminal
from rayrig._launchers.agent_group import AgentGroup
from rayrig._launchers.describe import describe
from rayrig._launchers.plan import Started
from rayrig._monitor.find import claim
from rayrig._run.agent_spec import AgentSpec, Shell
from rayrig._transport.folder import collecting


class Direct:
    """The plan for nodes that we can start agents on ourselves, without a queue."""

    def __init__(
        self,
        spec: AgentSpec,
        first: Shell,
        others: Sequence[Shell] = (),
        *,
        is_local: bool = False,
        ships_folder: bool = False,
        complete: Callable[[AgentSpec], AgentSpec] = lambda spec: spec,
    ) -> None:
        """`is_local`: the first shell is a plain Python here, which in the foreground this process can be itself.

        `complete` adds to the spec what a dry run must not fetch.
        """
        self._complete = complete
        self._spec, self._shells = spec, [first, *others]
        self._is_local, self._ships_folder = is_local, ships_folder
        self.record = spec.record  # the latest word of agents that have run in the foreground

    def describe(self) -> str:
        if self._is_local:
            return describe(self._spec, self._spec.others, inspect=True)
        return describe(self._spec, self._shells)

    def run(self) -> int:
        spec = self._claimed(self._complete(self._spec))
        with additions.cancelled_afterwards(spec) if spec.role == "head" else contextlib.nullcontext():
            return self._run(spec)

    def _run(self, spec: AgentSpec) -> int:
        if self._is_local and not spec.terminal:
            from rayrig._agent import supervisor
            from rayrig._agent.process.console import Console

            return supervisor.supervise(spec, Console())
        agent_group = AgentGroup(spec, self._shells, in_foreground=True, ships_folder=self._ships_folder)
        sent_at = time.time()
        with terminal.restored():
            apart = Apart(agent_group.run())
            with handled_by(lambda number: apart.call(agent_group.on_signal, number), signal.SIGWINCH):
                while not apart.wait(0.2):  # a signal may be given to the other thread, and wake nobody
                    pass
        self.record = agent_group.record
        if agent_group.shipper and agent_group.ready and spec.settings.fetch:
            try:
                collecting.fetch(spec, agent_group.shipper, sent_at)
            except RayrigError as error:
                say(f"error: {error}")
                return apart.outcome.result() or 1
        return apart.outcome.result()

    def start(self, *, wait: bool = True) -> Started:
        spec = self._spec
        if spec.settings.fetch and self._ships_folder:
            remedy = "Leave out --detach or --fetch. Afterwards `rayrig logs` says where the run's files are."
            raise RayrigError("over ssh, nobody would fetch for a detached job", remedy, status=USAGE_STATUS)
        if is_held := spec.owned or spec.role in ("driver", "stopper"):
            spec = replace(spec, parent_pid=os.getpid() if self._is_local else None)
        else:
            spec = replace(spec, output="detached")
        agent_group = AgentGroup(
            self._claimed(self._complete(spec)), self._shells, in_foreground=False, ships_folder=self._ships_folder
        )
        apart = Apart(agent_group.run())
        try:
            while not apart.wait(0.01) and not (is_held and agent_group.ready):
                pass
        except BaseException:
            apart.cancel()
            raise
        if not (ready := agent_group.ready) or not is_held:
            apart.outcome.result()  # which raises why it has failed
        assert ready
        environ = ready.environ if self._is_local else None
        return Started(record=ready.record, environ=environ, wait=apart.outcome.result, release=apart.cancel)

    @staticmethod
    def _claimed(spec: AgentSpec) -> AgentSpec:
        """What outlives us must be in the store, or nobody could end it."""
        if not spec.record:
            return spec
        return replace(spec, record=claim(spec.record, must_be_stored=spec.output == "detached"))
