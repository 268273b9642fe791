"""An agent that another program has started through a link: events go out on stdout, and orders come in on stdin."""

import os
import queue
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from rayrig._agent import supervisor
from rayrig._agent.process import head_step
from rayrig._agent.process.console import Console
from rayrig._agent.process.streams import Streams
from rayrig._base import codec
from rayrig._base.errors import RayrigError
from rayrig._base.host import lineage
from rayrig._base.host.network import host_name
from rayrig._base.host.output import write_all
from rayrig._base.host.threads import in_thread
from rayrig._base.log import passed_over
from rayrig._base.model.failure import Failure, failure_of
from rayrig._providers import allocation
from rayrig._run import records
from rayrig._run.agent_spec import AgentSpec
from rayrig._transport.folder import collecting, shipping
from rayrig._transport.stdio import messages, shells
from rayrig._transport.stdio.messages import (
    Detach,
    Event,
    Failed,
    FolderWanted,
    Input,
    Order,
    Output,
    Ready,
    Resize,
    Said,
    Taken,
)


class LinkConsole(Console):
    """The console of an agent that another program has started, and that talks to it over stdin and stdout."""

    def __init__(self) -> None:
        self._orders, self.events = os.fdopen(os.dup(0), "rb"), os.dup(1)
        self._writing = threading.Lock()
        self._is_ready = self._is_detached = self._has_terminal = False
        _redirect(0, os.devnull, os.O_RDONLY)
        os.dup2(2, 1)

    def read_spec(self) -> AgentSpec | None:
        return AgentSpec.decode(line) if (line := self._orders.readline()) else None

    def receive_folder(self, has: Sequence[str]) -> Iterator[bytes]:
        self.emit(FolderWanted(tuple(has)))
        for order in (order for order in self._read_orders() if isinstance(order, Input)):
            self.emit(Taken())
            if not order.data:
                return
            yield order.data
        raise RayrigError("the connection ended while the working folder was being sent")

    def emit(self, event: Event) -> None:
        self._is_ready |= isinstance(event, Ready)
        with passed_over(OSError):
            self._write(event)

    def say(self, text: str) -> None:
        """Once we are ready, our starter may be gone, or be waiting for a reader of the command's output."""
        super().say(text) if self._is_ready and not self._has_terminal else self.emit(Said(text))

    def progress(self, text: str) -> None:
        self.emit(Said(text, passing=True))

    def failed(self, failure: Failure) -> None:
        super().failed(failure) if self._is_ready else self.emit(Failed(failure))

    def recall(self, host: str) -> bool:
        self.emit(messages.Recall(host))
        return not self._is_detached

    def connect(
        self, spec: AgentSpec, streams: Streams, obey: Callable[[Order], None], abandoned: Callable[[], None]
    ) -> None:
        def show(data: bytes) -> None:
            self._write(Output(data))

        unread: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        if spec.output == "detached":
            self.relay(spec, streams, 1, 2)
        elif spec.terminal:
            self._has_terminal = True
            in_thread(self._feed, unread, streams.open_terminal(spec.terminal, show))
        elif spec.command:
            self.relay(spec, streams, 2)
            streams.relay(show, 1)
            in_thread(self._feed, unread, streams.feed())
        in_thread(self._take_orders, unread, streams, obey, abandoned)
        if spec.parent_pid:
            in_thread(_watch_parent, spec.parent_pid, abandoned)

    def _write(self, event: Event) -> None:
        with self._writing:
            if not self._is_detached or isinstance(event, Taken):
                write_all(self.events, messages.event_line(event))

    def _read_orders(self) -> Iterator[Order]:
        with passed_over(OSError, ValueError):
            yield from (codec.decode(line, Order) for line in self._orders)

    def _take_orders(
        self,
        unread: "queue.SimpleQueue[bytes]",
        streams: Streams,
        obey: Callable[[Order], None],
        abandoned: Callable[[], None],
    ) -> None:
        """It waits for nothing else, so signals and the hang-up overtake input."""
        for order in self._read_orders():
            if isinstance(order, Input):
                unread.put(order.data)
            elif isinstance(order, Resize):
                streams.resize(order.terminal)
            elif isinstance(order, Detach):
                self._is_detached = True
                return self.emit(Taken())
            else:
                obey(order)
        return abandoned()

    def _feed(self, unread: "queue.SimpleQueue[bytes]", command_input: int) -> None:
        with passed_over(OSError):  # the command need not read it
            while data := unread.get():
                write_all(command_input, data)
                self.emit(Taken())
        os.close(command_input)


def main() -> int:
    console, label = LinkConsole(), host_name()
    try:
        spec = console.read_spec()
        if spec is None:
            return 0
        if spec.role == "collector":
            return collecting.send(spec, console.events)
        shells.check_the_wrap(spec)
        if scheduled := allocation.own_host(os.environ):
            if scheduled[0] == spec.head_step_on:
                return head_step.serve(spec.id)
            placement = replace(spec.placement, grant=scheduled[1])
            spec = replace(spec, label=spec.label or scheduled[0], placement=placement)
        label = spec.label or label
        if spec.output == "detached":
            _leave_the_terminal(spec)
        with shipping.entered(spec, console.receive_folder, label):
            return supervisor.supervise(spec, console)
    except RayrigError as error:
        failure = failure_of(error, "inspect", label)
        console.failed(failure)
        return failure.status


def _leave_the_terminal(spec: AgentSpec) -> None:
    paths = (Path(os.devnull),) * 2
    if spec.record:
        records.save(spec.record)  # this host may have a state folder of its own
        paths = records.outputs_of(spec.record.name)
    for stream, path in enumerate(paths, start=1):
        try:
            _redirect(stream, path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        except OSError as error:
            raise RayrigError(f"cannot keep the output in {path}: {error.strerror}") from None


def _redirect(stream: int, path: Path | str, flags: int) -> None:
    opened = os.open(path, flags, 0o600)
    os.dup2(opened, stream)
    os.close(opened)


def _watch_parent(pid: int, abandoned: Callable[[], None]) -> None:
    """A fork that a C library makes holds the link open."""
    while lineage.living(pid):
        time.sleep(0.5)
    abandoned()
