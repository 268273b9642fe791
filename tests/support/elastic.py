"""A head's policy among nodes that come and go: a scheduler with a slow queue, and Ray with work of one node each."""

import random
from collections import Counter

from rayrig._agent.policy import events
from rayrig._agent.policy.lifecycle import Policy
from rayrig._agent.policy.members import Member
from rayrig._base.model.failure import Failure
from rayrig._base.model.node import Demand, Drain, Drained, GcsUp
from rayrig._base.model.placement import Placement
from rayrig._base.model.status import NodeStatus
from rayrig._base.settings import Settings
from rayrig._run.agent_spec import AgentSpec
from rayrig._run.launch import Launch
from rayrig._run.outcome import Outcome
from rayrig._transport.tcp.messages import Check, Checked, HoldingJob, Join, Stop, Up

STATUS = NodeStatus(host="", address="", cpus=1, memory=1)
GONE = Failure(phase="run", host="somewhere", cause="gone")


class Site:
    def __init__(self, nodes=1, scheduler="slurm", waits=(0, 0), seed=0, limit=None, **options):
        hosts, self._is_slurm = tuple(f"n{number}" for number in range(nodes)), scheduler == "slurm"
        calls = {
            "scheduler_client": ("scheduler_client",) * self._is_slurm,
            "node_provider": ("node_provider",) * ("max_nodes" in options),
        }
        placement = Placement(size=nodes, hosts=hosts, job_id="0", scheduler=scheduler, **calls)
        self.now, self.work, self.busy = 0.0, 0, set()
        self.policy = Policy(
            AgentSpec.of(Launch.new(Settings(**options), command=("job",)), placement=placement), "n0", 0
        )
        self.calls, self.actions, self.outcome = Counter(), [], None
        self.queued, self.held = {}, {}  # by launch: when it starts, and its nodes; by job: its hosts
        self.refusal = self.shrink_trouble = None
        self.added_nodes_fit = True
        self.came = self.node_seconds = 0
        self._random, self._waits, self._limit = random.Random(seed), waits, limit
        self._news, self._idle_since, self._draining = [], {}, set()
        self._start("0", "", hosts)
        self.policy.seat_the_head(self._news[0].member)
        self._news[0] = events.Tick()
        self._settle()

    @property
    def nodes_held(self):
        return sum(map(len, self.held.values()))

    def all(self, kind):
        return [action for action in self.actions if isinstance(action, kind)]

    def pass_time(self, seconds, step=1):
        for _ in range(int(seconds / step)):
            self.now += step
            self.node_seconds += self.nodes_held * step
            for launch in [it for it, (starts_at, _) in self.queued.items() if starts_at <= self.now]:
                nodes = self.queued.pop(launch)[1]
                nodes = self._random.randint(-(-nodes // 2), nodes) if self._is_slurm else nodes
                self._start(launch, launch, [f"a{self.came + number}" for number in range(nodes)])
                self.came += nodes
            self._settle()
            self._news += [self._demand(), events.Tick()]
            self._settle()
        return self

    def tell(self, event):
        self._news.append(event)
        self._settle()

    def _start(self, job, launch, hosts):
        self.held[job] = {*hosts}
        for host in hosts:
            is_first, left = host == hosts[0], self._limit if launch else None
            shape = {"nodes": len(hosts), "is_first": is_first, "can_shrink": self._is_slurm, "seconds_left": left}
            held_by = HoldingJob(job=job, node=host, launch=launch, **shape)
            self._news.append(events.Joined(Member(Join(host=host, machine=host, added=bool(launch), held_by=held_by))))

    def _demand(self):
        """Work stays where it is."""
        nodes = [it.name for it in self.policy.members.nodes if it.name not in self._draining]
        self.busy = {
            *sorted(nodes if self.added_nodes_fit else nodes[:1], key=lambda it: it not in self.busy)[: self.work]
        }
        self._idle_since = {it: self._idle_since.get(it, self.now) for it in nodes if it not in self.busy}
        idle = {name: self.now - since for name, since in self._idle_since.items()}
        return Demand(busy_nodes=(*self.busy,), idle_nodes=idle, nodes_wanted=self.work - len(self.busy))

    def _settle(self):
        while self._news:
            news, self._news = self._news, []
            for action in (action for event in news for action in self.policy.decide(event, self.now)):
                self.actions.append(action)
                self._news += self._answer(action) or []

    def _answer(self, action):
        members = self.policy.members
        self.calls[type(action)] += isinstance(
            action, events.AddNodes | events.LookAtJobs | events.CancelJobs | events.Shrink
        )
        match action:
            case events.StartNode(member):
                started = events.Started(member, Up(member.name, "head", STATUS))
                return [GcsUp("head"), started] if member is members.head else [started]
            case events.Send(member, Check()):
                return [events.Answered(member, Checked())]
            case events.AddNodes(launch, _) if self.refusal:
                return [events.JobOver(launch, self.refusal)]
            case events.AddNodes(launch, nodes):
                self.queued[launch] = self.now + self._random.uniform(*self._waits), nodes
                return [events.JobSubmitted(launch, launch, nodes)]
            case events.CancelJobs(launches):
                self.queued = {launch: it for launch, it in self.queued.items() if launch not in launches}
            case Drain(names, None):
                return [Drained(names, dict.fromkeys(self.busy.intersection(names), "it is in use"))]
            case Drain(names):
                self._draining.update(names)
                return [events.Lost(members.present[name], GONE, stays=True) for name in names]
            case events.Send(Member(is_leaving=True) as member, Stop()):
                assert member.name not in self.busy or member.name in self._draining
                if member.join.held_by.is_first:
                    assert self.held.pop(member.join.held_by.job).isdisjoint(members.present)
            case events.Shrink(job, nodes):
                assert members.present.keys().isdisjoint(nodes)
                self.held.get(job, set()).difference_update(() if self.shrink_trouble else nodes)
                return [events.Shrunk(self.shrink_trouble)]
            case Outcome():
                self.outcome = action
        return None
