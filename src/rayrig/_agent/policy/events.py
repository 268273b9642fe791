"""What the head tells its policy, and what the policy tells it to do."""

from dataclasses import dataclass

from rayrig._agent.policy.members import Member
from rayrig._base.model.failure import Failure
from rayrig._base.model.node import Demand, Drain, Drained, GcsUp
from rayrig._base.model.node import Refuse as Refuse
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
    """A node's agent has connected and introduced itself."""

    member: Member


@dataclass
class Started:
    """A node's Ray is up."""

    member: Member
    up: Up


@dataclass
class Lost:
    """A node has failed, or its connection has closed."""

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
class Resetting:
    """A node is waiting for a reset of its GPUs to end, and will answer the preflight after that."""

    member: Member


@dataclass
class Remarked:
    """A node has found something on its host that the user should know."""

    member: Member
    text: str


@dataclass
class Came:
    """A client has connected, such as `exec`, `status` or an attached program."""

    client: Watch


@dataclass
class Left:
    """A client has disconnected."""

    client: Watch


@dataclass
class Gather:
    """Someone wants every node's logs, stacks or files, and will wait that long."""

    asker: object
    request: SendLogs | SendStacks | KeepFiles
    seconds: float


@dataclass
class Delivered:
    """A node has sent what a Gather has asked for."""

    member: Member
    request: type


@dataclass
class Answered:
    """A node has answered the preflight or a health check."""

    member: Member
    answer: Checked | HealthCheck


@dataclass
class CommandEnded:
    """The user's command has exited."""

    outcome: Outcome


@dataclass
class StacksShown:
    """The stacks of a stalled command have been shown, so it can now be ended."""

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
    """Time has passed. One comes four times a second."""

    progress: object = None  # it differs whenever the job has made any


@dataclass
class GotSomewhere:
    """This attempt has done more than start."""


@dataclass
class AskedToGiveBack:
    """A user wants this node returned to the scheduler."""

    asker: Watch
    host: str


@dataclass
class Shrunk:
    """The scheduler has answered a Shrink."""

    trouble: str | None = None


@dataclass
class JobSubmitted:
    """The job that an AddNodes has asked for is in the queue."""

    launch: str
    job: str
    nodes: int


@dataclass
class JobOver:
    """A job for more nodes has ended or was refused, before all of its nodes had come."""

    launch: str
    why: str


@dataclass
class AddNodes:
    """Submit a job whose nodes join the cluster."""

    launch: str
    nodes: int


@dataclass
class LookAtJobs:
    """Ask whether any of these jobs for more nodes has ended."""

    launches: tuple[str, ...]


@dataclass
class CancelJobs:
    """Cancel these queued jobs for more nodes."""

    launches: tuple[str, ...]


@dataclass
class Shrink:
    """Take these nodes out of a running job."""

    job: str
    nodes: tuple[str, ...]  # that it gives back


@dataclass
class GaveBack:
    """Tell the user that these nodes are returned, and stop counting their hours."""

    names: tuple[str, ...]


@dataclass
class StartNode:
    """Start Ray on this node. A spare is told to run none."""

    member: Member


@dataclass
class Send:
    """Send this message to a node or a client."""

    to: Member | Watch
    message: Message


@dataclass
class Run:
    """Start the command, since the cluster is up."""


@dataclass
class RunOn:
    """Let the command go on, since Ray is up again in its new configuration."""


@dataclass
class Say:
    """Show this line to the user."""

    text: str


@dataclass
class Warn:
    """Give the command notice."""

    ends_at: float


@dataclass
class RequeueInGraceTime:
    """Ask for a requeue now, since the grace time is almost over and the command still runs."""


@dataclass
class ShowStacks:
    """Gather and show the stacks of a stalled command."""

    outcome: Outcome


@dataclass
class StopAttempt:
    """Stop the command and keep its logs, so that another attempt can follow on the nodes in hand."""

    outcome: Outcome


@dataclass
class RunAgain:
    """Record that the next attempt begins on the nodes that the job already holds."""

    last: Outcome


@dataclass
class Gathered:
    """Wake whoever has asked for a Gather, since all nodes have answered or the time is over."""

    asker: object


_OfNodes = (
    Joined | Unstarted | GcsUp | Started | Lost | Disturbed | Resetting | Remarked | Answered | Demand | Delivered
)
_OfTheCommand = GotSomewhere | Reconfigured | CommandEnded | StacksShown | AttemptStopped
_OfTheSize = AskedToGiveBack | Drained | Shrunk | JobSubmitted | JobOver
Event = _OfNodes | _OfTheCommand | _OfTheSize | Came | Left | Stop | StopProgram | Gather | JobNews | Tick
_OfAttempts = Run | RunOn | Warn | RequeueInGraceTime | Refuse | ShowStacks | StopAttempt | RunAgain
Scaling = AddNodes | LookAtJobs | CancelJobs | StopGrowing | Drain | Shrink | GaveBack
Action = _OfAttempts | Scaling | StartNode | Send | Recall | Say | Gathered | Outcome
