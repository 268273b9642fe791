"""The lines on a link: after its spec an agent reads orders on stdin, and it writes events to stdout."""

import msgspec
from msgspec import Struct

from rayrig._base.environ import Changes
from rayrig._base.model.failure import Failure
from rayrig._run.record import ClusterRecord, Contact


class Listening(Struct, tag=True):
    contact: Contact


class FolderWanted(Struct, tag=True):
    pass


class Said(Struct, tag=True):
    text: str
    passing: bool = False


class Ready(Struct, tag=True):
    record: ClusterRecord | None = None
    environ: Changes = {}  # what a driver needs on this node


class Output(Struct, tag=True):
    data: bytes


class Taken(Struct, tag=True):
    """The answer to each Input and to Detach."""


class Failed(Struct, tag=True):
    failure: Failure


class Ended(Struct, tag=True):
    """The run. With a record that has not ended, it is only news of one that goes on."""

    record: ClusterRecord


class Call(Struct, tag=True):
    """From a head in a container: run the placement's scheduler client or node provider with these words."""

    number: int
    words: tuple[str, ...]
    seconds: float | None
    is_for_the_node_provider: bool = False
    given: str = ""  # a line for its stdin


class CallDone(Struct, tag=True):
    number: int
    output: str


class Recall(Struct, tag=True):
    """From the head: start an agent on this host again."""

    host: str


class Input(Struct, tag=True):
    data: bytes  # empty at the end of the stream


class Signal(Struct, tag=True):
    name: str


class Resize(Struct, tag=True):
    terminal: tuple[int, int]


class Unstarted(Struct, tag=True):
    """The command that was to start agents on these hosts has ended."""

    hosts: tuple[str, ...]
    failure: Failure


class Detach(Struct, tag=True):
    """From now on, a hang-up is no reason to end."""


Event = Listening | FolderWanted | Said | Ready | Output | Taken | Failed | Ended | Call | Recall
Order = Input | Signal | Resize | Unstarted | Detach | CallDone

_MARK = b"\x1erayrig "  # login scripts and containers print things too
parse_order = msgspec.json.Decoder(Order).decode
_decode_event = msgspec.json.Decoder(Event).decode


def order_line(order: Order) -> bytes:
    return msgspec.json.encode(order) + b"\n"


def event_line(event: Event) -> bytes:
    return _MARK + msgspec.json.encode(event) + b"\n"


def parse_event(line: bytes) -> Event | None:
    """None for someone else's line. Raises ValueError for one of ours that is garbled."""
    _, mark, text = line.partition(_MARK)
    try:
        return _decode_event(text) if mark else None
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(error) from None
