"""What a program's masks and `ray.init` arguments make of a cluster, and of a workstation's GPUs."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import machines

from rayrig import RayrigError
from rayrig._agent.head import init_rules
from rayrig._agent.node.inspection import Inspection
from rayrig._base.model.gpu import CUDA, HIP, ROCR
from rayrig._base.model.node import Users
from rayrig._base.model.ray_config import InitRequest, NodeSize, RayConfig
from rayrig._base.settings import Settings
from rayrig._gpus.inventory import take_inventory
from rayrig._gpus.narrowing import Narrowed, narrow
from rayrig._gpus.pretend import rehearse
from rayrig._ray import interpreter
from rayrig._run.agent_spec import AgentSpec
from rayrig._run.launch import Launch
from rayrig._transport.tcp.messages import Share

GPUS = rehearse("mi210:8").gpus
SIZE = NodeSize(cpus=8, memory=100, object_store=30, gpus=GPUS)
MASK = st.lists(st.sampled_from([*"0123456789", "-1", "", "x"]), max_size=5).map(",".join)
MASKS = st.dictionaries(st.sampled_from([ROCR, HIP, CUDA]), MASK)


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    return {"RAYRIG_SYSROOT": str(machines.write(tmp_path_factory.mktemp("machine"), machines.MI210))}


def narrowed(machine, inherited, masks):
    found = take_inventory(Settings(), machine | inherited)
    return found.gpus, narrow(found.gpus, found.reachable, inherited, masks)


@pytest.mark.parametrize(
    ("inherited", "masks", "left", "warning"),
    [
        ({}, {CUDA: "5,6"}, [5, 6], None),
        ({}, {ROCR: "1"}, [1], None),
        ({}, {CUDA: ""}, [], None),
        ({}, {CUDA: None}, range(8), None),
        ({ROCR: "4,5,6,7"}, {HIP: "0,1"}, [4, 5], None),
        ({ROCR: "4,5,6,7", CUDA: "4,5,6,7"}, {CUDA: "6"}, [6], None),
        ({ROCR: "1,2,3"}, {HIP: "1,2,3", CUDA: None}, [1, 2, 3], None),
        ({ROCR: "4,5"}, {HIP: ""}, [4, 5], "is taken for a copy of ROCR"),
        ({ROCR: "4,5"}, {HIP: "-1"}, [], None),
        ({CUDA: "2,3"}, {CUDA: "0,1,2"}, [2], "names more than this run's GPUs (2,3)"),
        ({CUDA: "2,3"}, {CUDA: "0"}, [], "names none of this run's GPUs (2,3)"),
    ],
)
def test_a_mask_in_the_script_means_what_it_would_have_without_us(machine, inherited, masks, left, warning):
    _, result = narrowed(machine, inherited, masks)
    assert [gpu.index for gpu in result.gpus] == list(left)
    assert warning in result.warning if warning else result.warning is None


@given(MASKS, MASKS)
def test_no_mask_widens_the_share(machine, inherited, masks):
    share, result = narrowed(machine, inherited, masks)
    assert {*result.gpus} <= {*share}
    assert result.warning or not result.misses


def wanted(nodes=1, gpus=GPUS, flags=None, **config):
    request = InitRequest(pid=1, program="", config=RayConfig(**config))
    return init_rules.wanted(request, Settings(**flags or {}), SIZE, Narrowed(gpus), nodes=nodes, most_gpus=8)


def test_a_request_for_what_there_is_restarts_nothing():
    result = wanted(sizes={"num_cpus": 8, "num_gpus": 8}, masks={CUDA: "0,1,2,3,4,5,6,7"})
    assert (result.config, result.warnings) == (RayConfig(), ())


def test_a_flag_wins_and_too_many_gpus_are_left_for_the_error():
    asked = {"sizes": {"num_cpus": 64, "num_gpus": 9, "_memory": 5}, "resources": {"a": 1.0, "b": 1.0}}
    result = wanted(flags={"cpus": 8, "resources": {"a": 2}}, **asked)
    assert result.config == RayConfig(sizes={"_memory": 5}, resources={"b": 1})
    assert {*result.settled} == {"num_cpus", "_memory", "resources"}
    assert [text.split()[0] for text in result.warnings] == ["--cpus", "--resources"]


@pytest.mark.parametrize(
    ("gpus", "most_nodes", "is_settled"), [(16, 2, True), (17, 2, False), (16, 0, False), (8, 2, False)]
)
def test_a_size_that_the_cluster_can_grow_to_is_no_error(gpus, most_nodes, is_settled):
    request = InitRequest(pid=1, program="", config=RayConfig(sizes={"num_gpus": gpus}))
    assert init_rules.within_reach(request, SIZE, nodes=1, most_nodes=most_nodes) == ("num_gpus",) * is_settled


def test_on_several_nodes_sizes_join_and_masks_and_options_hold():
    holding = {"masks": {CUDA: "0"}, "options": {"labels": {"a": "b"}}}
    result = wanted(2, GPUS[:1], sizes={"num_cpus": 1}, resources={"a": 1.0}, **holding)
    assert (result.config, result.settled) == (RayConfig(**holding), ("labels",))


SHAPES = st.builds(
    RayConfig,
    sizes=st.sampled_from([{}, {"num_cpus": 1}, {"num_cpus": 2}]),
    masks=st.sampled_from([{}, {CUDA: "0"}, {CUDA: "1"}]),
)


@given(SHAPES, SHAPES, st.integers(0, 2), st.booleans(), st.booleans(), st.booleans(), st.integers(1, 2))
def test_ray_is_restarted_under_nobody_and_no_request_is_dropped(
    config, present, drivers, leftovers, named, empty, nodes
):
    request = InitRequest(pid=1, program="", names_an_address=named, wants_it_empty=empty and not named)
    step = init_rules.step(request, config, present, Users(drivers, leftovers), nodes=nodes)
    if step == "restart":
        assert not drivers and (request.wants_it_empty or not leftovers)
    if step == "join":
        assert config.masks in ({}, present.masks) and config.sizes in ({}, present.sizes)
    if drivers and config.sizes and nodes == 1 and not named:
        assert step == "own Ray"
    if not (drivers or leftovers or named):
        assert step == ("join" if config == present else "restart")


def run_on(machine, gpus=None, **masks):
    spec = AgentSpec.of(Launch.new(Settings(gpus=gpus)))
    inspection = Inspection(spec, machine | masks, interpreter.ours())
    return inspection, inspection.gpus_of(Share(gpus=inspection.introduce("").gpus))


@pytest.fixture
def workstation(tmp_path):
    return {"RAYRIG_SYSROOT": str(machines.write(tmp_path / "machine", machines.MI210))}


def test_runs_take_gpus_that_are_neither_held_nor_busy(workstation, tmp_path):
    (machines.device_folder(tmp_path / "machine", machines.PCI[0]) / "gpu_busy_percent").write_text("90\n")
    runs = [run_on(workstation, gpus) for gpus in (2, 2, None)]
    assert [sorted(gpu.index for gpu in gpus) for _, gpus in runs] == [[1, 2], [3, 4], [0, 5, 6, 7]]
    assert "hold 4 of 8 GPUs" in "".join(runs[2][0].remarks(()))
    with pytest.raises(RayrigError, match=r"(?s)--gpus asks for 1, and this node has 0 GPUs.*hold 8 of 8"):
        run_on(workstation, 1)
    named, gpus = run_on(workstation, **{CUDA: "1"})
    assert [gpu.index for gpu in gpus] == [1] and "shared" in "".join(named.remarks(()))


def test_a_run_that_must_share_takes_the_free_gpus_first(workstation):
    runs = [run_on(workstation, gpus, **{CUDA: "0,1,2,3"}) for gpus in (3, 2)]
    assert [sorted(gpu.index for gpu in gpus) for _, gpus in runs] == [[0, 1, 2], [0, 3]]


def test_what_a_script_gives_up_goes_to_the_next_run(workstation):
    first, gpus = run_on(workstation)
    assert first.hold(gpus[:2], release_the_rest=True) == gpus[:2]
    assert run_on(workstation, 2)[1] == gpus[2:4]
    assert first.hold(gpus, release_the_rest=True) == (*gpus[:2], *gpus[4:])
