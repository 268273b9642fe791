"""What the head tells its policy, and what the policy tells it to do."""

from dataclasses import dataclass

from rayrig._agent.policy.members import Member
from rayrig._base.model.failure import Failure
from rayrig._base.model.node import Demand, Drain, Drained, GcsUp
from rayrig._base.model.node import StopGrowing as StopGrowing
from rayrig._base.model.placement import JobNews
from rayrig._base.model.ray_config import RayConfig
from rayrig._run.outcome import Outcome
from rayrig._transport.stdio.messages import Recall as Recall
from rayrig._transport.stdio.messages import Unstarted
from rayrig._transport.tcp.messages import (
    Checked,
    HealthCheck,
    KeepFiles,
    Message,
    SendLogs,
    SendStacks,
    Stop,
    StopProgram,
    Up,
    Watch,
)


@dataclass
class Joined:
    member: Member


@dataclass
class Started:
    member: Member
    up: Up


@dataclass
class Lost:
    member: Member
    failure: Failure
    is_gone: bool = False  # it cannot even be asked for its logs
    stays: bool = False  # only its Ray is lost


@dataclass
class Disturbed:
    """A node has lost some of its workers through no fault of the program's. Its Ray goes on."""

    member: Member
    failure: Failure


@dataclass
class Came:
    client: Watch


@dataclass
class Left:
    client: Watch


@dataclass
class Gather:
    asker: object
    request: SendLogs | SendStacks | KeepFiles
    seconds: float


@dataclass
class Delivered:
    member: Member
    request: type


@dataclass
class Answered:
    member: Member
    answer: Checked | HealthCheck


@dataclass
class CommandEnded:
    outcome: Outcome


@dataclass
class StacksShown:
    outcome: Outcome


@dataclass
class AttemptStopped:
    """The command has gone, and the logs are kept."""


@dataclass
class Reconfigured:
    """The command wants another Ray, and nobody is using this one."""

    config: RayConfig


@dataclass
class Tick:
    output: object = None  # it differs whenever the command has written


@dataclass
class AskedToGiveBack:
    asker: Watch
    host: str


@dataclass
class Shrunk:
    trouble: str | None = None


@dataclass
class JobSubmitted:
    launch: str
    job: str
    nodes: int


@dataclass
class JobOver:
    """Or refused, before all of its nodes had come."""

    launch: str
    why: str


@dataclass
class AddNodes:
    launch: str
    nodes: int


@dataclass
class LookAtJobs:
    launches: tuple[str, ...]


@dataclass
class CancelJobs:
    launches: tuple[str, ...]


@dataclass
class Shrink:
    job: str
    nodes: tuple[str, ...]  # that it gives back


@dataclass
class GaveBack:
    names: tuple[str, ...]


@dataclass
class StartNode:
    member: Member


@dataclass
class Send:
    to: Member | Watch
    message: Message


@dataclass
class Run:
    """The cluster is up."""


@dataclass
class RunOn:
    """It is up again, in its new shape."""


@dataclass
class Say:
    text: str


@dataclass
class Warn:
    """Give the command notice."""

    ends_at: float


@dataclass
class Requeue:
    """The grace time is over, and the command still runs."""


@dataclass
class ShowStacks:
    outcome: Outcome


@dataclass
class StopAttempt:
    """It is cut short, and the nodes in hand may do for another."""

    outcome: Outcome


@dataclass
class RunAgain:
    """They do."""

    last: Outcome


@dataclass
class Gathered:
    asker: object


_OfNodes = Joined | Unstarted | GcsUp | Started | Lost | Disturbed | Answered | Demand | Delivered
_OfTheCommand = Reconfigured | CommandEnded | StacksShown | AttemptStopped
_OfTheSize = AskedToGiveBack | Drained | Shrunk | JobSubmitted | JobOver
Event = _OfNodes | _OfTheCommand | _OfTheSize | Came | Left | Stop | StopProgram | Gather | JobNews | Tick
_OfAttempts = Run | RunOn | Warn | Requeue | ShowStacks | StopAttempt | RunAgain
Scaling = AddNodes | LookAtJobs | CancelJobs | StopGrowing | Drain | Shrink | GaveBack
Action = _OfAttempts | Scaling | StartNode | Send | Recall | Say | Gathered | Outcome
