"""The preflight and the health check: what a node finds wrong with its GPUs, and what the policy does about it."""

import asyncio
import threading

import pytest
from support import machines
from support.running import PATIENCE
from support.world import JOB, TIMEOUT, World, at_work, play, until_it_ends

from rayrig._agent.node import checkup
from rayrig._agent.node.inspection import Inspection
from rayrig._agent.policy import events
from rayrig._agent.policy.lifecycle import ANSWER_SECONDS
from rayrig._base.model.placement import JobNews, Placement
from rayrig._base.settings import Settings
from rayrig._gpus.health import named
from rayrig._ray import interpreter
from rayrig._run.agent_spec import AgentSpec
from rayrig._run.launch import Launch
from rayrig._run.outcome import Outcome
from rayrig._transport.tcp.messages import Check, Checked, Share


def test_the_preflight_swaps_a_bad_node_for_a_spare_or_names_it():
    world = World(3, spares=1)
    world.faults = {0: ("errors",), 1: ("held",)}
    assert at_work(world.bring_up()) == ["n0", "n2"]
    said = ["warning: n0: errors; no spare can take its place", "warning: n1: held; it is left out"]
    assert [it.text for it in world.all(events.Say)] == said


@pytest.mark.parametrize(("then", "runs_again"), [("answer", False), ("kill", True), ("visit", True)])
def test_a_failure_is_the_programs_own_only_if_all_nodes_answer(then, runs_again):
    world = World(2, restarts=1).bring_up()
    world.end_command(3)
    world.answer(0)
    getattr(world, then)(1)
    outcome = until_it_ends(world, ANSWER_SECONDS + 1)
    assert (outcome, bool(world.all(events.StopAttempt))) == (
        (None, True) if runs_again else ((3, "failed", None), False)
    )


def fails_of_gpus_on(ranks, world):
    play(world, [*(("break_a_gpu", rank) for rank in ranks), ("end_command", 3)])
    play(world, [("answer", rank) for rank in reversed(range(4))])
    world.pass_time(2)
    return world


@pytest.mark.parametrize("job", [JOB, None])
def test_a_failure_after_a_gpu_has_broken_is_the_nodes_and_a_spare_takes_over(job):
    world = fails_of_gpus_on([1], World(3, job=job, spares=1, restarts=1).bring_up())
    assert [it.outcome.failure.host for it in world.all(events.StopAttempt)] == ["n1"]
    assert at_work(world.bring_up()) == ["n0", "n2"]


@pytest.mark.parametrize(("ranks", "spares"), [([1], 0), ([0], 1), ([0, 1], 1), ([1, 2], 1)])
def test_a_batch_job_leaves_broken_gpus_that_spares_cannot_replace(ranks, spares):
    world = fails_of_gpus_on(ranks, World(4, job=JOB, spares=spares, restarts=1).bring_up()).bring_up()
    assert (world.outcome.reason, world.is_requeued) == ("node-lost", True)
    assert world.policy.at_fault == {f"n{rank}" for rank in ranks}


@pytest.mark.parametrize(
    "then",
    [
        [("end_command", 3), ("answer", 1), ("lose_ray", 2)],
        [("end_command", 3), ("lose_ray", 2), ("answer", 1)],
        [("lose_ray", 2)],
    ],
)
def test_a_broken_gpu_is_left_whenever_another_node_is_lost(then):
    world = World(3, job=JOB, restarts=5).bring_up()
    play(world, [("break_a_gpu", 1), *then])
    assert (world.bring_up().is_requeued, world.policy.at_fault) == (True, {"n1", "n2"})


@pytest.mark.parametrize("has_old_errors", [False, True])
@pytest.mark.parametrize("has_new_errors", [False, True])
def test_an_agent_that_is_started_again_cannot_hide_a_gpu_that_has_broken(has_old_errors, has_new_errors):
    world = World(2, job=JOB, restarts=5)
    play(world, [("break_a_gpu", 1)] * has_old_errors)
    play(world.bring_up(), [*[("break_a_gpu", 1)] * has_new_errors, ("kill", 1)])
    assert (world.bring_up().is_requeued, world.policy.attempt) == ((True, 1) if has_new_errors else (False, 2))


@pytest.mark.parametrize("then", ["visit", "lose_ray", "kill"])
def test_a_spare_with_faults_is_no_answer_to_a_broken_gpu(then):
    world = World(3, job=JOB, spares=1, restarts=5)
    world.faults[2] = ("errors",)
    play(world.bring_up(), [("break_a_gpu", 1), ("end_command", 3), ("answer", 1), (then, 1), ("answer", 0)])
    world.pass_time(2)
    world.bring_up()  # the spare's answer has a lost agent started again
    assert (world.bring_up().is_requeued, world.policy.at_fault) == (True, {"n1"})


def running_without_its_spares(spares=1, **options):
    world = World(2 + spares, job=JOB, spares=spares, restarts=5, **options)
    world.join(1)
    world.pass_time(TIMEOUT)
    play(world, [("answer", 0), ("answer", 1), ("wait", 2), ("start_gcs", 0), ("start", 0), ("start", 1)])
    assert world.is_running
    return world


def with_a_late_spare(faults):
    world = running_without_its_spares(min_nodes=1)
    world.faults[2] = faults
    play(world, [("join", 2), ("answer", 2), ("kill", 1), ("start", 2)])
    return world


def said_of_errors(world):
    return [it.text for it in world.all(events.Say) if "errors" in it.text]


def test_a_spare_that_comes_late_is_checked_before_it_joins():
    world = with_a_late_spare(("errors",))
    assert at_work(world) == ["n0"] and said_of_errors(world) == ["warning: n2: errors; it is left out"]
    world = with_a_late_spare(())
    assert at_work(world) == ["n0", "n2"]
    world.break_a_gpu(2)
    world.lose_ray(0)
    play(world, [("stop_attempt", 0), ("answer", 2)])
    assert "n2" in world.policy.at_fault


@pytest.mark.parametrize(
    ("spares", "joins", "outcome"), [(1, "n2", "no spare can take its place"), (2, "n3", "it is left out")]
)
def test_a_spare_that_has_not_answered_is_the_last_choice(spares, joins, outcome):
    world = running_without_its_spares(spares, min_nodes=1)
    play(world, [("break_a_gpu", 2), ("join", 2), *[("join", 3), ("answer", 3)] * (spares - 1), ("kill", 1)])
    play(world, [("start", 2), ("start", 3), ("answer", 2)])
    assert (at_work(world), said_of_errors(world)) == (["n0", joins], [f"warning: n2: errors; {outcome}"])


def test_a_nodes_faults_are_named_once_in_each_attempt():
    world = running_without_its_spares()
    play(world, [("break_a_gpu", 2), ("lose_ray", 1), ("join", 2), ("answer", 2)])
    assert said_of_errors(world) == []  # nothing is chosen yet
    world.bring_up().tell(events.Answered(world.members[2], Checked(("more errors",))))  # it was asked twice
    assert said_of_errors(world) == ["warning: n2: errors; it is left out"]
    world.lose_ray(1)
    assert said_of_errors(world.bring_up()) == ["warning: n2: errors; it is left out"] * 2


def test_nothing_is_said_of_a_node_that_answers_after_it_was_sent_away():
    world = World(3, spares=1)
    play(world, [("break_a_gpu", 1), ("join", 1), ("join", 2), ("answer", 0), ("answer", 2)])
    world.pass_time(ANSWER_SECONDS)
    world.answer(1)
    assert (at_work(world.bring_up()), said_of_errors(world)) == (["n0", "n2"], [])


def test_a_broken_gpu_that_has_caused_a_stall_is_left():
    world = World(2, job=JOB, restarts=5).bring_up()
    world.break_a_gpu(1)
    world.tell(events.StacksShown(Outcome(125, "stalled")))
    assert (world.bring_up().is_requeued, world.policy.at_fault) == (True, {"n1"})


@pytest.mark.parametrize("then", ["visit", "kill"])
def test_a_gpu_that_is_back_by_the_preflight_gives_way_to_a_spare_once(then):
    world = fails_of_gpus_on([1], World(3, job=JOB, spares=1, restarts=5).bring_up())
    play(world, [(then, 1)])
    world.faults.clear()
    assert at_work(world.bring_up()) == ["n0", "n2"]
    world.kill(2)
    assert at_work(world.bring_up()) == ["n0", "n1"]


@pytest.mark.parametrize("mishap", ["kill", "break_a_gpu"])
def test_a_batch_job_leaves_a_broken_gpu_if_the_spare_fails_too(mishap):
    world = fails_of_gpus_on([1], World(3, job=JOB, spares=1, restarts=5).bring_up())
    play(world, [(mishap, 2), ("stop_attempt", 0), *(("answer", rank) for rank in range(3))])
    until_it_ends(world, world.now + ANSWER_SECONDS + 1)
    assert (world.is_requeued, world.policy.at_fault) == (True, {"n1", "n2"})


def test_without_a_queue_a_broken_gpu_gets_one_more_try():
    world = World(2, job=JOB, restarts=5).bring_up()
    world.tell(JobNews(ends_at=1000, is_a_batch_job=False))
    assert at_work(fails_of_gpus_on([1], world).bring_up()) == ["n0", "n1"]
    assert (fails_of_gpus_on([], world).outcome, world.policy.attempt) == ((3, "failed", None), 2)


def test_a_lost_agent_is_started_again_rather_than_use_a_spare_with_faults():
    world = World(3, spares=1, restarts=1)
    world.faults = {2: ("errors",)}
    world.bring_up().kill(1)
    world.stop_attempt()
    world.answer(2)
    assert at_work(world.bring_up()) == ["n0", "n1"]


def answers_the_preflight(world, rank, **findings):
    world.asked.pop(world.members[rank])
    world.tell(events.Answered(world.members[rank], Checked(**findings)))


def at_the_second_preflight(size, **options):
    world = World(size, restarts=5, **options).bring_up()
    play(world, [("lose_ray", 1), ("stop_attempt", 0)])
    return world


@pytest.mark.parametrize("job", [JOB, None])
@pytest.mark.parametrize("rank", [0, 1])
def test_a_run_never_goes_on_with_fewer_gpus(job, rank):
    world = at_the_second_preflight(2, job=job)
    answers_the_preflight(world, rank, faults=("a GPU has gone",), has_lost_gpus=True)
    world.bring_up()
    assert world.outcome.status and len(world.all(events.Run)) == 1 and f"n{rank}" in world.policy.at_fault
    assert world.is_requeued or not job
    assert any(f"n{rank}" in it.text and "fewer GPUs" in it.text for it in world.all(events.Say))


@pytest.mark.parametrize("options", [{"spares": 1}, {"min_nodes": 2}])
def test_a_node_that_has_lost_a_gpu_is_left_out_where_the_user_allows_it(options):
    world = World(3, restarts=5, **options).bring_up()
    play(world, [("lose_ray", 0), ("stop_attempt", 0)])
    answers_the_preflight(world, 1, faults=("a GPU has gone",), has_lost_gpus=True)
    assert at_work(world.bring_up()) == ["n0", "n2"]


@pytest.mark.parametrize(("first", "runs"), [((), True), ((0, 0), True), ((1, 1), False)])
def test_a_requeued_job_has_the_gpus_of_its_first_attempt(first, runs):
    world = World(2, job=JOB, restarts=5)
    world.policy.first_gpus = first
    assert world.bring_up().is_running == runs


def test_the_preflight_waits_for_as_long_as_a_node_says_that_it_is_being_reset():
    world = at_the_second_preflight(2)
    world.answer(0)
    for _ in range(10):
        world.tell(events.Resetting(world.members[1]))
        world.pass_time(ANSWER_SECONDS / 2)
    assert (at_work(world.bring_up()), world.policy.attempt) == (["n0", "n1"], 2)
    assert sum("resetting" in it.text for it in world.all(events.Say)) == 1


def test_a_node_with_a_port_down_gives_way_to_a_spare():
    world = World(3, spares=1)
    play(world, [("join", 1), ("join", 2)])
    for rank in range(3):
        answers_the_preflight(world, rank, ports={"hsn0": True, "hsn1": rank != 1, "unused": False})
    assert at_work(world.bring_up()) == ["n0", "n2"]
    (said,) = world.all(events.Say)
    assert said.text == "warning: n1: the network port hsn1 is down there, and up on its peers; it is left out"


def inspection_of(root, provider="local", **options):
    spec = AgentSpec.of(Launch.new(Settings(**options)), placement=Placement(provider=provider))
    return Inspection(spec, {"RAYRIG_SYSROOT": str(root)}, interpreter.ours())


def answer_of(inspection, check):
    return asyncio.run(checkup.answer(inspection, check, has_run=False))


def unplug(root, gpu):
    (root / f"dev/dri/renderD{gpu.render_minor}").unlink()


def test_the_preflight_sees_a_gpu_that_has_gone_and_memory_that_is_held(tmp_path):
    root = machines.write(tmp_path / "machine", machines.MI210)
    inspection = inspection_of(root)
    share = Share(gpus=inspection.introduce("").gpus)
    assert inspection.examine(share)[:2] == ((), False)
    (machines.device_folder(root, machines.PCI[1]) / "mem_info_vram_used").write_text(str(3 << 30))
    unplug(root, inspection.gpus_of(share)[-1])
    (gone, held), is_memory_held, gpus, _, has_lost_gpus = inspection.examine(share)
    assert "GPU 7" in gone and "3 GiB on GPU 1" in held and is_memory_held and has_lost_gpus
    assert gpus == inspection.gpus_of(share) and len(gpus) == 7
    recalled = inspection_of(root)
    assert recalled.examine(share).faults == ("it has 7 GPUs of 8",)
    assert [gpu.pci for gpu in recalled.gpus_of(share)] == [gpu.pci for gpu in gpus]


@pytest.mark.parametrize("is_started_again", [False, True])
def test_only_what_has_broken_since_the_preflight_is_damage(tmp_path, is_started_again):
    def damage():
        inspection = inspection_of(root, provider="slurm") if is_started_again else first
        return [*answer_of(inspection, Check(share, baseline)).damage]

    first = inspection_of(root := machines.write(tmp_path / "machine", machines.MI210), provider="slurm")
    gone, *gpus = first.gpus_of(share := Share(gpus=first.introduce("").gpus))
    unplug(root, gone)  # so a new agent numbers the others anew
    for gpu in gpus[:2]:
        machines.set_uncorrectable_errors(root, gpu.pci, 2)
    baseline = answer_of(first, Check(share)).baseline
    assert damage() == []
    machines.set_uncorrectable_errors(root, gpus[1].pci, 5)
    unplug(root, gpus[-1])
    assert sorted(damage()) == [f"3 uncorrectable errors on {named(gpus[1])}", f"{named(gpus[-1])} has gone"]


def test_a_gpu_that_the_run_has_let_go_cannot_be_damaged(tmp_path):
    inspection = inspection_of(root := machines.write(tmp_path / "machine", machines.MI210))
    gpus = inspection.examine(Share(gpus=inspection.introduce("").gpus)).gpus
    inspection.hold(gpus[1:], release_the_rest=True)
    for gpu in gpus[:2]:
        machines.set_uncorrectable_errors(root, gpu.pci, 2)
    assert [*inspection.damage()] == [f"2 uncorrectable errors on {named(gpus[1])}"]
    assert [*inspection.damage()] == []  # it is told once


def test_the_preflight_watches_the_gpus_that_ray_is_given(tmp_path):
    root = machines.write(tmp_path / "machine", machines.MI210)
    inspection = inspection_of(root, provider="slurm", gpus=2)
    share = Share(gpus=inspection.introduce("").gpus[::-1])
    assert inspection.examine(share).gpus == inspection.gpus_of(share)


def test_a_gpu_that_was_gone_when_the_agent_started_stays_out(tmp_path):
    root = machines.write(tmp_path / "machine", machines.MI210)
    first = inspection_of(root)
    share = Share(gpus=first.introduce("").gpus)
    device = root / f"dev/dri/renderD{first.gpus_of(share)[-1].render_minor}"
    away = device.rename(tmp_path / "away")
    recalled = inspection_of(root)
    away.rename(device)
    assert recalled.examine(share).faults == ("it has 7 GPUs of 8",) and len(recalled.gpus_of(share)) == 7


class Hanging(Inspection):
    """Its examination hangs until `awake` is set, and only for that is the preflight's patience short."""

    def __init__(self, root, monkeypatch):
        spec = AgentSpec.of(Launch.new(Settings()), placement=Placement(provider="slurm"))
        super().__init__(spec, {"RAYRIG_SYSROOT": str(root)}, interpreter.ours())
        self.share, self.monkeypatch = Share(gpus=self.introduce("").gpus), monkeypatch
        self.awake, self.has_examined = threading.Event(), threading.Event()

    def damage(self, since=()):
        self.monkeypatch.setattr(checkup, "_LOOKING_SECONDS", 0.01)
        return super().damage(since)

    def examine(self, share):
        self.awake.wait(PATIENCE)
        findings = super().examine(share)
        self.has_examined.set()
        return findings


@pytest.mark.parametrize("has_answered_before", [False, True])
def test_gpus_that_are_silent_at_the_preflight_are_named_and_watched_once_they_answer(
    tmp_path, monkeypatch, has_answered_before
):
    node = Hanging(root := machines.write(tmp_path / "machine", machines.MI210), monkeypatch)
    since = inspection_of(root, provider="slurm").examine(node.share).baseline if has_answered_before else ()
    answer = answer_of(node, Check(node.share, since))
    node.awake.set()
    assert answer.faults == ("its GPUs do not answer",)
    assert answer.damage == (answer.faults if has_answered_before else ())
    assert node.has_examined.wait(PATIENCE)
    machines.set_uncorrectable_errors(root, machines.PCI[0], 2)
    (news,) = node.damage()
    assert news.startswith("2 uncorrectable errors")
