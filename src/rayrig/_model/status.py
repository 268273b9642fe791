"""A running cluster at one moment. None means unknown, which is not zero."""

from msgspec import Struct


class Pending(Struct, frozen=True, kw_only=True):
    """Requests of one shape that Ray has not placed yet."""

    request: str
    count: int
    reason: str
    impossible: bool


class GpuUse(Struct, frozen=True, kw_only=True):
    pci: str
    model: str
    pretend: bool = False


class NodeStatus(Struct, frozen=True, kw_only=True):
    host: str
    address: str
    cpus: int
    memory: int
    gpus: tuple[GpuUse, ...] = ()


class ClusterStatus(Struct, frozen=True, kw_only=True):
    name: str
    state: str
    nodes: tuple[NodeStatus, ...] = ()
    pending: tuple[Pending, ...] = ()
