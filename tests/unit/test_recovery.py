"""Whether a run goes again: all who watch it, around a scheduler that is away at times and loses its answers.

The store, the follower, `down` and the decision are the product's own. The processes inside the job are played here.
"""

import asyncio
import errno
import itertools
import socket
import time
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from support.world import TIMES

from rayrig._agent import standby
from rayrig._base.errors import NoAnswerError, RayrigError
from rayrig._base.host import commands
from rayrig._base.host.steady import steady_time
from rayrig._base.model.placement import Placement
from rayrig._base.settings import Settings
from rayrig._launchers import down
from rayrig._monitor import find
from rayrig._monitor.follow import Follower
from rayrig._providers import schedulers
from rayrig._providers.protocol import Scheduler
from rayrig._run import records, recovery, run_log, transitions
from rayrig._run.agent_spec import AgentSpec
from rayrig._run.calls import Requeue
from rayrig._run.job import JobState
from rayrig._run.launch import Launch
from rayrig._run.outcome import CUT_SHORT, Outcome
from rayrig._run.record import Attempt, Contact, Route

ROUTE = Route(launcher="slurm", scheduler="slurm", job_id="7")
OUTCOMES = [Outcome(0, "finished"), Outcome(3, "failed"), Outcome(125, "node-lost"), Outcome(124, "time-limit")]
NAMES = (f"run{number}" for number in itertools.count())


class Site(Scheduler):
    """One job of two nodes, its scheduler, and all who watch it. A step that makes no sense just then does nothing."""

    def __init__(self, restarts):
        Site.latest = self
        self.launch = Launch.new(Settings(on="slurm", restarts=restarts), next(NAMES))
        queued = replace(records.new(self.launch, "slurm", state="queued", route=ROUTE), supervisor=None)
        records.save(queued)
        self.followers = [Follower(queued), Follower(queued)]
        self.job, self.is_away, self.loses_an_answer = JobState("queued"), False, False
        self.head = self.standby = None  # each is the record that it holds, while it lives
        self.attempts, self.is_final = 0, False

    @property
    def record(self):
        return records.load(self.launch.name)

    # The scheduler

    def states(self, routes):
        return [JobState("unknown", "away") if self.is_away else self.job]

    def requeue(self, route, at_fault, *, unless_ended=False):
        self._hear()
        if self.job.phase == "queued":
            raise RayrigError("it is pending")
        if self.job.phase == "running" or not unless_ended:
            self.job, self.head, self.standby = JobState("queued", requeues=self.job.requeues + 1), None, None
        self._answer()
        return True

    def cancel(self, route, signal=None):
        self._hear()
        self._end_job(143, "cancelled")
        self._answer()

    def _hear(self):
        if self.is_away:
            raise NoAnswerError("away")

    def _answer(self):
        was_lost, self.loses_an_answer = self.loses_an_answer, False
        if was_lost:
            raise NoAnswerError("timed out")

    def _end_job(self, status, reason=None):
        if self.job.phase != "over":
            outcome = Attempt(exit_status=status, reason=reason)
            self.job = JobState("over", requeues=self.job.requeues, outcome=outcome)
            self.head = self.standby = None

    # Steps

    def go_away(self, number):
        self.is_away = number == 0

    def lose_an_answer(self, _):
        self.loses_an_answer = True

    def start(self, _):
        if self.job.phase != "queued" or self.is_away:
            return
        self.job = JobState("running", requeues=self.job.requeues)
        record = records.new(self.launch, "slurm", route=ROUTE, requeues=self.job.requeues)
        try:
            record = find.claim(replace(record, supervisor=None), must_be_stored=True)
        except RayrigError:
            self._end_job(1)
            return
        assert not self.is_final, "a run that had ended for good runs again"
        self.attempts += 1
        self.head = self.standby = records.save(replace(record, state="running", started_at=1, hosts=("n0", "n1")))

    def end_the_attempt(self, number):
        if self.head and self.head.state == "running":
            outcome = OUTCOMES[number]
            self.head = records.save(self.head.ended(outcome, is_provisional=outcome.reason in CUT_SHORT))
            self.is_final |= outcome.reason not in CUT_SHORT

    def let_the_head_act(self, _):
        if self.head and self.head.state == "ended" and self._act(self.head, self.head.requeues, is_head_gone=True):
            self.head = None

    def kill_the_head(self, _):
        self.head = None

    def lose_the_host(self, _):
        if self.job.phase == "running":
            self.head, self.job = None, self.job._replace(lost_host="n0")

    def end_the_script(self, _):
        if self.job.phase == "running" and not (self.head or self.job.lost_host or self.is_away):
            record = self.record
            self._end_job(record.exit_status if record.state == "ended" else 137)

    def let_the_standby_act(self, _):
        """It has heard nothing from the head, not even its last word."""
        if self.standby and not self.head:
            self._act(self.record, self.standby.requeues, is_head_gone=not self.job.lost_host)

    def kill_the_standby(self, _):
        self.standby = None

    def look(self, number):
        follower = self.followers[number % 2]
        follower.seen = follower._asked(records.latest(follower.seen.record))

    def follow(self, number):
        self.look(number)
        self.followers[number % 2]._recover()

    def act_on_an_old_look(self, number):
        self.followers[number % 2]._recover()

    def replace_a_follower(self, number):
        self.followers[number % 2] = Follower(self.record)

    def down(self, _):
        if not (self.is_away or self.loses_an_answer or self.is_final):
            if self.head and self.head.state == "running":
                records.save(self.head.ended(Outcome(143, "cancelled"), is_cancelled=True))
            down.stop(self.record)
            self.is_final = True

    def _act(self, record, attempt, is_head_gone):
        """As a process in the job does. False if it has had no answer, and will ask again."""
        job = JobState("running", requeues=attempt, lost_host="" if self.is_away else self.job.lost_host)
        try:
            match recovery.decide(record, recovery.Observation(job, is_head_gone)):
                case recovery.Requeue(at_fault):
                    transitions.end(record, Outcome.of_a_lost_head(), is_provisional=True)
                    self.requeue(ROUTE, at_fault, unless_ended=True)
                case recovery.Cancel(outcome):
                    transitions.end(record, outcome)
                    self.cancel(ROUTE)
        except NoAnswerError:
            return False
        return True

    def settle(self):
        """The faults cease, and each attempt that still runs goes to its end."""
        self.is_away = self.loses_an_answer = False
        steps = (self.follow, self.let_the_standby_act, self.start, self.end_the_attempt, self.let_the_head_act)
        for step in (*steps, self.end_the_script) * 4:
            step(0)
        self.follow(0)


STEPS = [
    *("start", "start", "end_the_attempt", "let_the_head_act", "end_the_script", "let_the_standby_act"),
    *("look", "follow", "act_on_an_old_look", "replace_a_follower", "down"),
    *("go_away", "lose_an_answer", "kill_the_head", "lose_the_host", "kill_the_standby"),
]


@settings(max_examples=300 * TIMES, suppress_health_check=[HealthCheck.function_scoped_fixture])
@example(1, [(it, 0) for it in ("start", "kill_the_head", "end_the_script", "down")])
@given(st.integers(0, 3), st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 3)), min_size=8, max_size=40))
def test_a_run_goes_again_just_when_it_is_owed_that_and_nothing_is_held_for_ever(monkeypatch, restarts, steps):
    monkeypatch.setattr(schedulers, "named", lambda name: Site.latest)
    site = Site(restarts)
    for name, number in steps:
        getattr(site, name)(number)
    site.settle()
    assert (site.job.phase, site.record.is_over, site.followers[0].has_gone_quiet) == ("over", True, True)
    assert site.attempts <= restarts + 1
    assert site.is_final or site.attempts == restarts + 1, "it was cut short with restarts left"
    records.withdraw(site.record)


def running(**fields):
    record = records.new(Launch.new(Settings(restarts=1), "x"), "slurm", state="running", route=ROUTE, started_at=1)
    return replace(record, hosts=("n0", "n1"), **fields)


@pytest.mark.parametrize(
    ("record", "seen", "step"),
    [
        ({}, {}, recovery.Requeue(("n0",))),
        ({}, {"is_record_current": False}, recovery.Wait()),
        ({}, {"is_cancelled": True}, recovery.Conclude()),
        ({"attempt": 2}, {}, recovery.Conclude()),
        ({"state": "starting"}, {}, recovery.Conclude()),
        ({"requeues": 1}, {}, recovery.Wait()),
        ({"state": "ended", "reason": "finished"}, {}, recovery.Conclude()),
        ({"state": "ended", "reason": "stalled"}, {}, recovery.Conclude()),
        ({"state": "ended", "reason": "stalled", "is_stall_curable": True}, {}, recovery.Requeue()),
    ],
)
def test_what_follows_when_the_head_has_gone(record, seen, step):
    assert recovery.decide(running(**record), recovery.Observation.of_a_gone_head(0)._replace(**seen)) == step


def test_the_log_keeps_its_latest_entries_and_outlives_an_unfinished_line(monkeypatch):
    monkeypatch.setattr(run_log, "LARGEST_FILE", 1000)
    record = records.save(running())
    for number in range(100):
        run_log.note(record, "Call", str(number))
    with (records.folder_of("x") / "events.jsonl").open("a") as file:
        file.write('{"version": 1, "ki')
    kept = [int(it.text) for it in run_log.read("x")]
    assert 5 < len(kept) < 25 and kept == list(range(100 - len(kept), 100))


def test_a_record_shows_its_settings_without_secrets():
    secret = {"env": {"a": "hush"}, "setup": ("login hush",), "sbatch": ("--export=ALL,KEY=hush", "--qos=long")}
    record = records.new(
        Launch.new(Settings(wrap="run https://me:hush@images/x --password hush", restarts=2, **secret)), "slurm"
    )
    assert "hush" not in str(record) and {"--restarts=2", "--sbatch=--qos=long"} <= {*record.settings}


@pytest.mark.parametrize(("outcome", "calls"), [(Outcome(0, "finished"), []), (None, [Requeue(("n0",))])])
def test_a_standby_that_has_missed_the_heads_last_word_reads_the_record_first(monkeypatch, outcome, calls):
    async def insist(_, call, record):
        made.append(call)

    told, made = running(), []
    records.save(told.ended(outcome) if outcome else told)
    monkeypatch.setattr(standby.SchedulerClient, "insist", insist)
    spec = AgentSpec.of(Launch.new(Settings()), "worker", placement=Placement(scheduler_client=("ask",)))
    agent = SimpleNamespace(spec=spec, settings=spec.settings, was_signalled=False)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        head = Contact(addresses=("127.0.0.1",), ports=(closed.getsockname()[1],), key="k", secret="s")
        asyncio.run(standby.stand_in(agent, told, head, lambda: False))
    assert made == calls


def test_setting_the_hosts_clock_moves_no_limit(monkeypatch):
    before = steady_time()
    monkeypatch.setattr(time, "time", lambda: before + 3600)
    assert before <= steady_time() < time.time()


def test_a_login_node_that_cannot_fork_just_now_has_given_no_answer(monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EAGAIN, "Resource temporarily unavailable")

    monkeypatch.setattr(commands.subprocess, "run", refuse)
    with pytest.raises(NoAnswerError, match="cannot run squeue"):
        commands.run(["squeue"])
