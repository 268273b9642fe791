"""The store of records."""

import asyncio
import json
import multiprocessing
import shutil
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from rayrig import RayrigError
from rayrig._agent.process.recorder import Recorder
from rayrig._base.settings import Settings
from rayrig._monitor.find import claim
from rayrig._run import records
from rayrig._run.launch import Launch
from rayrig._run.outcome import Outcome
from rayrig._run.record import Route

# Users have stored this; it must open in every later release.
VERSION_1 = """{"version": 1, "name": "lab", "state": "running", "provider": "ssh", "created_at": 1.5, "nodes": 2,
"host": "far", "route": {"launcher": "here", "start_agent": ["python"]}, "ray_address": "127.0.0.1:2",
"contact": {"addresses": ["127.0.0.1"], "ports": [1], "key": "k", "secret": "s3cret"}}"""
FINISHED = Outcome(0, "finished")


def store(text, name="lab"):
    path = records.folder_of(name) / "record.json"
    path.parent.mkdir(parents=True)
    path.write_text(text)


def new(name="x", **fields):
    return records.new(Launch.new(Settings(), name), "local", **fields)


def job(number):
    return Route(launcher="slurm", scheduler="slurm", job_id=number)


def test_version_1_opens_whole():
    store(VERSION_1)
    record = records.load("lab")
    assert (record.nodes, record.route.start_agent, record.contact.secret) == (2, ("python",), "s3cret")
    assert "s3cret" not in repr(record)


@pytest.mark.parametrize(
    ("text", "said"),
    [('{"version": 2}', "newer rayrig"), ("{", "not a readable"), ("[" * 99999, "not a readable")],
    ids=range(3),
)
def test_a_bad_record_is_named_and_hides_no_other(text, said):
    store(text, "bad")
    store(VERSION_1)
    (good,), (problem,) = records.load_all()
    assert good.name == "lab"
    assert said in str(problem)


def test_a_name_cannot_leave_the_store():
    with pytest.raises(RayrigError, match="not a cluster's name"):
        records.load("../other")


def try_names(names, together, won):
    for name in names:
        together.wait(60)
        try:
            won.put(claim(new(name), must_be_stored=True).name)
        except RayrigError as error:
            won.put(error.message)
    together.wait(60)  # a claim lasts as long as its process


def test_of_many_who_want_a_name_one_gets_it_whether_it_is_new_used_or_littered():
    names = [f"{kind}{number}" for kind in ("new", "used", "littered") for number in range(8)]
    for name in names[8:16]:
        records.save(new(name).ended(FINISHED))
    for name in names[16:]:
        (records.folder_of(name) / "logs").mkdir(parents=True)
    forks = multiprocessing.get_context("fork")
    together, won = forks.Barrier(4), forks.Queue()
    rivals = [forks.Process(target=try_names, args=(names, together, won)) for _ in range(4)]
    for rival in rivals:
        rival.start()
    outcomes = [won.get(timeout=60) for _ in range(4 * len(names))]
    for rival in rivals:
        rival.join()
    assert sorted(outcomes) == sorted([*names, *[f"there is already a cluster named {name}" for name in names] * 3])
    assert sum(record.reason == "finished" for record in records.load_all()[0]) == 8


@given(st.permutations(range(8)))
def test_states_only_move_forward_in_whatever_order_their_writers_come(order):
    first = new(f"x{''.join(map(str, order))}", state="queued")
    queued = replace(first, route=job("7"))
    again = queued.requeued(1)
    life = [first, queued, replace(queued, state="running"), queued.ended(FINISHED, is_provisional=True), again]
    life += [replace(again, state="starting"), again.ended(None), again.ended(FINISHED)]
    for count, place in enumerate(order, start=1):
        assert records.save(life[place]) == records.load(first.name) == life[max(order[:count])]
    assert records.save(again.ended(Outcome(1, "failed"))).reason == "finished"


def test_a_record_belongs_to_one_run_and_one_job():
    ours = records.save(new(route=job("7")))
    for other in (new(route=job("7")), replace(ours, route=job("8"))):
        assert records.update(other, lambda it: it.ended(FINISHED)).state == "ended"
        with pytest.raises(records.UnwritableError, match="another cluster has the name"):
            records.save(other.ended(FINISHED))
        records.withdraw(other)
    assert records.load("x") == ours


def test_a_job_takes_over_its_queued_record_and_keeps_its_attempts_apart():
    route = {"launcher": "slurm", "scheduler": "slurm", "job_id": "7"}
    queued = {"version": 1, "name": "x", "state": "queued", "provider": "slurm", "created_at": 1.5, "route": route}
    store(json.dumps(queued | {"id": "1"}), "x")
    inside = Route(job_id="7", scheduler="slurm")
    first = claim(replace(new(route=inside), id="1"), must_be_stored=True)
    assert (first.created_at, first.route.is_submitted) == (1.5, True)
    records.save(first.ended(Outcome(143, "cancelled"), is_provisional=True, gpu_hours=2, started_at=2))
    claim(replace(new(route=inside, requeues=1), id="1"), must_be_stored=True)
    assert [(it.reason, it.gpu_hours) for it in records.load("x").attempts] == [("preempted", 2), (None, None)]


def test_a_run_that_is_set_aside_takes_its_logs_along():
    logs = records.folder_of("x") / "logs"
    records.save(new().ended(FINISHED, logs=str(logs)))
    logs.mkdir()
    claim(new(), must_be_stored=True)
    old, _ = records.load_all()[0]
    assert old.logs == str(records.folder_of(old.name) / "logs") != str(logs)


def test_the_latest_runs_are_kept_and_fewer_with_logs(monkeypatch):
    monkeypatch.setattr(records, "RUNS_KEPT", 3)
    monkeypatch.setattr(records, "RUNS_KEPT_WITH_LOGS", 1)
    records.save(new("living"))
    for name, ended_at in (("long", 9), ("a", 1), ("b", 2), ("c", 3)):
        logs = records.folder_of(name) / "logs"
        records.save(new(name).ended(FINISHED, ended_at=ended_at, logs=str(logs)))
        logs.mkdir()
    records.forget_old()
    kept = {it.name: (bool(it.logs), (records.folder_of(it.name) / "logs").exists()) for it in records.load_all()[0]}
    assert kept == {"living": (False, False), "long": (True, True), "b": (False, False), "c": (False, False)}


def test_an_old_run_with_output_leaves_the_list_and_is_still_found_by_its_name(monkeypatch):
    monkeypatch.setattr(records, "RUNS_KEPT", 1)
    monkeypatch.setattr(records, "RUNS_KEPT_WITH_LOGS", 1)
    outputs = {"thesis": "stdout.log", "tasks": "logs/n1/worker-1.out", "silent": "logs/n1/raylet.out", "new": "x"}
    for ended_at, (name, file) in enumerate(outputs.items(), start=1):
        records.save(new(name).ended(FINISHED, ended_at=ended_at, logs=str(records.folder_of(name) / "logs")))
        (path := records.folder_of(name) / file).parent.mkdir(parents=True, exist_ok=True)
        path.write_text("93")
    records.forget_old()
    assert [it.name for it in records.load_all()[0]] == ["new"]
    assert [name for name in outputs if records.load(name)] == ["thesis", "tasks", "new"]
    assert [(records.folder_of(name) / outputs[name]).read_text() for name in ("thesis", "tasks")] == ["93", "93"]
    archive = records.folder_of("thesis").parent
    claim(new("thesis"), must_be_stored=True)
    assert [it.read_text() for it in archive.glob("thesis.*/stdout.log")] == ["93"]
    assert [it.name for it in records.load_all()[0]] == ["new", "thesis"]


def test_only_what_must_be_found_again_needs_a_state_folder(monkeypatch):
    monkeypatch.setenv("RAYRIG_HOME", "/dev/null/state")
    record = new()
    assert claim(record, must_be_stored=False) == record
    with pytest.raises(RayrigError, match="/dev/null/state"):
        claim(record, must_be_stored=True)


def test_a_hanging_state_folder_holds_up_nothing_and_one_that_vanished_is_written_again(monkeypatch):
    answers, save = threading.Event(), records.save
    monkeypatch.setattr(records, "save", lambda record: answers.wait(60) and save(record))

    async def scenario():
        recorder = Recorder(new(), "here")
        running = asyncio.create_task(recorder.run())
        recorder.note(state="running")
        await recorder.stored(0.01)
        assert records.load("x") is None
        answers.set()
        await recorder.stored(60)
        shutil.rmtree(records.folder_of("x").parents[1])
        while not records.exists("x"):
            await asyncio.sleep(0.05)
        running.cancel()

    asyncio.run(asyncio.wait_for(scenario(), 60))
    assert records.load("x").state == "running"
