"""A head's policy, and a simulation of all around it."""

import os
from collections import Counter

from hypothesis import strategies as st

from rayrig._agent.head import journal
from rayrig._agent.policy import events
from rayrig._agent.policy.lifecycle import Policy
from rayrig._agent.policy.members import Member
from rayrig._base.model.failure import Failure
from rayrig._base.model.gpu import Gpu
from rayrig._base.model.node import Demand, GcsUp, Pending
from rayrig._base.model.placement import Placement
from rayrig._base.model.ray_config import RayConfig
from rayrig._base.model.status import NodeStatus
from rayrig._base.settings import Settings
from rayrig._run import recovery
from rayrig._run.agent_spec import AgentSpec
from rayrig._run.launch import Launch
from rayrig._run.outcome import SIGNAL_LAG, Outcome
from rayrig._run.record import ClusterRecord
from rayrig._transport.stdio.messages import Unstarted
from rayrig._transport.tcp.messages import Check, Checked, HealthCheck, Join, SendLogs, Stop, StopProgram, Up, Watch

TIMES = int(os.environ.get("TIMES_THE_EXAMPLES", "1"))  # for a long search
TIMEOUT = 100
JOB = {"job_id": "7", "scheduler_client": ("ask",), "ends_at": 1000.0}
FAILURE = Failure(phase="run", host="somewhere", cause="gone")
GPU = Gpu(vendor="amd", pci="0000:01:00.0", model="MI210", ray_type="MI210", index=0)
NEVER = Pending(request="9 GPUs", count=1, reason="the largest node has 8", impossible=True)


class World:
    """A head and all around it. Each step that makes no sense at its moment is passed over."""

    def __init__(self, size=1, ranked=False, command=("job",), owned=False, job=None, **options):
        self.hosts = tuple(f"n{rank}" for rank in range(size))
        placement = Placement(size=size, hosts=self.hosts, rank=0 if ranked else None, **job or {})
        launch = Launch.new(Settings(start_timeout=TIMEOUT, **options), command=command, owned=owned)
        self.spec, self.now = AgentSpec.of(launch, placement=placement), 0.0
        self.policy = Policy(self.spec, "n0", self.now)
        self.members, self.told_to_start, self.up = {}, {}, set()
        self.clients, self.askers, self.actions = {}, set(), []
        self.gone, self.outcome, self.address = set(), None, None
        self.asked, self.recalled, self.faults, self.is_running = {}, set(), {}, False
        self.errors, self.baselines = Counter(), {}  # of each node's one GPU, now and as its agent remembers
        self.makes_progress = True
        self.lag = SIGNAL_LAG if job else 0
        self.members[0] = Member(Join(host="n0", machine="n0", rank=placement.rank, versions={"Ray": "2"}))
        self.policy.seat_the_head(self.members[0])
        self.log = [journal.first_entry(self.spec, self.members[0], self.now)]
        self.tell(events.Tick())

    def tell(self, event):
        phase, actions = self.policy.phase, self.policy.decide(event, self.now)
        self.log += filter(None, [journal.entry_of(event, actions, self.now, has_moved_on=self.policy.phase != phase)])
        for action in actions:
            self.actions.append(action)
            match action:
                case events.StartNode(member):
                    self.told_to_start[member] = None if member.is_spare else self.address
                    self.up.discard(member)
                case events.Send(to, message):
                    assert to not in self.gone
                    self.up -= {to} if isinstance(message, Stop) else set()
                    self.asked |= {to: message} if isinstance(message, Check | HealthCheck) else {}
                case events.Recall(host):
                    self.recalled.add(int(host[1:]))
                case events.StopAttempt():
                    self.up, self.told_to_start, self.address, self.is_running = set(), {}, None, False
                case events.Gathered(asker):
                    self.askers.remove(asker)
                case events.Run() | events.RunOn():
                    settings, wanted = self.spec.settings, len(self.hosts) - self.spec.settings.spares
                    assert not self.outcome and self.members[0] in self.up
                    assert len(self.all(events.Run)) <= self.policy.attempt <= settings.restarts + 1
                    assert self.is_running == isinstance(action, events.RunOn)
                    own = [member for member in self.up if not member.join.added]
                    assert len(self.up) >= settings.min_nodes if settings.min_nodes else len(own) == wanted
                    assert len(own) <= wanted
                    self.is_running = True
                case Outcome():
                    assert self.outcome is None
                    self.outcome = action
        if self.makes_progress and any(isinstance(it, events.Run) for it in actions) and not self.outcome:
            self.tell(events.GotSomewhere())

    @property
    def is_requeued(self):
        return bool(self.outcome) and is_requeued(self.policy, self.outcome, self.now)

    def all(self, kind):
        return [action for action in self.actions if isinstance(action, kind)]

    def join(self, rank, versions=None):
        if rank not in self.members:
            is_ranked, is_added = self.spec.placement.rank == 0, rank >= len(self.hosts)
            name, rank_told = f"n{rank}", rank if is_ranked else None
            join = Join(host=name, machine=name, rank=rank_told, added=is_added, versions=versions or {"Ray": "2"})
            self.members[rank] = Member(join)
            self.tell(events.Joined(self.members[rank]))

    def join_with_another_ray(self, rank):
        self.join(rank, {"Ray": "1"})

    def start_gcs(self, _=0):
        if self.members[0] in self.told_to_start and self.members[0] not in self.up:
            self.told_to_start[self.members[0]] = self.address = f"head:{len(self.actions)}"
            self.tell(GcsUp(self.address))

    def start(self, rank):
        if address := self.told_to_start.get(member := self.members.get(rank)):
            if address == self.address and member in self.policy.members:
                self.up.add(member)
            status = NodeStatus(host="", address="", cpus=1, memory=1)
            self.tell(events.Started(member, Up(f"id{rank}", address, status)))

    def lose(self, rank, is_gone=False):
        if rank and rank in self.members:
            self.up.discard(self.members[rank])
            self.told_to_start.pop(self.members[rank], None)
            self.tell(events.Lost(self.members[rank], FAILURE, is_gone))
            self.gone |= {self.members[rank]} if is_gone else set()

    def lose_ray(self, rank):
        if (member := self.members.get(rank)) in self.up and self.policy.may_run_again and not member.join.added:
            self.up.discard(member)
            self.told_to_start.pop(member, None)
            self.tell(events.Lost(member, FAILURE, stays=True))

    def come_back(self, rank):
        if rank in self.recalled:
            self.recalled.remove(rank)
            self.members.pop(rank)
            self.join(rank)

    def answer(self, rank):
        if question := self.asked.pop(member := self.members.get(rank), None):
            since = self.baselines.pop(member, None) or getattr(question, "since", ())
            answer = HealthCheck(tuple("errors" for _, before in since if self.errors[rank] > before))
            if isinstance(question, Check):
                self.baselines[member] = ((GPU, self.errors[rank]),)
                answer = Checked(self.faults.get(rank, ()), (), answer.damage, self.baselines[member])
            self.tell(events.Answered(member, answer))

    def break_a_gpu(self, rank):
        self.faults[rank] = ("errors",)
        self.errors[rank] += 1

    def disturb(self, rank):
        if rank in self.members:
            self.tell(events.Disturbed(self.members[rank], FAILURE))

    def end_command(self, status):
        if self.is_running:
            self.tell(events.CommandEnded(Outcome.of_command(status)))

    def stop_attempt(self, _=0):
        self.tell(events.AttemptStopped())

    def kill(self, rank):
        self.lose(rank, is_gone=True)

    def declare_dead(self, rank):
        if (member := self.members.get(rank)) and member.up:
            self.up.discard(member)
            self.told_to_start.pop(member, None)
        self.tell(Demand(dead_nodes=(f"id{rank}",)))

    def fail_to_start(self, rank):
        if self.spec.placement.rank is None:
            self.tell(Unstarted((f"n{rank}",), FAILURE))

    def ask_for_logs(self, _):
        self.askers.add(asker := object())
        self.tell(events.Gather(asker, SendLogs(), 20))

    def send_logs(self, rank):
        if rank in self.members:
            self.tell(events.Delivered(self.members[rank], SendLogs))

    def visit(self, number):
        if number in self.clients:
            self.tell(events.Left(self.clients.pop(number)))
        else:
            self.clients[number] = Watch(program=f"p{number}")
            self.tell(events.Came(self.clients[number]))

    def stop(self, number):
        self.tell(StopProgram(f"p{number}") if number else Stop())

    def reconfigure(self, _):
        if self.policy.phase == "run":
            self.up, self.told_to_start, self.address = set(), {}, None
            self.tell(events.Reconfigured(RayConfig(sizes={"num_cpus": 1})))

    def block(self, number):
        self.tell(Demand(pending=(NEVER,), stuck={f"p{number}": NEVER}, busy=True))

    def wait(self, number):
        self.pass_time([0.25, 1, 7, 30, TIMEOUT][number])

    def pass_time(self, seconds):
        self.now += seconds
        self.tell(events.Tick())

    def bring_up(self):
        self.stop_attempt()
        for step in (self.join, self.come_back, self.answer, self.start_gcs, self.start):
            for rank in range(len(self.hosts)):
                step(rank)
            self.pass_time(self.lag)
        return self


def is_requeued(policy, outcome, now, was_signalled=False):
    """As the head decides it."""
    counts = {"attempt": policy.attempt, "restarts": policy._settings.restarts}
    record = ClusterRecord(name="x", state="running", provider="slurm", created_at=0, started_at=0, **counts)
    concluded = policy.concluded(record, outcome, now, was_signalled=was_signalled)
    return isinstance(recovery.decide(concluded, recovery.Observation.of_a_gone_head(0)), recovery.Requeue)


def at_work(world):
    return sorted(member.name for member in world.up)


def until_it_ends(world, seconds):
    while not world.outcome and world.now < seconds:
        world.pass_time(1)
    return world.outcome


def steps(names):
    return st.lists(st.tuples(st.sampled_from(names), st.integers(0, 4)), min_size=10, max_size=60)


def play(world, chosen):
    for name, number in chosen:
        getattr(world, name)(number)
