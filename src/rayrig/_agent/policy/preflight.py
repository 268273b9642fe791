"""The part of the policy that chooses the nodes of each attempt, from those that answer and are sound."""

from collections.abc import Iterator, Sequence

from rayrig._agent.policy import events
from rayrig._agent.policy.events import Action
from rayrig._agent.policy.members import Member, Members
from rayrig._base.model import peers
from rayrig._base.settings import Settings
from rayrig._base.units import listed
from rayrig._transport.tcp.messages import Check, Checked, Share


class Preflight:
    """Checks the job's nodes before an attempt, and chooses those that it will run on."""

    def __init__(self, members: Members) -> None:
        self._members = members
        self.awaited: set[Member] = set()
        self.recalled: set[str] = set()  # the hosts where an agent is being started again
        self._has_recalled = False
        self._named: set[str] = set()
        self._resetting: set[Member] = set()
        self._ports: dict[Member, dict[str, bool]] = {}

    def open(self) -> Iterator[Action]:
        members = self._members
        self.awaited, self.recalled, self._has_recalled = set(), set(), False
        self._named, self._resetting, self._ports = set(), set(), {}
        for member in members.seated:
            yield from self.ask(member)
        yield from self.recall_if_short()

    def recall_if_short(self) -> Iterator[Action]:
        """Of sound nodes, as far as we know. A node that has gone may do better than one with faults."""
        members = self._members
        unsound = sum(bool(it.faults) for it in members.seated[1:] if it not in self.awaited)
        if len(members.seated) - unsound < members.wanted and not self._has_recalled:
            hosts = [gone.join.host for gone in members.gone if not gone.is_hopeless]
            self.recalled, self._has_recalled = {*hosts}, True
            yield from map(events.Recall, hosts)

    def ask(self, member: Member) -> Iterator[Action]:
        self.awaited.add(member)
        self.recalled.discard(member.join.host)
        yield events.Send(member, Check(member.share or Share(), since=member.baseline))

    def hear(self, member: Member, answer: Checked) -> None:
        member.note_damage(answer.damage)
        member.faults = answer.faults or member.damage  # a GPU that is back may go again
        member.idle_gpus, member.baseline = answer.gpus, answer.baseline
        member.has_lost_gpus, self._ports[member] = answer.has_lost_gpus, answer.ports
        self.awaited.discard(member)

    def note_reset(self, member: Member) -> Iterator[Action]:
        """It is waited for only if no spare can take its place."""
        member.has_failed = True
        if member not in self._resetting:
            self._resetting.add(member)
            yield events.Say(f"{member.name}: waiting for its GPUs, which the driver is resetting")

    @property
    def has_heard_enough(self) -> bool:
        """A node that has just failed may never answer, and is awaited only if no spare can take its place."""
        if any(not member.has_failed or member is self._members.head for member in self.awaited):
            return False
        sound = sum(not member.faults for member in self._answered())
        return sound >= self._members.wanted or not (self.awaited or self.recalled)

    def choose(self) -> list[Member]:
        """The nodes for the attempt, the soundest first. The head stays the head for as long as it is fit to be one."""
        head = self._members.head
        for member, ports in peers.ports_down(self._ports).items():
            member.faults += (f"the network port {listed(ports)} is down there, and up on its peers",)
        others = sorted(
            (member for member in self._answered() if member is not head and not member.has_lost_gpus),
            key=lambda it: (bool(it.faults), it.has_failed, it.is_spare, bool(it.damage), it.place),
        )
        return [] if head.is_hopeless or head.has_lost_gpus else [head, *others][: self._members.wanted]

    def short_of(self, first: Sequence[int], chosen: list[Member], settings: Settings) -> list[Member]:
        """The chosen nodes that would give this attempt fewer GPUs than `first`, where each node had that many.

        Fewer nodes are the user's choice, and a scheduler may spread the same number differently.
        """
        is_fewer = sum(it.gpu_count(settings) for it in chosen) < sum(first) and not settings.min_nodes
        return [it for it in chosen if it.gpu_count(settings) < min(first)] if is_fewer else []

    def has_replaced_the_damaged(self, chosen: list[Member]) -> bool:
        return not (self._members.damaged and any(it.damage or (it.is_spare and it.faults) for it in chosen))

    def remarks(self, chosen: list[Member]) -> Iterator[Action]:
        """On the nodes with faults that have not been named since the preflight opened."""
        for member in self._answered():
            if member.faults and member.name not in self._named:
                self._named.add(member.name)
                outcome = "no spare can take its place" if member in chosen else "it is left out"
                yield events.Say(f"warning: {member.name}: {'; '.join(member.faults)}; {outcome}")

    def _answered(self) -> list[Member]:
        return [member for member in self._members.seated if member not in self.awaited and not member.is_hopeless]
