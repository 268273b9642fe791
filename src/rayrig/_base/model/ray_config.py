"""What a program's `ray.init()` would have made of a cluster of its own, and what the head makes of that."""

from typing import Any

from msgspec import Struct

from rayrig._base.environ import Changes
from rayrig._base.model.gpu import Gpu


class NodeSize(Struct, frozen=True, kw_only=True):
    """The resources that one Ray node offers."""

    cpus: int
    memory: int  # with the object store
    object_store: int
    gpus: tuple[Gpu, ...] = ()  # in the order of Ray's slots

    @property
    def resources(self) -> dict[str, float]:
        return {"CPU": self.cpus, "GPU": len(self.gpus), "memory": self.memory - self.object_store}


class RayConfig(Struct, frozen=True, kw_only=True):
    """How Ray differs from what the launch alone would start. Each node applies it to its own share."""

    sizes: dict[str, int] = {}  # by the names of `ray.init`, like the options
    resources: dict[str, float] = {}
    options: dict[str, Any] = {}
    masks: Changes = {}
    environ: Changes = {}  # for Ray's daemons
    python: str | None = None


class InitRequest(Struct, frozen=True, kw_only=True):
    """What a driver asks of the head in `ray.init()`, before it connects."""

    pid: int
    program: str
    config: RayConfig = RayConfig()
    dashboard_port: int | None = None
    names_an_address: bool = False  # stock Ray would have joined a cluster, not started one
    wants_it_empty: bool = False


class InitAnswer(Struct, frozen=True, kw_only=True):
    """The head's answer to an InitRequest."""

    refusal: str | None = None
    warnings: tuple[str, ...] = ()
    settled: tuple[str, ...] = ()  # the arguments that are honoured, or that a warning names
    environ: Changes = {}  # for the driver
    own_ray: dict[str, Any] | None = None  # the arguments with which it starts a Ray of its own
