"""What the ranks' reports show: whom the others wait for, who is steadily late, and who has failed first.

Nothing here ends anything. A save or a compile on one rank looks just like a hang, so we only say what we see.
"""

import itertools
import math
import statistics
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from rayrig._base.model.frames import place_of
from rayrig._base.model.ranks import Collective, Rank
from rayrig._base.model.stacks import Stack
from rayrig._base.model.status import NodeStatus, RankStatus
from rayrig._base.text import printable
from rayrig._base.units import count, listed

HUNG_AFTER = 40  # which leaves time for the stacks within a minute
_LONGEST_TICK = 5  # while the whole job is suspended there are none, and that time does not count
_WINDOW_SECONDS, _WINDOWS = 10, 3
_SIGMAS = 4
_FAILURE_COUNTS_FOR = 900  # NCCL's peers may take ten minutes to give up
_ALONE_FOR = 0.5  # a death this much before any other is no part of a shutdown


@dataclass(eq=False)
class Seen:
    """One rank, and what we remember of it."""

    host: str
    rank: Rank
    still_for: float = 0.0
    marks: deque[Rank] = field(default_factory=lambda: deque(maxlen=_WINDOWS + 1))  # one for each window's end
    is_slow: bool = False

    @property
    def gpus(self) -> str:
        return f"GPU {'+'.join(map(str, self.rank.gpus))}" if self.rank.gpus else ""

    def __str__(self) -> str:
        return f"rank {self.rank.rank} ({', '.join(filter(None, [self.host, self.gpus]))})"


class Standstill(NamedTuple):
    """Ranks that have waited long in a collective, and those that have not come to it."""

    collective: Collective
    waiting: list[Seen]
    awaited: list[Seen]

    def told(self, stacks: Sequence[Stack]) -> tuple[str, str]:
        """A sentence, and what in it makes this standstill differ from others."""
        call, seconds = f"{self.collective.name} {self.collective.number}", max(it.still_for for it in self.waiting)
        waited = (
            f"{count(len(self.waiting), 'rank')} {'has' if len(self.waiting) == 1 else 'have'} waited {seconds:.0f} s"
        )
        frames = {(it.host, it.pid): max(it.threads, key=len, default=()) for it in stacks}
        places = {it: frames.get((it.host, it.rank.pid), ()) for it in self.awaited}
        # The recorder does not see Gloo's `recv`, so a rank may be waiting there for the real culprit.
        free = [it for it in self.awaited if not any("torch/distributed/" in at.file for at in places[it][-2:])]
        if not (culprits := free or self.awaited):
            return f"{waited} in {call}, which all have entered, so a GPU or the network may be stuck", ""
        first, others, place = culprits[0], [str(it.rank.rank) for it in culprits[1:]], place_of(places[culprits[0]])
        text = f"{first} has not entered {call}; {waited}"
        text += ". Its process has gone" if first.rank.gone_at else f". It is in {place}" if place else ""
        text += f". Nor has rank {listed(others)}" if others else ""
        return printable(text), f"{first.rank.rank} {place}"


class Ranks:
    """All ranks of one attempt."""

    def __init__(self) -> None:
        self.advances = 0  # it grows whenever any rank enters a collective
        self.moves = 0  # and this while one works by itself, as in an evaluation
        self.standstills: dict[str, Standstill] = {}  # by world
        self._by_host: dict[str, dict[int, Seen]] = defaultdict(dict)
        self._failed: dict[str, list[Seen]] = {}  # by world: those that have raised or gone, in the latest few
        self._ticked_at, self._marked_at = math.inf, -math.inf

    def __bool__(self) -> bool:
        return bool(self._failed or any(self._by_host.values()))

    def hear(self, host: str, ranks: Sequence[Rank]) -> list[Seen]:
        """Returns those that are new."""
        before, self._by_host[host] = self._by_host[host], {}
        for rank in ranks:
            seen = before.get(rank.pid)
            if not seen or (seen.rank.world, seen.rank.rank) != (rank.world, rank.rank):
                seen = Seen(host, replace(rank, collectives=0))
            if rank.collectives != seen.rank.collectives:
                seen.still_for, self.advances = 0, self.advances + 1
            self.moves += rank.moves > seen.rank.moves
            seen.rank, self._by_host[host][rank.pid] = replace(rank, gpus=rank.gpus or seen.rank.gpus), seen
            has_failed_its_peers = rank.size > 1 and (rank.error or rank.gone_at)
            if has_failed_its_peers and seen not in self._failed.setdefault(rank.world, []):
                self._failed[rank.world].append(seen)
        self._failed = dict(list(self._failed.items())[-20:])
        return [it for pid, it in self._by_host[host].items() if before.get(pid) is not it]

    def tick(self, now: float) -> list[Standstill]:
        """Returns the standstills that have just begun."""
        passed, self._ticked_at = min(max(0, now - self._ticked_at), _LONGEST_TICK), now
        worlds: dict[str, list[Seen]] = defaultdict(list)
        for seen in (it for on_host in self._by_host.values() for it in on_host.values()):
            seen.still_for += passed
            worlds[seen.rank.world].append(seen)
        if now - self._marked_at >= _WINDOW_SECONDS:
            self._marked_at = now
            for world in worlds.values():
                _flag_the_slow([it for it in world if it.rank.is_at_work and it.rank.size > 1])
        before = self.standstills
        self.standstills = {name: found for name, world in worlds.items() if (found := _standstill_in(world))}
        return [it for name, it in self.standstills.items() if name not in before]

    def hung_gpus(self) -> Iterator[tuple[str, int, float]]:
        """Each with its host, and for how long its rank has waited. An awaited rank may well be at work."""
        for seen in (it for found in self.standstills.values() for it in found.waiting):
            yield from ((seen.host, gpu, seen.still_for) for gpu in seen.rank.gpus if seen.still_for >= HUNG_AFTER / 2)

    def shown_in(self, node: NodeStatus) -> NodeStatus:
        if not (here := [it for it in self._by_host.get(node.host, {}).values() if it.rank.is_at_work]):
            return node
        slow = {gpu for it in here if it.is_slow for gpu in it.rank.gpus}
        return replace(
            node,
            ranks=tuple(self._status_of(it) for it in sorted(here, key=lambda it: it.rank.rank)),
            gpus=tuple(replace(it, flags=(*it.flags, "slow")) if it.index in slow else it for it in node.gpus),
        )

    def first_to_fail(self, ended_at: float, seconds: float = math.inf) -> tuple[str, str] | None:
        """For a command that has failed at that time, after running this long: a host, and what has happened there."""
        worlds = (
            [(at, it) for it in world if (at := _failed_at(it, world, ended_at))] for world in self._failed.values()
        )
        firsts = [min(world, key=lambda it: it[0]) for world in worlds if world]
        at, seen = max(firsts, key=lambda it: it[0], default=(-math.inf, None))
        if not seen or ended_at - at > min(seconds, _FAILURE_COUNTS_FOR):
            return None
        who, error = f"rank {seen.rank.rank}{seen.gpus and f' ({seen.gpus})'}", seen.rank.error
        if not error:
            return seen.host, f"{who} failed first: its process died"
        return seen.host, printable(f"{who} failed first, in {place_of(error.frames)}: {error.text}")

    def _status_of(self, seen: Seen) -> RankStatus:
        status = RankStatus(rank=seen.rank.rank, pid=seen.rank.pid, collectives=seen.rank.collectives)
        if (standstill := self.standstills.get(seen.rank.world)) and seen in standstill.awaited:
            return replace(status, state="awaited")
        return replace(status, state="waiting" if seen.rank.awaits else "slow" if seen.is_slow else "working")


def _standstill_in(world: list[Seen]) -> Standstill | None:
    """Ranks may wait in a chain of groups. We look for its end: a member of an awaited group that waits in none."""
    waiting = [it for it in world if it.rank.awaits and it.rank.is_at_work]
    if not any(it.still_for >= HUNG_AFTER for it in waiting):
        return None
    by_number = {it.rank.rank: it for it in sorted(world, key=lambda it: it.rank.is_at_work)}  # a port may be used anew
    calls = [call for call, _ in Counter(call for it in waiting for call in it.rank.awaits).most_common()]

    def absent(call: Collective) -> list[Seen]:
        members = filter(None, map(by_number.get, call.members or sorted(by_number)))
        return [it for it in members if all(at.group != call.group for at in it.rank.awaits) or it.rank.gone_at]

    at_the_end = ((call, [it for it in absent(call) if not it.rank.awaits or it.rank.gone_at]) for call in calls)
    in_a_circle = ((call, absent(call)) for call in calls)
    call, awaited = next((it for it in itertools.chain(at_the_end, in_a_circle) if it[1]), (calls[0], []))
    return Standstill(call, waiting, awaited)


def _flag_the_slow(world: list[Seen]) -> None:
    """A late rank is hardly ever found waiting, while the others often are. It must be so in each window."""
    shares: dict[Seen, list[float]] = {}
    for seen in world:
        seen.marks.append(seen.rank)
        seen.is_slow, steps = False, list(itertools.pairwise(seen.marks))
        if len(steps) == _WINDOWS and all(b.looks > a.looks and b.collectives > a.collectives for a, b in steps):
            shares[seen] = [(b.waits - a.waits) / (b.looks - a.looks) for a, b in steps]
    if len(shares) < 2:
        return
    usual = [statistics.median_high(window) for window in zip(*shares.values(), strict=True)]
    mean = statistics.fmean(usual)
    for seen, own in shares.items():
        by_chance = math.sqrt(mean * (1 - mean) / (seen.marks[-1].looks - seen.marks[0].looks))
        is_steady = all(ours < theirs / 2 for ours, theirs in zip(own, usual, strict=True))
        seen.is_slow = is_steady and mean - statistics.fmean(own) > _SIGMAS * by_chance


def _failed_at(seen: Seen, world: list[Seen], ended_at: float) -> float | None:
    """When it has failed by itself. An echo does not count, nor a death in the job's own shutdown."""
    if error := seen.rank.error:
        return None if error.is_echo else error.at
    died_at = None if seen.rank.has_left or seen.rank.awaits else seen.rank.gone_at  # NCCL aborts those that wait
    if not died_at or died_at > ended_at:
        return None
    others = (it.rank for it in world if it is not seen)
    is_alone = all(not it.gone_at or it.gone_at > died_at + _ALONE_FOR for it in others)
    return (
        died_at if is_alone or any(it.rank.error and it.rank.error.at > died_at - _ALONE_FOR for it in world) else None
    )
