"""A cluster's limits in time: its own, the scheduler's, the warning before either, and idleness."""

import asyncio
import signal
import time
from collections.abc import Callable

from rayrig._agent.agent import Agent
from rayrig._model.failure import TIME_LIMIT_REACHED
from rayrig._units import format_duration

DEFAULT_STAY = 8 * 3600


class Clock:
    def __init__(self, agent: Agent) -> None:
        self._agent, self._settings = agent, agent.settings
        ticket = agent.ticket
        # What a scheduler or a live program holds is bounded already.
        is_bounded = ticket.command or ticket.placement.job_id or ticket.parent_pid
        self._limit = ticket.settings.time or (None if is_bounded else DEFAULT_STAY)
        self._schedulers_end = ticket.placement.ends_at
        self._busy_at = time.monotonic()
        self.has_warned = False

    @property
    def ends_at(self) -> float | None:
        own_end = self._agent.started_at + self._limit if self._limit else None
        return min(filter(None, [own_end, self._schedulers_end]), default=None)

    async def enforce_limit(self) -> None:
        if self._limit:
            await asyncio.sleep(self._agent.started_at + self._limit - time.time())
            cause = f"the time limit of {format_duration(self._limit)} is reached"
            self._agent.fail(self._agent.failure(cause, "--time sets it.", status=TIME_LIMIT_REACHED))

    async def warn_in_time(self, learned_end: Callable[[], None]) -> None:
        agent, name = self._agent, self._settings.warn_signal
        if agent.ticket.ask_end_time and (name or not agent.ticket.command):
            answer = await agent.children.output_of(agent.ticket.ask_end_time)
            self._schedulers_end = float(answer) if answer.isdecimal() else self._schedulers_end
            learned_end()
        if not name:
            return
        if self.ends_at is None:
            agent.console.say("warning: --warn-signal has no effect, since the job has no time limit")
            return
        # A signal in the command's first moments would find no handler, and kill it.
        left = self.ends_at - time.time()
        await asyncio.sleep(max(left - self._settings.warn_before, min(left / 2, 10)))
        if agent.command:
            agent.console.say(f"{format_duration(self.ends_at - time.time())} left: sending SIG{name}")
            agent.command.send_signal(signal.Signals[f"SIG{name}"])
            self.has_warned = True

    def note(self, *, busy: bool) -> None:
        idle = self._settings.idle
        if busy or self._agent.command:
            self._busy_at = time.monotonic()
        elif idle and time.monotonic() - self._busy_at >= idle and not self._agent.is_ending:
            self._agent.console.say(f"ending the cluster, which has been idle for {format_duration(idle)}")
            self._agent.end(0)
