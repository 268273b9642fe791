"""The stored record of a cluster, by which later commands find it."""

from typing import Literal

from msgspec import Struct

from rayrig._model.failure import Failure

RECORD_VERSION = 1


class Contact(Struct, frozen=True, kw_only=True):
    """How to reach a head agent and be let in."""

    addresses: tuple[str, ...]
    ports: tuple[int, ...]
    key: str
    secret: str

    def __repr__(self) -> str:
        return f"Contact({self.addresses}, {self.ports})"


class Route(Struct, frozen=True, kw_only=True):
    """Who holds the nodes, and so how to start a process on them or take them away."""

    launcher: str = "here"
    job_id: str | None = None
    scheduler: str | None = None  # the launcher that can say whether that job still exists
    host: str | None = None  # the head, as ssh knows it
    start_agent: tuple[str, ...] = ()  # the command that starts an agent on the head
    details: dict[str, str] = {}  # a launcher's own


class ClusterRecord(Struct, frozen=True, kw_only=True):
    version: int = RECORD_VERSION
    name: str
    state: Literal["queued", "starting", "running", "ended"]
    provider: str
    created_at: float
    ends_at: float | None = None
    nodes: int = 0
    host: str | None = None
    route: Route = Route()
    contact: Contact | None = None
    ray_address: str | None = None
    client_port: int | None = None
    dashboard_port: int | None = None
    mounts: dict[str, str] = {}  # where the nodes see a job's inputs and outputs
    joins: str | None = None  # this is no cluster, but a job that adds nodes to that one
    exit_status: int | None = None
    failure: Failure | None = None
    logs: str | None = None
