"""The end of a head: the program's files, the final record, and the requeue that may follow."""

import asyncio

from rayrig._agent.head.requeues import Requeues
from rayrig._agent.head.server import HeadServer
from rayrig._agent.node import run_files
from rayrig._agent.policy.lifecycle import Policy
from rayrig._agent.process.agent import Agent
from rayrig._agent.process.scheduler_client import SchedulerClient
from rayrig._base.host.steady import steady_time
from rayrig._base.host.threads import in_thread
from rayrig._base.model.failure import TIME_LIMIT_REACHED
from rayrig._run import calls, recovery, transitions
from rayrig._run.outcome import Outcome
from rayrig._run.record import ClusterRecord
from rayrig._transport.tcp import messages

_LOOK_SECONDS = _NOTIFYING_SECONDS = 2


class LastWord:
    """Stores how the head's last attempt has ended, and does what `recovery.decide` makes of that."""

    def __init__(
        self, agent: Agent, policy: Policy, server: HeadServer, scheduler_client: SchedulerClient, requeues: Requeues
    ) -> None:
        assert agent.recorder
        self._agent, self._spec, self._recorder = agent, agent.spec, agent.recorder
        self._policy, self._server, self._scheduler_client, self._requeues = policy, server, scheduler_client, requeues

    async def conclude(self, outcome: Outcome, gpu_hours: float) -> ClusterRecord | None:
        """Write the last word, and see to it that the scheduler runs the job again or does not."""
        agent, policy, is_requeued = self._agent, self._policy, self._is_to_be_requeued(outcome)
        # The scheduler may know better why a job was cut short, and may run it again.
        route, was_cut_short = self._recorder.record.route, outcome.status >= TIME_LIMIT_REACHED
        is_provisional = is_requeued or agent.was_terminated or (route.is_submitted and was_cut_short)
        is_provisional &= bool(route.scheduler and self._spec.placement.job_id) and not policy.was_asked_to_stop
        must_stay_ended = not is_requeued and await self._requeues.would_undo_the_end()
        if must_stay_ended and self._requeues.is_or_was_preempted:
            is_provisional = False  # Slurm would call any outcome a preemption
        concluded = self._concluded(outcome)
        text = f"{'is requeued' if is_requeued else 'has ended'}: {outcome.summary}"
        agent.notifier.tell("restart" if is_requeued else "end", policy.attempt, text, outcome)
        await agent.notifier.finished(_NOTIFYING_SECONDS)  # so that its trouble is not the last line
        record = await agent.conclude(
            outcome,
            is_final=not is_requeued,
            logs=self._server.logs.kept or self._recorder.record.logs,
            gpu_hours=gpu_hours,
            is_provisional=is_provisional,
            is_cancelled=concluded.is_cancelled,
            is_stall_curable=concluded.is_stall_curable,
            fruitless=concluded.fruitless,
        )
        if is_requeued and record and not self._is_to_be_requeued(outcome):  # its user has ended it meanwhile
            return await in_thread(transitions.cancel, record)
        if is_requeued:  # before the others go, since their launcher may then end us
            agent.console.say("requeueing the job")
            if trouble := await self._scheduler_client.insist(calls.Requeue(tuple(sorted(policy.at_fault)))):
                agent.console.say(f"warning: {trouble}")
        elif must_stay_ended:
            await self._requeues.forbid()
        return record

    def _concluded(self, outcome: Outcome) -> ClusterRecord:
        record, was_signalled = self._recorder.record, self._agent.was_signalled
        return self._policy.concluded(record, outcome, steady_time(), was_signalled=was_signalled)

    def _is_to_be_requeued(self, outcome: Outcome) -> bool:
        step = recovery.decide(
            self._concluded(outcome), recovery.Observation.of_a_gone_head(self._recorder.record.requeues)
        )
        return isinstance(step, recovery.Requeue) and bool(self._spec.placement.scheduler_client)

    async def keep_files(self, outcome: Outcome, run_name: str) -> None:
        """Have each node move the program's files to where they last.

        The record and the requeue must come before a scheduler's kill. So when time is short, we learn only where the
        files are going, and the nodes go on moving them afterwards.
        """
        policy, is_at_the_limit = self._policy, outcome.reason in ("time-limit", "preempted")
        may_be_requeued = self._is_to_be_requeued(outcome)
        is_pressed = self._agent.was_terminated or is_at_the_limit or policy.clock.has_warned or may_be_requeued
        by_host = await self._server.gather_files(_LOOK_SECONDS if is_pressed else messages.MOVING_SECONDS)
        looking = in_thread(run_files.places, by_host, self._agent.host, run_name)
        await asyncio.wait([looking], timeout=_LOOK_SECONDS)  # the state folder may hang
        places = looking.result() if looking.done() else [f"{host}:{place}" for host, place in by_host.items()]
        self._recorder.note(
            files=tuple(dict.fromkeys([*self._recorder.record.files, *places])), copies=tuple(self._server.copies)
        )
        if where := self._recorder.record.about_files:
            self._agent.console.say(where)
