"""How an agent talks to whoever started it. This one runs in the user's own terminal or batch script."""

import os
from collections.abc import Callable

from rayrig._agent.process.streams import Streams
from rayrig._base import say
from rayrig._base.host.output import Outlet
from rayrig._base.model.failure import Failure
from rayrig._base.settings.fields import NOTIFY
from rayrig._run.agent_spec import AgentSpec
from rayrig._transport.stdio.messages import Event, Order


class Console:
    """Shows an agent's messages on stderr, for one that runs in the user's own terminal or batch script."""

    def say(self, text: str) -> None:
        say.say(text)

    def progress(self, text: str) -> None:
        say.progress(text)

    def failed(self, failure: Failure) -> None:
        self.say(f"error: {failure}")

    def emit(self, event: Event) -> None:
        """Only a program needs events."""

    def recall(self, host: str) -> bool:
        """Have our starter start an agent there again. False if it cannot."""
        return False

    def connect(
        self, spec: AgentSpec, streams: Streams, obey: Callable[[Order], None], abandoned: Callable[[], None]
    ) -> None:
        """Call back, from any thread, on each order and when the starter is gone. A terminal sends signals."""
        self.relay(spec, streams, 1, 2)

    def relay(self, spec: AgentSpec, streams: Streams, *numbers: int) -> None:
        """We stand before a file of the state folder, and read the output where its end or its news are wanted."""
        is_kept = spec.output != "shown"
        is_wanted = is_kept or spec.role == "exec_session" or streams.news or NOTIFY in spec.settings.env
        relayed = [it for it in numbers if (spec.settings.stall if os.isatty(it) else is_wanted)]
        for group in [relayed] if relayed == [1, 2] and os.path.sameopenfile(1, 2) else [[it] for it in relayed]:
            relay = streams.relay_as_a_terminal if os.isatty(group[0]) else streams.relay
            relay(Outlet(group[0], is_kept=is_kept).write, *group)
