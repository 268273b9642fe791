"""What an agent and the process that runs its Ray node say to each other, as lines of JSON.

That process runs in the user's Python, which need have nothing but Ray. So these are plain dataclasses.
"""

import json
import os
from dataclasses import asdict, dataclass, field
from typing import Any


@dataclass(frozen=True, kw_only=True)
class MemoryLimit:
    """The job's own limit on memory. Ray's monitor knows only the machine's, which other jobs may fill."""

    size: int
    counted_as: str  # "rss" or "pss", summed over the job's processes, or the folder of a cgroup
    is_enforced: bool = True  # otherwise going over it matters only once the machine is short of memory
    agent: int = field(default_factory=os.getpid)  # which need not be the parent of the node's process


@dataclass
class WarmWorkers:
    """How those of the first job's workers were started that inherit a library. The next attempt prepares for them."""

    told: str  # by their driver, as JSON
    variables: list[dict[str, str]]  # of each kind's runtime_env


@dataclass(frozen=True, kw_only=True)
class NodeSpec:
    """All that the node process needs in order to start Ray."""

    address: str
    head: str | None  # the GCS to join; None starts one
    cpus: int
    gpus: int | None  # None: there are none of a vendor we know, so leave it to Ray
    gpu_types: list[str] = field(default_factory=list)  # names for the one type, of which the first is the label
    nvidia_model: str | None = None
    memory: int  # without the object store
    object_store: int
    resources: dict[str, float] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)  # further arguments of `ray.init`
    cores: list[int]
    temp_dir: str
    temp_parent: str | None = None  # where the program wants Ray's files instead
    environ: dict[str, str | None]
    program: str | None = None  # the command's, on this host
    ports: tuple[int, int] | None = None
    gcs_port: int | None = None
    client_port: int | None = None  # 0 is any, and None is no Ray Client
    dashboard_port: int | None = None
    preload: tuple[str, ...] = ()
    memory_limit: MemoryLimit | None = None
    watch_idleness: bool = False  # which takes a question to every node
    count_tasks_every: float | None = None  # seconds; so does this
    max_nodes: int = 0
    one_more: dict[str, float] = field(default_factory=dict)  # the resources of a node that would be added
    start_concurrency: int = 1
    warm_workers: WarmWorkers | None = None  # the last attempt's
    is_plain: bool = False  # through `ray start`, without our shortcuts


@dataclass
class StartDashboard:
    """Start Ray's dashboard on this port."""

    port: int


@dataclass
class CountUsers:
    """Say who is using Ray, apart from the process with this id."""

    but_for: int  # a driver's pid


@dataclass
class Notice:
    """Tell Ray Train when the job will end."""

    ends_at: float


@dataclass
class StopGrowing:
    """No more nodes will come, so what needs them is impossible."""


@dataclass
class Refuse:
    """Have this driver's wait raise an error with this text."""

    driver: str
    text: str


@dataclass
class Drain:
    """Have Ray take these nodes out of use."""

    node_ids: tuple[str, ...]
    ends_at: float | None = None  # without it, only those that are idle
    as_one: bool = False  # none, unless all


@dataclass
class Drained:
    """Ray's answer to a Drain, with the reason for each node that has to stay."""

    node_ids: tuple[str, ...]
    refusals: dict[str, str]  # why each of those stays


@dataclass
class Users:
    """Who is using Ray, or has used it."""

    drivers: int = 0
    has_leftovers: bool = False  # detached actors or placement groups
    has_had_jobs: bool = False  # through Ray's Jobs API

    @classmethod
    def unknown(cls) -> "Users":
        """What we cannot look into is in use."""
        return cls(drivers=1, has_had_jobs=True)


@dataclass
class GcsUp:
    """Other nodes can start now, while the head's own raylet does."""

    ray_address: str


@dataclass
class NodeUp:
    """This node's Ray has started."""

    node_id: str
    ray_address: str
    client_port: int | None = None
    remarks: tuple[str, ...] = ()
    raylet: int = 0  # its pid
    running_dashboard: int | None = None  # its port, if Ray has started one by itself


@dataclass
class Remark:
    """A line for the user."""

    text: str


@dataclass
class DashboardDown:
    """Ray's dashboard has exited, or could not start."""


@dataclass
class WorkersLost:
    """A fork server has died, and the workers that it had forked with it. Ray itself goes on."""


@dataclass
class NodeDown:
    """This node's Ray has died, or could not start."""

    cause: str
    log_tail: str = ""
    remedy: str = ""
    worth_retrying: bool = True
    is_incompatibility: bool = False  # our shortcuts have failed, and `ray start` may not


@dataclass(frozen=True, kw_only=True)
class Pending:
    """Requests of one kind that Ray has not placed yet."""

    request: str
    count: int
    reason: str
    impossible: bool


@dataclass
class Demand:
    """The cluster as Ray's scheduler sees it; only the head reports it."""

    pending: tuple[Pending, ...] = ()
    stuck: dict[str, Pending] = field(default_factory=dict)  # by JOB/PROGRAM: the request that blocks that driver
    busy: bool = False
    task_rounds: int = 0  # in how many of its counts it has found that more of the program's tasks had finished
    has_heard: bool = False  # Ray Train, of our notice
    dead_nodes: tuple[str, ...] = ()
    reserved_gpus: dict[str, float] = field(default_factory=dict)  # by node id
    idle_nodes: dict[str, float] = field(default_factory=dict)  # the seconds of those that no waiting work needs
    busy_nodes: tuple[str, ...] = ()  # that work has, or waits for
    nodes_wanted: int = 0  # beyond those that are up


NodeOrder = NodeSpec | StartDashboard | CountUsers | Notice | Drain | StopGrowing | Refuse
NodeEvent = GcsUp | NodeUp | NodeDown | WarmWorkers | WorkersLost | DashboardDown | Demand | Users | Remark | Drained


def line_of(message: NodeOrder | NodeEvent) -> bytes:
    return json.dumps([type(message).__name__, asdict(message)]).encode() + b"\n"
