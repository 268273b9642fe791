"""Who is in the cluster, and who is still expected. Each change costs the same however many there are."""

import enum
import itertools
import math
from collections import Counter
from dataclasses import dataclass

from msgspec.structs import replace

from rayrig._agent.policy import shares
from rayrig._base.errors import USAGE_STATUS, RayrigError
from rayrig._base.hostlist import same_host
from rayrig._base.model.placement import Placement
from rayrig._base.model.status import GpuUse, NodeStatus
from rayrig._base.settings import Settings
from rayrig._transport.tcp.messages import Baseline, Join, Share, Up

_STANDBYS = 2
_TRIES_TO_START = 2


class Duty(enum.Enum):
    """What the cluster keeps a member for.

    Before each attempt, the job's own nodes become EMPLOYED or SPARE. One whose Ray fails becomes SPARE, and a spare
    may take its place. A node that was added, came too late or is being dismissed is OPTIONAL.
    """

    EMPLOYED = enum.auto()  # the attempt needs its Ray
    SPARE = enum.auto()  # it has a share, and runs no Ray
    OPTIONAL = enum.auto()  # the cluster goes on without it


@dataclass(eq=False)
class Member:
    """One node's agent, as the head knows it."""

    join: Join
    name: str = ""  # its host's, made unique
    place: float = math.inf  # among those that were expected, whatever the order in which they came
    share: Share | None = None
    up: Up | None = None
    status: NodeStatus | None = None
    duty: Duty = Duty.EMPLOYED
    is_leaving: bool = False  # it is being drained
    has_failed: bool = False  # since it was last chosen
    failed_starts: int = 0  # in a row
    has_lost_gpus: bool = False  # of its share, as the preflight has found
    faults: tuple[str, ...] = ()  # found at the preflight
    baseline: Baseline = ()
    damage: tuple[str, ...] = ()  # to its GPUs, since the last attempt's nodes were chosen
    idle_gpus: tuple[GpuUse, ...] = ()  # what it holds while it runs no Ray

    @property
    def is_spare(self) -> bool:
        return self.duty is Duty.SPARE

    @property
    def is_optional(self) -> bool:
        return self.duty is Duty.OPTIONAL

    @property
    def is_hopeless(self) -> bool:
        return self.failed_starts >= _TRIES_TO_START

    def gpu_count(self, settings: Settings) -> int:
        return len(self.share.gpus[: settings.gpus]) if self.share else 0

    def note_damage(self, damage: tuple[str, ...]) -> None:
        if damage:
            self.damage, self.baseline = self.damage or damage, ()  # or the same would be news again

    def report(self, status: NodeStatus) -> None:
        self.status = replace(status, host=self.name, job=self.join.held_by.job if self.join.held_by else None)


class Members:
    """The nodes that are present, gone or still expected. The head is the first to be added."""

    def __init__(self, placement: Placement) -> None:
        self._placement = placement
        self.present: dict[str, Member] = {}
        self.starting: set[Member] = set()  # the command waits for their Ray nodes
        self.gone: list[Member] = []  # whose shares wait for an agent on their host
        self.wanted = 0  # nodes in each attempt
        self._is_shared_out = False
        self._names: Counter[str] = Counter()
        # A seat for each that is expected: a host's name or, where a launcher has numbered them, a rank.
        has_names = placement.rank is None and len(placement.hosts) == placement.size
        self._free = Counter(placement.hosts if has_names else map(rank_seat, range(placement.size)))
        self._places: dict[str | None, int] = {seat: place for place, seat in enumerate(self._free)}

    def __contains__(self, member: Member) -> bool:
        return self.present.get(member.name) is member

    @property
    def head(self) -> Member:
        return next(iter(self.present.values()))

    @property
    def nodes(self) -> list[Member]:
        return [member for member in self.present.values() if member.up and not member.join.driver_only]

    @property
    def seated(self) -> list[Member]:
        """Those of the job's own nodes that an attempt can have."""
        return [member for member in self.present.values() if member.share and not member.is_optional]

    @property
    def employed(self) -> list[Member]:
        return [member for member in self.seated if not member.is_spare]

    @property
    def spares(self) -> list[Member]:
        return [member for member in self.seated if member.is_spare]

    @property
    def damaged(self) -> list[Member]:
        return [member for member in (*self.seated, *self.gone) if member.damage]

    @property
    def is_the_head_alone(self) -> bool:
        """Of the job's own nodes."""
        return not self.standbys

    @property
    def standbys(self) -> list[Member]:
        """Those who have the job requeued or ended if the head dies."""
        seated = (member for member in self.present.values() if member.share and not member.is_optional)
        return list(itertools.islice(seated, 1, 1 + _STANDBYS))

    def idle(self) -> list[NodeStatus]:
        resting = (member for member in self.seated if not member.up)
        return [NodeStatus(host=it.name, address="", cpus=0, memory=0, gpus=it.idle_gpus) for it in resting]

    @property
    def are_all_here(self) -> bool:
        return not self._free

    @property
    def hoped_for(self) -> int:
        """The nodes that are up, or that we still wait for."""
        if not self._is_shared_out:
            return self._free.total() + sum(not member.is_optional for member in self.present.values())
        return len({*self.nodes, *self.starting})

    def add(self, member: Member) -> None:
        join = member.join
        if not join.added and (last := next((it for it in self.gone if it.join.host == join.host), None)):
            self.gone.remove(last)
            member.name, member.share = last.name, last.share
            member.duty, member.has_failed = (Duty.EMPLOYED, False) if last.is_leaving else (Duty.SPARE, True)
            member.place, member.failed_starts = last.place, last.failed_starts
            member.faults, member.baseline, member.damage = last.faults, last.baseline, last.damage
            self.present[member.name] = member
            return
        self._names[join.host] += 1
        member.name = join.host if self._names[join.host] == 1 else f"{join.host}#{self._names[join.host]}"
        seat = None if join.added else self._seat_of(join) if self.present else next(iter(self._free))
        member.duty = Duty.OPTIONAL if seat is None else Duty.EMPLOYED
        member.place = self._places.get(seat, math.inf)
        self._take(seat)
        self.present[member.name] = member

    def remove(self, member: Member) -> None:
        del self.present[member.name]
        self.gone += [member] if member.share and not member.join.added else []
        self.starting.discard(member)

    def unseat(self, member: Member) -> None:
        """It has left for good. Its host may come back in another job, and then has its name again."""
        self.gone = [it for it in self.gone if it is not member]
        self._names[member.join.host] -= self._names[member.join.host] == 1

    def keep_a_seat(self, member: Member) -> None:
        """After all, since its job has to keep it."""
        self.gone.append(member)
        self._names[member.join.host] += 1

    def give_up_on(self, hosts: tuple[str, ...] | None = None) -> list[str]:
        """Those of these hosts that have not come, or all that have not. Returns their names."""
        seats = list(self._free.elements()) if hosts is None else map(self._seat_on, hosts)
        return [self._named(seat) for seat in seats if seat is not None and self._take(seat)]

    def share_out(self, gpus_each: int | None, spares: int = 0) -> None:
        """Divide the hosts among those that were expected. Raises RayrigError."""
        head, *others = (member for member in self.present.values() if not member.is_optional)
        needed = [head, *sorted(others, key=lambda member: member.join.rank or 0)]
        joins, grants = [it.join for it in needed], self._placement.host_grants
        assigned = shares.assign(joins, divide=self._placement.divided, gpus_each=gpus_each, grants=grants)
        for member, share in zip(needed, assigned, strict=True):
            member.share = share
        self.starting, self._is_shared_out = {member for member in needed if member.share}, True
        absent = self._placement.size - len(needed)
        self.wanted = len(self.starting) + absent - spares
        if self.wanted < 1:
            raise RayrigError(f"--spares {spares} leaves none of the job's nodes for the cluster", status=USAGE_STATUS)

    def employ(self, chosen: list[Member]) -> None:
        """All others are spares."""
        self.starting = {*chosen}
        for member in self.seated:
            member.duty = Duty.EMPLOYED if member in self.starting else Duty.SPARE
            member.has_failed &= member.is_spare
        for member in self.damaged:
            member.damage = ()

    def employ_a_spare(self, *, unchecked: set[Member]) -> Member | None:
        usable = (it for it in self.spares if not (it.faults or it.has_failed))
        if spare := min(usable, key=lambda it: it in unchecked, default=None):
            spare.duty = Duty.EMPLOYED
            self.starting.add(spare)
        return spare

    def keep_a_latecomer(self, member: Member) -> None:
        """A spare has taken its place, so it takes the spare's."""
        member.duty = Duty.SPARE if self._is_shared_out else Duty.EMPLOYED
        if self._is_shared_out:
            self.share_with(member)

    def share_with(self, newcomer: Member) -> None:
        neighbours = (it.share for it in self.present.values() if it.join.machine == newcomer.join.machine)
        newcomer.share = shares.for_newcomer(newcomer.join, {gpu for it in neighbours if it for gpu in it.gpus})

    def _seat_of(self, join: Join) -> str | None:
        if join.rank is not None:
            return seat if (seat := rank_seat(join.rank)) in self._free else None
        # We started it ourselves, so it is one of ours even if its host goes by another name there.
        return self._seat_on(join.host) or next(reversed(self._free), None)

    def _seat_on(self, host: str) -> str | None:
        return host if host in self._free else next((seat for seat in self._free if same_host(seat, host)), None)

    def _take(self, seat: str | None) -> bool:
        if seat is None or seat not in self._free:
            return False
        self._free[seat] -= 1
        if not self._free[seat]:
            del self._free[seat]
        return True

    def _named(self, seat: str) -> str:
        hosts = self._placement.hosts
        if self._placement.rank is None or len(hosts) != self._placement.size:
            return seat
        return f"{hosts[int(seat.split()[1])]} ({seat})"


def rank_seat(rank: int) -> str:
    return f"rank {rank}"
