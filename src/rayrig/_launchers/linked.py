"""A plan whose agents all hang on commands of ours: ssh, srun, a container, or a plain Python."""

import contextlib
import os
import queue
import signal
import threading
import time
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from rayrig._agent.signals import ENDING, handled_by
from rayrig._host import records
from rayrig._launchers import clusters
from rayrig._launchers.carry import Carrier
from rayrig._launchers.describe import describe
from rayrig._launchers.job import Started
from rayrig._launchers.link import Link, News
from rayrig._model.failure import CLUSTER_FAILED, ClusterError, Failure
from rayrig._model.record import Contact
from rayrig._model.ticket import Failed, FolderWanted, Helper, Input, Listening, Lost, Ready, Said, Signal, Ticket
from rayrig._say import progress, say

_CONNECT_SECONDS = 60  # beyond the agents' own time-out, for the commands that start them
_PARTING_SECONDS = 5
_SSH_FAILED = 255


class LinkedPlan:
    def __init__(
        self,
        ticket: Ticket,
        first: Helper,
        others: Sequence[Helper] = (),
        *,
        is_local: bool = False,
        carry: bool = False,
    ) -> None:
        """`carry`: the hosts may not have our working folder."""
        self._ticket, self._first, self._others = ticket, first, others
        self._is_local, self._carry = is_local, carry
        self._news: News = queue.SimpleQueue()
        self._links: list[Link] = []

    def describe(self) -> str:
        return describe(self._ticket, [self._first, *self._others])

    def run(self) -> int:
        try:
            ready = self._bring_up(in_foreground=True)
            head = self._links[0]
            head.send_in_background(_our_input())
            with handled_by(lambda number: threading.Thread(target=_pass_on, args=(head, number), daemon=True).start()):
                status = head.wait(None) or 0
        finally:
            self._release()
        if status == _SSH_FAILED and self._first.argv[0] == "ssh":
            say(f"error: {self._first.hosts[0]}: the ssh connection was lost, or the command exited with 255")
        self._forget(ready, status)
        return status

    def start(self, *, wait: bool = True) -> Started:
        is_held = self._ticket.owned or self._ticket.driver_only
        self._ticket = replace(
            self._ticket, detach=not is_held, parent_pid=os.getpid() if is_held and self._is_local else None
        )
        try:
            ready = self._bring_up(in_foreground=False)
        except BaseException:
            self._release()
            raise
        if not is_held:
            for link in self._links:
                link.terminate() if link.helper.argv[0] == "ssh" else link.hang_up()
            return Started(record=ready.record)

        def release() -> None:
            self._release()
            self._forget(ready, self._links[0].wait(0))

        environ = ready.environ if self._is_local else None
        return Started(record=ready.record, environ=environ, wait=self._links[0].wait, release=release)

    def _bring_up(self, *, in_foreground: bool) -> Ready:
        clusters.claim(self._ticket)
        with Carrier(self._ticket.name) if self._carry else contextlib.nullcontext() as carrier:
            ticket = replace(self._ticket, environ={**self._first.carried, **self._ticket.environ})
            ticket = replace(ticket, folder=carrier.folder) if carrier else ticket
            self._links.append(Link(self._first, self._news, in_foreground=in_foreground))
            self._links.extend(Link(helper, self._news) for helper in self._others)
            self._links[0].send(ticket)
            if ticket.contact:
                self._call_workers(ticket, ticket.contact)
            ready = self._await_ready(ticket, carrier)
        if ready.record and records.load(ticket.name) != ready.record:  # the head may have another home folder
            records.save(ready.record)
        return ready

    def _call_workers(self, ticket: Ticket, contact: Contact) -> None:
        for link in self._links[1:]:
            link.send_in_background([replace(ticket, environ=self._ticket.environ).for_workers(link.helper, contact)])

    def _await_ready(self, ticket: Ticket, carrier: Carrier | None) -> Ready:
        """The first agent's word, once the others have given theirs or gone."""
        first, ready = self._links[0], None
        unready = {link: len(link.helper.hosts) for link in self._links}
        failures: dict[Link, Failure] = {}
        deadline = time.monotonic() + ticket.settings.start_timeout + _CONNECT_SECONDS
        while ready is None or any(unready.values()):
            try:
                link, event = self._news.get(timeout=max(0, deadline - time.monotonic()))
            except queue.Empty:
                if ready and not ticket.added:
                    break
                hosts = ",".join(host for link, left in unready.items() if left for host in link.helper.hosts)
                raise ClusterError(
                    Failure(phase="meet", host=hosts[:200], cause="rayrig did not start in time")
                ) from None
            if isinstance(event, Listening):
                self._call_workers(ticket, event.contact)
            elif isinstance(event, FolderWanted) and carrier:
                link.send_in_background(carrier.orders())
            elif isinstance(event, Said):
                (progress if event.passing else say)(event.text)
            elif isinstance(event, Failed):
                failures[link] = event.failure
            elif isinstance(event, Ready):
                unready[link] -= 1
                if link is first:
                    ready = event
                    deadline = deadline if ticket.added else time.monotonic() + _PARTING_SECONDS * ticket.detach
            elif event is None and unready[link]:
                unready[link], failure = 0, failures.get(link) or link.failure()
                if link is first or ticket.added:
                    raise ClusterError(failure)
                first.send_in_background([Lost(link.helper.hosts, failure)])
        assert ready
        return ready

    def _release(self) -> None:
        deadline = time.monotonic() + _PARTING_SECONDS
        for link in self._links:
            link.hang_up()
        for link in self._links:
            if link.wait(max(0, deadline - time.monotonic())) is None:
                link.terminate()
            for text in link.parting_words():
                say(text)

    def _forget(self, ready: Ready, status: int | None) -> None:
        """Our copy of the record, where the head has kept its own elsewhere."""
        if ready.record and (record := records.load(ready.record.name)) and record.state == "running":
            records.mark_ended(record, exit_status=CLUSTER_FAILED if status is None else status)
            records.discard_if_bare(record.name)


def _our_input() -> Iterator[Input]:
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTIN])  # in the background, a terminal gives no input
    with contextlib.suppress(OSError):
        while data := os.read(0, 1 << 16):
            yield Input(data)
    yield Input(b"")


def _pass_on(link: Link, number: int) -> None:
    # Orders queue behind input that the command does not read.
    if not link.send(Signal(signal.Signals(number).name), patience=2) and number in ENDING:
        link.terminate()
