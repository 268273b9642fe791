"""A running cluster at one moment. None means unknown, which is not zero."""

from typing import Literal

from msgspec import Struct

from rayrig._base.model.node import Pending

# Reserved and not working; working and not reserved; used by a process that does not hold it; held by a rank
# that the others keep waiting for.
Flag = Literal["idle", "unreserved", "intruder", "slow"]


class Holder(Struct, frozen=True, kw_only=True):
    """A worker that Ray has given a GPU, or a fraction of one."""

    kind: str  # task, actor or trial
    name: str
    pid: int
    fraction: float
    rank: int | None = None

    @property
    def label(self) -> str:
        return f"{self.kind} {self.name}" + ("" if self.rank is None else f", rank {self.rank}")


class GpuProcess(Struct, frozen=True, kw_only=True):
    """A process that the driver sees on a GPU, under the host's pid for it."""

    pid: int
    name: str | None = None
    memory_used: int | None = None
    intruder: bool | None = None


class GpuUse(Struct, frozen=True, kw_only=True):
    """One GPU: who has reserved it, and what it is doing."""

    pci: str
    model: str
    index: int = 0
    partition: int | None = None
    pretend: bool = False
    reserved: float = 0.0
    holders: tuple[Holder, ...] = ()
    busy_percent: int | None = None
    memory_used: int | None = None
    memory: int | None = None
    celsius: float | None = None
    watts: float | None = None
    processes: tuple[GpuProcess, ...] = ()
    flags: tuple[Flag, ...] = ()
    idle_seconds: int = 0

    @property
    def kind(self) -> str:
        return "pretend " * self.pretend + self.model


class RankStatus(Struct, frozen=True, kw_only=True):
    """One rank of a PyTorch job."""

    rank: int
    pid: int
    collectives: int  # that it has entered
    state: Literal["working", "slow", "waiting", "awaited"] = "working"


class NodeStatus(Struct, frozen=True, kw_only=True):
    """One node's size, and the use of its GPUs."""

    host: str
    address: str
    cpus: int
    memory: int
    cpu_percent: int | None = None  # of the cores that it may use, whoever keeps them busy
    memory_used: int | None = None
    ranks: tuple[RankStatus, ...] = ()
    job: str | None = None  # the scheduler's, that holds it
    gpus: tuple[GpuUse, ...] = ()
    unclaimed: float = 0.0  # GPUs that Ray has reserved and no worker holds, as in an empty placement group
    silent: bool = False  # it has stopped reporting


class TypeTotal(Struct, frozen=True, kw_only=True):
    """The use of all GPUs of one model."""

    model: str
    gpus: int
    reserved: float
    busy_percent: int | None  # the mean of those that are measured


class Hours(Struct, frozen=True, kw_only=True):
    """GPU-hours so far. `busy` is out of `measured`, and the last four add up to `held`."""

    held: float = 0.0
    reserved: float = 0.0
    measured: float = 0.0
    busy: float | None = None
    starting: float = 0.0
    working: float = 0.0
    hung: float = 0.0
    between_attempts: float = 0.0

    def plus(self, other: "Hours", times: float = 1) -> "Hours":
        pairs = ((name, getattr(self, name), getattr(other, name)) for name in self.__struct_fields__)
        return Hours(**{name: ours if its is None else (ours or 0) + times * its for name, ours, its in pairs})


class ClusterStatus(Struct, frozen=True, kw_only=True):
    """All that `rayrig status` shows of a cluster."""

    name: str
    state: str
    totals: tuple[TypeTotal, ...] = ()
    gpu_hours: Hours = Hours()
    nodes: tuple[NodeStatus, ...] = ()
    pending: tuple[Pending, ...] = ()
    spares: tuple[str, ...] = ()
    attempt: int = 1
    given_back: int = 0  # nodes
