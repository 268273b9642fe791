"""The ranks of PyTorch's process groups, as their nodes report them."""

from msgspec import Struct

from rayrig._base.model.frames import Frame


class Collective(Struct, frozen=True, kw_only=True):
    """One call that all ranks of a group must enter."""

    group: str
    name: str
    number: int
    members: tuple[int, ...] = ()  # none stands for the whole world


class RankError(Struct, frozen=True, kw_only=True):
    """An exception that has left a rank's code."""

    at: float
    text: str
    frames: tuple[Frame, ...] = ()
    is_echo: bool = False  # it only says that a peer has gone


class Rank(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One process of a distributed job. A cluster can have several such jobs, each with a `world` of its own."""

    world: str
    rank: int
    size: int
    pid: int = 0
    worker: int = 0  # the pid of Ray's worker, which it is or descends from
    gpus: tuple[int, ...] = ()
    collectives: int = 0  # that it has entered, in all of its groups
    looks: int = 0
    waits: int = 0  # of those looks, how many have found it in a collective
    moves: int = 0  # and how many at work outside one, as in an evaluation
    awaits: tuple[Collective, ...] = ()  # once it has stood still for a while
    error: RankError | None = None
    has_left: bool = False  # it has destroyed its group
    gone_at: float | None = None

    @property
    def is_at_work(self) -> bool:
        return not (self.has_left or self.gone_at)
