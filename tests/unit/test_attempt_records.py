"""How a run keeps its name and counts its attempts from one requeue to the next."""

import pytest
from msgspec.structs import replace
from support.world import FAILURE

from rayrig._base.model.placement import Placement
from rayrig._base.model.status import Hours
from rayrig._base.settings import Settings
from rayrig._launchers import here
from rayrig._monitor.find import claim
from rayrig._run import records, verdict
from rayrig._run.agent_spec import AgentSpec
from rayrig._run.job import JobState
from rayrig._run.launch import Launch
from rayrig._run.outcome import Outcome
from rayrig._run.record import Attempt, ClusterRecord


def test_a_requeue_counts_as_an_attempt_only_if_there_was_one():
    record = ClusterRecord(name="x", state="running", provider="slurm", created_at=0, restarts=2)
    again = record.run_again(Outcome(125, "node-lost"), 1.5)
    queued = again.ended(Outcome(124, "time-limit"), is_provisional=True).requeued(1).requeued(2)
    assert again.may_follow(record.ended(Outcome(125, "node-lost"))) and not record.may_follow(again)
    assert (queued.attempt, [(it.reason, it.gpu_hours) for it in queued.attempts]) == (
        3,
        [("node-lost", 1.5), ("time-limit", None)],
    )


@pytest.mark.parametrize(
    ("fields", "counts"),
    [
        ({"id": "a", "started_at": 1}, True),
        ({"id": "a"}, False),
        ({"id": "a", "failure": FAILURE}, True),  # or one that always fails early would run for ever
        ({"id": ""}, True),  # of the first release
    ],
)
def test_a_job_that_ended_before_rayrig_had_begun_was_no_attempt(fields, counts):
    ended = ClusterRecord(name="x", state="ended", reason="preempted", provider="slurm", created_at=0, **fields)
    queued = ended.requeued(1)
    assert (queued.attempt, len(queued.attempts)) == (1 + counts, counts)


def test_restarts_run_out_though_the_state_folder_is_full(monkeypatch):
    def refuse(record):
        raise records.UnwritableError("No space left on device")

    first = ClusterRecord(id="a", name="x", state="running", provider="slurm", created_at=0, started_at=1)
    claim(first, must_be_stored=True)
    monkeypatch.setattr(records, "save", refuse)
    later = (claim(replace(first, state="starting", requeues=requeues), must_be_stored=False) for requeues in (1, 2, 3))
    assert [it.attempt for it in later] == [2, 3, 4]


def test_a_requeued_head_goes_on_with_the_hours_and_the_fruitless_attempts():
    fresh = ClusterRecord(id="a", name="x", state="running", provider="slurm", created_at=0, started_at=1)
    claim(replace(fresh, fruitless=2, hours=Hours(held=100)), must_be_stored=True)
    later = claim(replace(fresh, state="starting", requeues=1), must_be_stored=True)
    assert (later.fruitless, later.hours) == (2, Hours(held=100))


def test_a_time_limit_after_the_command_has_finished_changes_nothing():
    running = ClusterRecord(name="x", state="running", provider="slurm", created_at=0, restarts=2)
    finished = running.ended(Outcome(0, "finished"), is_provisional=True)
    assert verdict.settled(finished, JobState("over", outcome=Attempt(reason="time-limit"))).reason == "finished"


def run_in_a_script(monkeypatch, requeues, reason, *command, seed="", **options):
    """As a `rayrig run` in the user's own batch script. Returns its name, and the number of its attempt."""
    monkeypatch.setenv("SEED", seed)
    placement = Placement(provider="slurm", job_id="7", requeues=requeues, scheduler_client=("ask",))
    spec = here._recorded(AgentSpec.of(Launch.new(Settings(**options), command=command), placement=placement), ())
    record = claim(spec.record, must_be_stored=True)
    records.save(record.ended(Outcome(0, reason), started_at=1, is_provisional=reason != "finished"))
    return record.name, record.attempt


@pytest.mark.parametrize("skips_what_is_done", [False, True])
def test_each_turn_of_a_loop_goes_on_under_its_own_name(monkeypatch, skips_what_is_done):
    def turn(requeues, seed, reason):
        return run_in_a_script(monkeypatch, requeues, reason, "train", seed=seed, restarts=3)

    (first, _), (second, _) = turn(0, "1", "finished"), turn(0, "2", "time-limit")
    assert skips_what_is_done or turn(1, "1", "finished") == (first, 2)
    assert turn(1, "2", "finished") == (second, 2)
    third, attempt = turn(1, "3", "finished")
    assert third not in (first, second) and attempt == 1


@pytest.mark.parametrize("options", [{}, {"name": "x"}, {"restarts": 2}])
def test_attempts_are_counted_after_another_command_and_with_the_date_in_ones_own(monkeypatch, options):
    seen = []
    for requeues in range(3):
        run_in_a_script(monkeypatch, requeues, "finished", "python", "prepare.py", f"day{requeues}", **options)
        train = ("python", "train.py", f"day{requeues}")
        seen.append(run_in_a_script(monkeypatch, requeues, "time-limit", *train, **options | {"restarts": 2}))
    assert seen == [(seen[0][0], number) for number in (1, 2, 3)]
