"""Two processes that watch each other, so that nothing is left whichever of them is killed.

The supervisor is the one that the user started. It forks the agent, passes signals on, and waits.
"""

import asyncio
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from pathlib import Path

from rayrig._agent.node import kernels
from rayrig._agent.process import notifier
from rayrig._agent.process.agent import Agent, Role
from rayrig._agent.process.console import Console
from rayrig._agent.process.signals import BARRIER, heeded_signals
from rayrig._base.errors import RayrigError
from rayrig._base.host import files, leftovers, limits, processes
from rayrig._base.host.children import Child
from rayrig._base.host.network import host_name
from rayrig._base.host.threads import wait_for
from rayrig._base.log import passed_over
from rayrig._base.model.failure import CLUSTER_FAILED, Failure, failure_of
from rayrig._base.say import say
from rayrig._ray import salvage
from rayrig._run import calls, recovery, run_log, transitions
from rayrig._run.agent_spec import AgentSpec
from rayrig._run.outcome import ENDING_SIGNALS

_SWEEP_SECONDS = 10


def supervise(spec: AgentSpec, console: Console) -> int:
    """Play the spec's role to its end, and return the exit status."""
    host = spec.label or host_name()
    try:
        scratch = files.make_scratch(spec.settings.temp_dir)
    except RayrigError as error:
        return _fail(spec, console, failure_of(error, "inspect", host))
    leftovers.own(scratch)
    limits.raise_soft_limits()
    processes.adopt_orphans()
    not_ours = [child.pid for child in processes.descendants()]  # from before an `exec`, such as a `tee`
    from_supervisor, to_agent = os.pipe()
    heeded = heeded_signals()
    signal.pthread_sigmask(signal.SIG_BLOCK, [*heeded, BARRIER])  # until each process has its handlers
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    sys.stdout.flush()
    if (pid := os.fork()) == 0:
        os.close(to_agent)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [BARRIER])
        os._exit(_be_the_agent(spec, console, scratch, from_supervisor, heeded))
    os.close(from_supervisor)
    heard: set[int] = set()
    # It starts while signals are blocked, so that they go on waking this thread.
    (sweeping := threading.Thread(target=_sweep, args=(scratch.parent, scratch.resolve().parent), daemon=True)).start()

    def pass_on(number: int, _: object) -> None:
        heard.add(number)
        with passed_over(OSError):
            os.write(to_agent, bytes([number]))

    for number in [*heeded, BARRIER]:
        signal.signal(number, pass_on)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [*heeded, BARRIER])
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    if spec.placement.job_id:
        kernels.sweep()
    if status >= 0:
        sweeping.join(0 if heard else _SWEEP_SECONDS)  # the next start takes over what is left
        return status
    processes.kill_descendants(spare=not_ours)
    _clear_away(scratch, host)
    cause = f"rayrig's agent {processes.describe_exit(status)}"
    failure = Failure(phase="run", host=host, cause=cause)
    return _fail(spec, Console(), failure, is_cancelled=not heard.isdisjoint(ENDING_SIGNALS))


def _fail(spec: AgentSpec, console: Console, failure: Failure, *, is_cancelled: bool = False) -> int:
    """End the run in the place of an agent that cannot. A job of one node may have nobody else to requeue it."""
    console.failed(failure)
    if spec.record:
        # Whoever has started a container asks from outside it.
        may_requeue = bool(spec.placement.scheduler_client) and spec.role == "head" and not spec.settings.wrap
        record = transitions.end_for_the_agent(spec.record, failure, is_cancelled=is_cancelled, may_requeue=may_requeue)
        run_log.note(record, "Ended", f"{failure.host}: {failure.cause}")
        step = recovery.decide(record, recovery.Observation.of_a_gone_head(spec.placement.requeues))
        if may_requeue and isinstance(step, recovery.Requeue):
            wait_for(calls.requeue_without(failure.host, record, spec.placement))
        elif spec.role == "head":
            wait_for(notifier.Notifier(spec, Child.start, console.say).tell_of_a_loss(record))
    return failure.status


def _be_the_agent(
    spec: AgentSpec, console: Console, scratch: Path, supervisor: int, heeded: list[signal.Signals]
) -> int:
    async def play() -> int:
        agent = Agent(spec, console, scratch)
        agent.signals.listen(supervisor, heeded)
        return await agent.play(_role_of(agent))

    try:
        leftovers.own(scratch)
        processes.adopt_orphans()
        # Not asyncio.run(): the process is about to end, and tidying its tasks would only take time.
        return asyncio.new_event_loop().run_until_complete(play())
    except BaseException:
        traceback.print_exc()
        return CLUSTER_FAILED
    finally:
        processes.kill_descendants()
        processes.reap()
        _clear_away(scratch, spec.label or host_name())


def _sweep(*places: Path) -> None:
    """Remove the temp folders of dead runs, which may hold many GB of spilled objects. Programs' files are kept."""
    for folder in leftovers.abandoned_in(*places):  # a link first, which then goes with its folder
        if news := salvage.clear_away(folder):
            say(f"of an earlier run that was killed on {host_name()}: {news}")


def _clear_away(scratch: Path, host: str) -> None:
    if news := salvage.clear_away(scratch):
        say(f"{news} on {host}")


def _role_of(agent: Agent) -> Role:
    from rayrig._agent.exec_session import ExecSession, Holder, Stopper
    from rayrig._agent.head.role import Head
    from rayrig._agent.worker import Worker

    roles: dict[str, Callable[[Agent], Role]] = {
        "head": Head,
        "exec_session": ExecSession,
        "holder": Holder,
        "stopper": Stopper,
    }
    return roles.get(agent.spec.role, Worker)(agent)
