"""What the two ends say. A session is one request on stdin, and answers set among the output on stdout."""

import json
import os
from typing import Literal

import msgspec
from msgspec import Struct

from rayrig._base import codec
from rayrig._base.errors import RayrigError
from rayrig._monitor.summary import Summary
from rayrig._remote.survey import Facts
from rayrig._run.record import ClusterRecord
from rayrig._transport.folder.listing import Listing
from rayrig._transport.folder.results import Results

VERSION = 3
NO_ROOM = "`rayrig clean` shows what takes space there. RAYRIG_HOME, set in --setup, moves it all."
REQUEST_HANDLE = 8  # the request has a handle of its own, since stdin may be a terminal
CANCEL = b"cancel\n"  # all that follows a `Start` or a `Follow` on stdin
_DIGITS = 12
_ONE_RELEASE = "Install one release of rayrig on both hosts."


class Message(Struct, frozen=True, tag=True):
    """A request to the remote server, or one of its answers."""


class Prepare(Message, frozen=True):
    """Make a snapshot for this launch, or update that of the cluster which it is to run on."""

    launch_id: str
    listing: Listing
    is_for_a_cluster: bool = False
    cluster: str | None = None


class Discard(Message, frozen=True):
    """Remove a snapshot that could not be filled."""

    key: str


class Build(Message, frozen=True):
    """Build this launch's environment. Unlike a Start, it ends with the connection."""

    launch: str


class Survey(Message, frozen=True):
    """Say what there is at this site."""


class Describe(Message, frozen=True):
    """Print what this launch would do."""

    launch: str


class Start(Message, frozen=True):
    """Carry out this launch, and follow it until it is queued, is up or has ended."""

    launch: str
    until: Literal["queued", "up", "end"]


class Exec(Message, frozen=True):
    """Run a command on a cluster that is up."""

    launch: str
    cluster: str | None
    key: str  # of the snapshot
    detach: bool = False
    node: str | None = None


class Forward(Message, frozen=True):
    """Open a socket that leads to the ports of a run's head, until the run has ended."""

    name: str | None
    launch: str  # which names the socket


class Follow(Message, frozen=True):
    """Show a run's output until it has ended."""

    name: str | None


class Collect(Message, frozen=True):
    """List the results that these patterns name, in the snapshot `key` or else in the folder of the run `name`."""

    key: str | None
    patterns: tuple[str, ...] | None  # None: all that the run has written, apart from the project's kept paths
    name: str | None = None


class Bring(Message, frozen=True):
    """Write a tar stream of these files, each from the first of the folders that has it."""

    folders: list[str]
    names: list[str]


class Look(Message, frozen=True):
    """Say what has become of these runs."""

    keys: list[str] | None  # None: all runs


class Samples(Message, frozen=True):
    """Write out a run's sample file."""

    name: str | None


class Dashboard(Message, frozen=True):
    """Open a tunnel to a cluster's dashboard."""

    name: str | None


class Command(Message, frozen=True):
    """Run rayrig's command line with these arguments."""

    arguments: list[str]


class Hello(Message, frozen=True):
    """The remote server has started. It says so on both streams, and what came before is the login shell's."""

    pid: int


class Place(Message, frozen=True):
    """The folder that a Prepare has made, and the files that it still lacks."""

    key: str
    folder: str
    wanted: list[str]
    rsync: str
    lacks_ray: bool  # so that even a job without requirements needs an environment


class Begun(Message, frozen=True):
    """The launch has been submitted, so there is a job from now on."""


class Seen(Message, frozen=True):
    """The state in which a Start, a Follow or an Exec has left the run."""

    record: ClusterRecord  # without its secrets
    summary: Summary


class Runs(Message, frozen=True):
    """The answer to a Look."""

    summaries: dict[str, Summary]  # by key


class Collected(Message, frozen=True):
    """The answer to a Collect."""

    key: str
    folders: list[str]  # the job's, and then that of the kept paths
    results: Results
    copies: list[str]  # of the snapshot on further hosts, which the job has written to
    has_ended: bool = False


class Surveyed(Message, frozen=True):
    """The answer to a Survey."""

    site: Facts


class Listening(Message, frozen=True):
    """The login host's port that leads to the dashboard."""

    name: str
    port: int
    has_tokens: bool


class Failed(Message, frozen=True):
    """The request has ended with this error."""

    message: str
    remedy: str
    status: int


class Exited(Message, frozen=True):
    """The request has ended with this status. That of ssh would not tell a command's 255 from a lost connection."""

    status: int


_OfJobs = Prepare | Discard | Build | Describe | Start | Exec | Follow | Forward | Collect | Bring
Request = _OfJobs | Survey | Look | Samples | Dashboard | Command
Last = Failed | Exited  # on both streams, since what a profile has started may hold them open
Answer = Hello | Place | Begun | Seen | Runs | Collected | Surveyed | Listening | Last


class Envelope(Struct, frozen=True):
    """One request, as it is sent."""

    request: Request
    mark: str | None  # that answers begin with; a terminal gets none
    version: int = VERSION

    def encode(self) -> bytes:
        text = codec.line(self)
        return b"%0*d%s" % (_DIGITS, len(text), text)

    @classmethod
    def read(cls, handle: int) -> "Envelope":
        """And not a byte more: the rest is a command's input."""
        try:
            fields = json.loads(_read(handle, int(_read(handle, _DIGITS))))
            if fields["version"] != VERSION:
                raise ValueError(f"it is of version {fields['version']}")
            return msgspec.convert(fields, cls)
        except (OSError, ValueError, msgspec.ValidationError) as error:
            raise RayrigError(f"cannot read the request ({error})", _ONE_RELEASE) from None


def marked(answer: Answer, mark: str) -> bytes:
    return b"\0" + mark.encode() + codec.line(answer)


class Sieve:
    """Parts a stream into output and answers, however it is cut up."""

    def __init__(self, mark: str) -> None:
        self._mark, self.held = b"\0" + mark.encode(), b""

    def sift(self, data: bytes) -> list[bytes | Answer]:
        parts: list[bytes | Answer] = []
        self.held += data
        while (start := self.held.find(self._mark)) >= 0 and (end := self.held.find(b"\n", start)) >= 0:
            parts += [self.held[:start], _answer(self.held[start + len(self._mark) : end])]
            self.held = self.held[end + 1 :]
        if start < 0:
            start = self.held.rfind(b"\0")
            start = start if start >= 0 and self._mark.startswith(self.held[start:]) else len(self.held)
        parts.append(self.held[:start])
        self.held = self.held[start:]
        return [part for part in parts if part != b""]


def _answer(line: bytes) -> Answer:
    try:
        answer: Answer = codec.decode(line, Answer)
    except ValueError as error:
        raise RayrigError(f"cannot read an answer of the remote rayrig ({error})", _ONE_RELEASE) from None
    return answer


def _read(handle: int, size: int) -> bytes:
    data = bytearray()
    while len(data) < size and (more := os.read(handle, size - len(data))):
        data += more
    return bytes(data)
