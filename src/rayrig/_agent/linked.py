"""An agent at the far end of a link: events go out on stdout, and orders come in on stdin."""

import contextlib
import os
import select
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec
from msgspec.structs import replace

from rayrig import _allocation
from rayrig._agent import folder, keeper
from rayrig._agent.console import Console
from rayrig._errors import RayrigError
from rayrig._host import records
from rayrig._host.network import host_name
from rayrig._model.failure import Failure, failure_of
from rayrig._model.ticket import Event, Failed, FolderWanted, Input, Order, Ready, Said, Ticket, event_line

_decode_order = msgspec.json.Decoder(Order).decode


class LinkConsole(Console):
    def __init__(self) -> None:
        self._orders = os.fdopen(os.dup(0), "rb")
        self._events = os.fdopen(os.dup(1), "wb")
        self._is_ready = False
        _redirect(0, os.devnull, os.O_RDONLY)

    def read_ticket(self) -> Ticket | None:
        line = self._orders.readline()
        try:
            return msgspec.json.decode(line, type=Ticket) if line else None
        except msgspec.DecodeError as error:
            raise RayrigError(
                f"cannot read our ticket ({error})", "Install one release of rayrig everywhere."
            ) from None

    def receive_folder(self) -> Iterator[bytes]:
        self.emit(FolderWanted())
        for order in self._read_orders():
            if isinstance(order, Input):
                if not order.data:
                    return
                yield order.data
        raise RayrigError("the connection ended while the working folder was being sent")

    def emit(self, event: Event) -> None:
        if not self._is_ready:
            self._is_ready = isinstance(event, Ready)
            with contextlib.suppress(OSError):
                self._events.write(event_line(event))
                self._events.flush()

    def say(self, text: str) -> None:
        super().say(text) if self._is_ready else self.emit(Said(text))

    def progress(self, text: str) -> None:
        self.emit(Said(text, passing=True))

    def failed(self, failure: Failure) -> None:
        super().failed(failure) if self._is_ready else self.emit(Failed(failure))

    def follow(self, ticket: Ticket, obey: Callable[[Order], None], abandoned: Callable[[], None]) -> None:
        self.command_input, feed = os.pipe()
        threading.Thread(target=self._take_orders, args=(feed, obey), daemon=True).start()
        threading.Thread(target=self._watch_lifeline, args=(ticket, abandoned), daemon=True).start()

    def _read_orders(self) -> Iterator[Order]:
        with contextlib.suppress(OSError, msgspec.DecodeError):
            yield from map(_decode_order, self._orders)

    def _take_orders(self, feed: int, obey: Callable[[Order], None]) -> None:
        with contextlib.suppress(OSError), open(feed, "wb") as command_input:
            for order in self._read_orders():
                if not isinstance(order, Input):
                    obey(order)
                    continue
                with contextlib.suppress(OSError, ValueError):  # the command need not read it
                    command_input.write(order.data)
                    command_input.flush() if order.data else command_input.close()

    def _watch_lifeline(self, ticket: Ticket, abandoned: Callable[[], None]) -> None:
        """The pipe alone is not enough: forks of our parent hold it open."""
        hang_up = select.poll()
        hang_up.register(self._orders, select.POLLHUP | getattr(select, "POLLRDHUP", 0))
        while not hang_up.poll(500) and (not ticket.parent_pid or _exists(ticket.parent_pid)):
            pass
        if not (ticket.detach and self._is_ready):
            abandoned()


def main() -> int:
    console = LinkConsole()
    label = host_name()
    try:
        ticket = console.read_ticket()
        if ticket is None:
            return 0
        if scheduled := _allocation.own_host(os.environ):
            placement = replace(ticket.placement, grant=scheduled[1])
            ticket = replace(ticket, label=ticket.label or scheduled[0], placement=placement)
        label = ticket.label or label
        if ticket.detach:
            _leave_the_terminal(ticket)
        with folder.entered(ticket.folder, console.receive_folder, label):
            return keeper.keep(ticket, console)
    except RayrigError as error:
        failure = failure_of(error, "inspect", label)
        console.failed(failure)
        return failure.status


def _leave_the_terminal(ticket: Ticket) -> None:
    paths = records.outputs_of(ticket.name) if ticket.role == "head" else [Path(os.devnull)] * 2
    for stream, path in enumerate(paths, start=1):
        _redirect(stream, path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)


def _redirect(stream: int, path: Path | str, flags: int) -> None:
    opened = os.open(path, flags, 0o600)
    os.dup2(opened, stream)
    os.close(opened)


def _exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True
