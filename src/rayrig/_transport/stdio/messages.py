"""The lines on a link: after its spec an agent reads orders on stdin, and it writes events to stdout."""

from msgspec import Struct

from rayrig._base import codec
from rayrig._base.environ import Changes
from rayrig._base.model.failure import Failure
from rayrig._run import calls
from rayrig._run.record import ClusterRecord, Contact


class Listening(Struct, tag=True):
    """The head has opened its port, so the other agents can be started."""

    contact: Contact


class FolderWanted(Struct, tag=True):
    """This host does not share the working folder, and wants a copy as Input."""

    has: tuple[str, ...] = ()  # see `_transport/folder/reuse.py`


class Said(Struct, tag=True):
    """A line for the user."""

    text: str
    passing: bool = False


class Ready(Struct, tag=True):
    """The agent has reached the point at which its starter can go on."""

    record: ClusterRecord | None = None
    environ: Changes = {}  # what a driver needs on this node


class Output(Struct, tag=True):
    """A piece of the command's stdout."""

    data: bytes


class Taken(Struct, tag=True):
    """The answer to each Input and to Detach."""


class Failed(Struct, tag=True):
    """The agent has failed before it was ready."""

    failure: Failure


class Ended(Struct, tag=True):
    """The run's record at its end. With a record that has not ended, this is only news of a run that goes on."""

    record: ClusterRecord


class MakeCall(Struct, tag=True):
    """From a head in a container, which may have no scheduler's commands: make this call outside."""

    number: int
    call: calls.Call
    seconds: float | None


class CallDone(Struct, tag=True):
    """The reply to a MakeCall."""

    number: int
    reply: calls.Reply


class Recall(Struct, tag=True):
    """From the head: start an agent on this host again."""

    host: str


class Input(Struct, tag=True):
    """A piece of the command's stdin, or of the working folder."""

    data: bytes  # empty at the end of the stream


class Signal(Struct, tag=True):
    """Pass this signal on to the command."""

    name: str


class Resize(Struct, tag=True):
    """The user's terminal has a new size."""

    terminal: tuple[int, int]


class Unstarted(Struct, tag=True):
    """The command that was to start agents on these hosts has ended."""

    hosts: tuple[str, ...]
    failure: Failure


class Detach(Struct, tag=True):
    """From now on, a hang-up is no reason to end."""


Event = Listening | FolderWanted | Said | Ready | Output | Taken | Failed | Ended | MakeCall | Recall
Order = Input | Signal | Resize | Unstarted | Detach | CallDone

_MARK = b"\x1erayrig "  # login scripts and containers print things too


def event_line(event: Event) -> bytes:
    return _MARK + codec.line(event)


def parse_event(line: bytes) -> Event | None:
    """None for someone else's line. Raises ValueError for one of ours that is garbled."""
    _, mark, text = line.partition(_MARK)
    return codec.decode(text, Event) if mark else None
