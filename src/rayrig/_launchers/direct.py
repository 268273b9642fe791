"""We start the agents ourselves: in this very process, or through shells such as ssh, srun or a container."""

import contextlib
import os
import signal
import time
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from rayrig._agent.signals import handled_by
from rayrig._clusters.find import claim
from rayrig._errors import USAGE_STATUS, RayrigError
from rayrig._host.threads import Apart
from rayrig._launchers import additions, terminal
from rayrig._launchers.crew import Crew
from rayrig._launchers.describe import describe
from rayrig._launchers.plan import Started
from rayrig._links import collecting
from rayrig._model.ticket import Shell, Ticket
from rayrig._say import say


class Direct:
    def __init__(
        self,
        ticket: Ticket,
        first: Shell,
        others: Sequence[Shell] = (),
        *,
        is_local: bool = False,
        ships_folder: bool = False,
        complete: Callable[[Ticket], Ticket] = lambda ticket: ticket,
    ) -> None:
        """`is_local`: the first shell is a plain Python here, which in the foreground this process can be itself.

        `complete` adds to the ticket what a dry run must not fetch.
        """
        self._complete = complete
        self._ticket, self._shells = ticket, [first, *others]
        self._is_local, self._ships_folder = is_local, ships_folder
        self.record = ticket.record  # the latest word of agents that have run in the foreground

    def describe(self) -> str:
        if self._is_local:
            return describe(self._ticket, self._ticket.others, inspect=True)
        return describe(self._ticket, self._shells)

    def run(self) -> int:
        ticket = self._claimed(self._complete(self._ticket))
        with additions.cancelled_afterwards(ticket) if ticket.role == "head" else contextlib.nullcontext():
            return self._run(ticket)

    def _run(self, ticket: Ticket) -> int:
        if self._is_local and not ticket.terminal:
            from rayrig._agent import keeper
            from rayrig._agent.console import Console

            return keeper.keep(ticket, Console())
        crew = Crew(ticket, self._shells, in_foreground=True, ships_folder=self._ships_folder)
        sent_at = time.time()
        with terminal.restored():
            apart = Apart(crew.run())
            with handled_by(lambda number: apart.call(crew.on_signal, number), signal.SIGWINCH):
                while not apart.wait(0.2):  # a signal may be given to the other thread, and wake nobody
                    pass
        self.record = crew.record
        if crew.shipper and crew.ready and ticket.settings.fetch:
            try:
                collecting.fetch(ticket, crew.shipper, sent_at)
            except RayrigError as error:
                say(f"error: {error}")
                return apart.outcome.result() or 1
        return apart.outcome.result()

    def start(self, *, wait: bool = True) -> Started:
        ticket = self._ticket
        if ticket.settings.fetch and self._ships_folder:
            remedy = "Leave out --detach or --fetch. Afterwards `rayrig logs` says where the run's files are."
            raise RayrigError("over ssh, nobody would fetch for a detached job", remedy, status=USAGE_STATUS)
        if is_held := ticket.owned or ticket.role in ("driver", "stopper"):
            ticket = replace(ticket, parent_pid=os.getpid() if self._is_local else None)
        else:
            ticket = replace(ticket, output="detached")
        crew = Crew(
            self._claimed(self._complete(ticket)), self._shells, in_foreground=False, ships_folder=self._ships_folder
        )
        apart = Apart(crew.run())
        try:
            while not apart.wait(0.01) and not (is_held and crew.ready):
                pass
        except BaseException:
            apart.cancel()
            raise
        if not (ready := crew.ready) or not is_held:
            apart.outcome.result()  # which raises why it has failed
        assert ready
        environ = ready.environ if self._is_local else None
        return Started(record=ready.record, environ=environ, wait=apart.outcome.result, release=apart.cancel)

    @staticmethod
    def _claimed(ticket: Ticket) -> Ticket:
        """What outlives us must be in the store, or nobody could end it."""
        if not ticket.record:
            return ticket
        return replace(ticket, record=claim(ticket.record, must_be_stored=ticket.output == "detached"))
