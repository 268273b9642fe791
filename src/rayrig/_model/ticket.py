"""What an agent is told when it starts, and the lines that it exchanges with whoever started it."""

from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from rayrig._model.failure import Failure
from rayrig._model.placement import Grant, Placement
from rayrig._model.record import ClusterRecord, Contact, Route
from rayrig._settings import Settings

Changes = dict[str, str | None]  # to an environment; None removes a variable


class Helper(Struct, frozen=True, kw_only=True):
    """A command that the head runs to get worker agents going. Their ticket goes to its stdin."""

    argv: tuple[str, ...]
    hosts: tuple[str, ...]
    environ: Changes = {}  # for the command
    carried: Changes = {}  # for its agents, where the command does not take the environment along


class WorkingFolder(Struct, frozen=True, kw_only=True):
    path: str
    marker: str | None = None  # a file that shows there if the folder is shared
    copy: str | None = None  # where to unpack the folder if it is not


class Ticket(Struct, frozen=True, kw_only=True):
    # A guest runs a command on the head of a cluster that is already up.
    role: Literal["head", "worker", "guest"]
    name: str
    settings: Settings
    label: str | None = None  # what the launcher calls this host
    placement: Placement = Placement()
    route: Route = Route()
    command: tuple[str, ...] = ()  # without one, a head stays until it is told to stop
    contact: Contact | None = None
    helpers: tuple[Helper, ...] = ()
    folder: WorkingFolder | None = None
    environ: Changes = {}
    mounts: dict[str, str] = {}  # for the record
    loopback: bool = False  # all nodes are on this machine, and Ray listens nowhere else
    divide_host: bool = False  # agents that share a host are nodes of their own
    added: bool = False  # a worker that joins a running cluster, and may leave it again
    driver_only: bool = False  # an added node that runs no tasks, so that a program there can connect
    owned: bool = False  # end when the program that asked for the cluster is gone
    detach: bool = False  # outlive whoever started us
    parent_pid: int | None = None
    ask_end_time: tuple[str, ...] = ()  # a command that prints when the allocation ends
    requeue: tuple[str, ...] = ()  # a command that puts the job back in its queue

    def for_workers(self, helper: Helper, contact: Contact) -> "Ticket":
        label = helper.hosts[0] if len(helper.hosts) == 1 else None
        placement = self.placement
        if label in placement.host_cpus:
            placement = replace(placement, grant=Grant(cpus=placement.host_cpus[label]))
        return replace(
            self,
            role="worker",
            label=label,
            placement=replace(placement, rank=None, hosts=(), host_cpus={}, notices=()),
            command=(),
            contact=contact,
            helpers=(),
            environ={**helper.carried, **self.environ},
            parent_pid=None,
        )


class Listening(Struct, tag=True):
    contact: Contact


class FolderWanted(Struct, tag=True):
    pass


class Said(Struct, tag=True):
    text: str
    passing: bool = False


class Ready(Struct, tag=True):
    """The last event: from here on, stdout is the command's."""

    record: ClusterRecord | None = None
    environ: Changes = {}  # what a driver needs on this node


class Failed(Struct, tag=True):
    failure: Failure


class Input(Struct, tag=True):
    data: bytes  # empty at the end of the stream


class Signal(Struct, tag=True):
    name: str


class Lost(Struct, tag=True):
    """The command that was to start agents on these hosts has ended."""

    hosts: tuple[str, ...]
    failure: Failure


Event = Listening | FolderWanted | Said | Ready | Failed  # an agent's stdout
Order = Input | Signal | Lost  # its stdin, after the ticket

# Login scripts and containers print things too; this tells our lines from theirs.
EVENT_MARK = b"\x1erayrig "


def line_of(message: Ticket | Order) -> bytes:
    return msgspec.json.encode(message) + b"\n"


def event_line(event: Event) -> bytes:
    return EVENT_MARK + msgspec.json.encode(event) + b"\n"


def parse_event(line: bytes) -> Event | None:
    _, mark, text = line.partition(EVENT_MARK)
    event: Event | None = msgspec.json.decode(text, type=Event) if mark else None
    return event
