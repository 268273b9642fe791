"""All that can be said over a channel once both ends have shown that they know the secret."""

from msgspec import Struct

from rayrig._base.model.failure import Failure
from rayrig._base.model.gpu import Gpu
from rayrig._base.model.placement import Grant
from rayrig._base.model.ranks import Rank
from rayrig._base.model.ray_config import RayConfig
from rayrig._base.model.stacks import Stack
from rayrig._base.model.status import ClusterStatus, GpuUse, NodeStatus
from rayrig._run.outcome import Reason
from rayrig._run.record import ClusterRecord

MOVING_SECONDS = 3600  # for a run's files, which may be a model of many GB


class HoldingJob(Struct, frozen=True, kw_only=True):
    """The scheduler's job that holds a node."""

    job: str
    site: str | None = None
    node: str = ""  # as the scheduler calls it
    launch: str = ""
    nodes: int = 1  # that the job brings
    is_first: bool = False  # the job ends when this one leaves
    can_shrink: bool = False
    seconds_left: float | None = None


class Join(Struct, tag=True, frozen=True, kw_only=True):
    """A would-be node introduces itself."""

    host: str
    machine: str  # the same for agents that share a host, whatever they call it
    rank: int | None = None
    versions: dict[str, str] = {}
    gpus: tuple[str, ...] = ()  # keys, in slot order
    reachable: tuple[str, ...] = ()
    pretend: bool = False
    cores: tuple[int, ...] = ()
    added: bool = False
    driver_only: bool = False
    held_by: HoldingJob | None = None


class Share(Struct, frozen=True, kw_only=True):
    """The part of its host that a member runs a Ray node on."""

    gpus: tuple[str, ...] = ()
    cores: tuple[int, ...] = ()
    of: int = 1  # Ray nodes on that host
    grant: Grant | None = None  # the job's there, where only the head was told


class Start(Struct, tag=True, kw_only=True):
    """The head tells a node to start its Ray, or to stand by."""

    share: Share | None  # None: another rank speaks for this host, so stand by
    cluster: str
    run: str  # names the folder for its files
    ray_address: str
    sealed_token: bytes
    dashboard_port: int = 0  # the head's
    attempt: int = 1
    watches: ClusterRecord | None = None  # the run, if this node is to see to its recovery when the head dies


class Reconfigure(Struct, tag=True):
    """End your Ray, if it runs. The next Start is for this configuration."""

    config: RayConfig


class Up(Struct, tag=True):
    """A node's Ray has started."""

    node_id: str
    ray_address: str
    status: NodeStatus
    remarks: tuple[str, ...] = ()
    translated_rocr: bool = False
    note: str = ""  # a file on a worker's host, with the variables for a command there


class Report(Struct, tag=True):
    """A node's latest status."""

    status: NodeStatus
    ranks: tuple[Rank, ...] = ()
    effort: int = 0  # it grows while files are being saved or kernels compiled


class Trouble(Struct, tag=True):
    """Something has failed. A node tells the head, and the head tells a node or a client."""

    failure: Failure
    fatal: bool = True
    reason: Reason | None = None
    seat: str = ""  # of a would-be node that cannot even introduce itself


class RayIsDown(Struct, tag=True):
    """A node's Ray has died. Its agent stays, for the next attempt."""

    failure: Failure


class Leave(Struct, tag=True):
    """Your Ray is being drained, so its end is no failure."""


class GiveBack(Struct, tag=True):
    """A user asks the head to return this node to the scheduler."""

    host: str


class GivenBack(Struct, tag=True):
    """The answer to a GiveBack."""

    refusal: str | None = None


# Each GPU that a node had at a preflight, and its uncorrectable errors. The head keeps a copy, since an agent may die.
Baseline = tuple[tuple[Gpu, int | None], ...]


class Check(Struct, tag=True):
    """Before an attempt: end all that is left of the last, and look at your GPUs."""

    share: Share
    since: Baseline = ()


class Checked(Struct, tag=True):
    """A node's answer to a Check."""

    faults: tuple[str, ...] = ()
    gpus: tuple[GpuUse, ...] = ()
    damage: tuple[str, ...] = ()  # that no health check has heard of
    baseline: Baseline = ()
    has_lost_gpus: bool = False  # of its share
    ports: dict[str, bool] = {}  # whether each network port is up


class Resetting(Struct, tag=True):
    """A node's GPUs are being reset, so its answer to a Check will be late. It says this again and again."""


class Remark(Struct, tag=True):
    """A line from a node, for the user."""

    text: str


class HealthCheck(Struct, tag=True):
    """The head asks this after the command has failed. A node answers with what has broken since the preflight."""

    damage: tuple[str, ...] = ()


class Terminated(Struct, tag=True):
    """A node has had SIGTERM, and the head answers whether that only begins the job's grace time."""

    is_notice: bool = False


class SendStacks(Struct, tag=True):
    """From the head: send yours. To the head: gather those of all nodes."""


class Stacks(Struct, tag=True):
    """The answer to a SendStacks."""

    stacks: tuple[Stack, ...]
    silent: tuple[str, ...] = ()  # nodes


class AskWhoFailed(Struct, tag=True):
    """An `exec` asks which rank has failed first, since its command has just failed."""

    seconds: float  # for which the command ran


class WhoFailed(Struct, tag=True):
    """The answer to an AskWhoFailed."""

    failure: Failure | None


class SendLogs(Struct, tag=True):
    """From the head: send yours. To the head: gather those of all nodes."""

    most_bytes: int = 0


class LogFile(Struct, tag=True):
    """The end of one of a node's logs."""

    name: str
    data: bytes


class LogsSent(Struct, tag=True):
    """All logs that a SendLogs has asked for have been sent."""

    where: str | None = None


class KeepFiles(Struct, tag=True):
    """The run is over: end your Ray, and move the program's files to where they last."""


class FilesKept(Struct, tag=True):
    """A node that has files names their place, and sends this again without one when it has moved them."""

    place: str | None = None
    trouble: str | None = None
    copy: str | None = None  # of the working folder, if the job has written to it and nobody is there to be told


class Stop(Struct, tag=True):
    """From the head: end now, with this status. To the head: end the cluster."""

    status: int = 0
    record: ClusterRecord | None = None  # for clients, whose state folder may not be the head's


class StopProgram(Struct, tag=True):
    """End this `exec`, and nothing else. The head passes it on."""

    program: str


class AskStatus(Struct, tag=True):
    """A client asks for the cluster's status."""


class Status(Struct, tag=True):
    """The answer to an AskStatus."""

    status: ClusterStatus
    programs: tuple[str, ...]  # those of the watchers


class Watch(Struct, tag=True, eq=False):
    """A client stays connected, to hear of trouble. The cluster does not outlive one that is its owner."""

    owner: bool = False
    working: bool = False  # the cluster is not idle while this one stays
    bystander: bool = False  # it runs nothing on the cluster
    program: str = ""  # what its Ray drivers are known by
    node: str | None = None  # where it runs its command, if not on the head


class Access(Struct, tag=True):
    """What a client needs in order to use the cluster, once that is up."""

    record: ClusterRecord
    environ: dict[str, str | None]  # what a driver needs on the head's host
    machine: str
    note: str  # a file there, which says how the head's own command is started


class OpenDashboard(Struct, tag=True):
    """All that follows is for the dashboard's port."""

    is_owner: bool = True


class OpenPort(Struct, tag=True):
    """All that follows is for this port on the head's host."""

    port: int


class Sealed(Struct, tag=True):
    """Text for the holder of one key, from someone who does not have the cluster's token yet, or the answer."""

    public_key: str
    text: str


Message = (
    Join
    | Start
    | Reconfigure
    | Up
    | Report
    | Trouble
    | RayIsDown
    | Leave
    | GiveBack
    | GivenBack
    | Check
    | Checked
    | Resetting
    | Remark
    | HealthCheck
    | Terminated
    | SendStacks
    | Stacks
    | AskWhoFailed
    | WhoFailed
    | SendLogs
    | LogFile
    | LogsSent
    | KeepFiles
    | FilesKept
    | Stop
    | StopProgram
    | AskStatus
    | Status
    | Watch
    | Access
    | OpenDashboard
    | OpenPort
    | Sealed
)
