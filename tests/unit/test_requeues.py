"""When a head allows or forbids the scheduler's own requeues."""

import asyncio
from types import SimpleNamespace

import pytest

from rayrig._agent.head.requeues import Requeues
from rayrig._base.model.placement import JobNews, Placement
from rayrig._base.settings import Settings
from rayrig._run.calls import AllowRequeue
from rayrig._run.record import Attempt, ClusterRecord, Route

SUBMITTED, OWN_SCRIPT = "slurm", "here"
RUNNING = JobNews(is_running=True, may_be_requeued=True)
BANNED = JobNews(is_running=True, may_be_requeued=False)
IN_GRACE = JobNews(is_running=True, is_preempted=True, may_be_requeued=True)
GONE = JobNews(is_running=False)


class Job:
    """It is its own scheduler client. `earlier` has the reasons for which it has been requeued."""

    def __init__(self, launcher, earlier=(), news=RUNNING, was_terminated=False, scheduler_client=("ask",), **settings):
        self.calls, self._news = [], news
        placement = Placement(provider="slurm", scheduler_client=scheduler_client, requeues=len(earlier))
        agent = SimpleNamespace(
            settings=Settings(**{"restarts": 2} | settings),
            spec=SimpleNamespace(placement=placement),
            was_terminated=was_terminated,
        )
        record = ClusterRecord(
            name="x",
            state="running",
            provider="slurm",
            created_at=0,
            route=Route(launcher=launcher, scheduler="slurm", job_id="7"),
            earlier=tuple(Attempt(reason=reason) for reason in earlier),
        )
        self.requeues = Requeues(agent, record, self, SimpleNamespace(is_preempted=bool(news and news.is_preempted)))

    async def ask(self):
        await asyncio.sleep(0)
        return self._news

    async def call(self, call):
        self.calls.append(call)

    insist = call


@pytest.mark.parametrize(
    ("launcher", "facts", "may_run_again", "calls"),
    [
        (SUBMITTED, {}, True, []),
        (SUBMITTED, {}, False, [AllowRequeue(False)]),
        (SUBMITTED, {"scheduler_client": ()}, False, []),
        (OWN_SCRIPT, {}, True, [AllowRequeue(True)]),
        (OWN_SCRIPT, {"earlier": ["time-limit"]}, False, []),
        (OWN_SCRIPT, {"restarts": 0, "earlier": ["time-limit"]}, False, []),
    ],
)
def test_what_the_scheduler_is_told_as_an_attempt_begins(launcher, facts, may_run_again, calls):
    job = Job(launcher, **facts)
    asyncio.run(job.requeues.begin_attempt(may_run_again=may_run_again))
    assert job.calls == calls


@pytest.mark.parametrize(
    ("launcher", "facts", "is_to_be_forbidden"),
    [
        (SUBMITTED, {}, False),
        (SUBMITTED, {"earlier": ["node-lost"]}, True),
        (SUBMITTED, {"earlier": ["preempted"], "restarts": 0}, False),
        (SUBMITTED, {"earlier": ["preempted"], "news": GONE}, False),
        (SUBMITTED, {"earlier": ["preempted"], "news": None}, True),
        (SUBMITTED, {"earlier": ["preempted"], "news": None, "was_terminated": True}, False),
        (SUBMITTED, {"news": IN_GRACE}, True),
        (SUBMITTED, {"news": IN_GRACE, "was_terminated": True}, False),
        (OWN_SCRIPT, {"earlier": ["node-lost"]}, False),
        (OWN_SCRIPT, {"earlier": ["preempted"]}, True),
        (OWN_SCRIPT, {"earlier": ["preempted"], "news": IN_GRACE}, False),  # the rest of the script needs it
    ],
)
def test_whether_a_requeue_would_undo_the_end(launcher, facts, is_to_be_forbidden):
    assert asyncio.run(Job(launcher, **facts).requeues.would_undo_the_end()) == is_to_be_forbidden


@pytest.mark.parametrize("news", [BANNED, RUNNING, None])
def test_a_command_that_ends_at_once_puts_back_only_a_ban_that_it_is_lifting(news):
    requeues = Job(OWN_SCRIPT, ["finished"], news).requeues

    async def both_at_once():
        return await asyncio.gather(requeues.begin_attempt(may_run_again=True), requeues.would_undo_the_end())

    assert asyncio.run(both_at_once()) == [None, news is BANNED]
