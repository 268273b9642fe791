"""Hand-written Azure ML jobs: ranks that know their documented variables, and share no files."""

import pytest
from support.lab import run, sh

pytestmark = pytest.mark.lab(2)
BOTH = ["node1", "node2"]
PYTORCH = "MASTER_ADDR=10.77.0.11 MASTER_PORT=6105 WORLD_SIZE={size} RANK={rank} NODE_RANK={node}"
MPI = (
    "AZ_BATCHAI_MPI_MASTER_NODE=unknown-here AZ_BATCH_MASTER_NODE=10.77.0.11:6000"
    " OMPI_COMM_WORLD_SIZE={size} OMPI_COMM_WORLD_RANK={rank}"
)
REPORT = "print('RESULT', json.dumps(sorted(node['NodeManagerHostname'] for node in ray.nodes() if node['Alive'])))"


def job(variables, command, nodes=2, each=1):
    size = nodes * each
    ranks = [(rank, variables.format(size=size, rank=rank, node=rank // each)) for rank in range(size)]
    start = "export HOME=$(mktemp -d) AZUREML_RUN_ID=job_1"
    return [run(f"{start} {own}; cd; {command}", host=f"node{rank // each + 1}") for rank, own in ranks]


def python(text):
    return f"python - <<'END'\nimport json\n{text}\nEND"


def test_several_pytorch_processes_on_a_node_make_one_ray_node_and_weak_admission_is_stated():
    sh("on node1 mount -o remount,size=64m /dev/shm")
    head, *others = job(PYTORCH, "rayrig run -- python $P/everywhere.py", each=2)
    assert head.result() == BOTH
    assert "brings no secret" in head.err and "shm_size" in head.err
    assert [rank.succeeds().out for rank in others] == [""] * 3


def test_init_under_mpi_with_a_secret_and_a_head_whose_name_is_unknown():
    head, worker = job(f"{MPI} RAYRIG_SECRET=from-a-vault", python(f"import ray, rayrig\nrayrig.init()\n{REPORT}"))
    assert head.result() == BOTH
    assert "no secret" not in head.err and worker.succeeds().out == ""


@pytest.mark.parametrize("shown_by", ["RAY_ADDRESS=10.77.0.11:6379", ""])
def test_a_ray_that_the_service_has_started_is_used(shown_by):
    start = "ray start --head --num-cpus 1 --include-dashboard false --resources '{\"services\": 1}' --block >/dev/null"
    use = "import ray; ray.init(); print('RESULT', ray.cluster_resources()['services'])"
    wait = "timeout 100 sh -c 'until [ -s /tmp/ray/ray_current_cluster ]; do sleep 0.1; done'"
    script = f'{start} & {wait}; {shown_by} rayrig run --restarts 1 -- python -c "{use}"; kill $!; wait'
    (only,) = job("", script, nodes=1)
    assert only.result() == 1 and "Ray is already up" in only.err and "--restarts has no effect" in only.err


def test_a_script_for_0_2_4_connects_by_itself_and_has_its_own_options_and_variables():
    script = """
from ray_on_aml.core import Ray_On_AML
aml = Ray_On_AML(master_ip_env_name="LEADER", world_rank_env_name="PLACE")
ray = aml.getRay(ray_start_head_args="--num-cpus=0", ray_start_worker_args='''--num-cpus 3 --resources '{"w": 1}' ''')
if ray:
    assert not ray.is_initialized()
    ray.init(address="auto")
    print("RESULT", json.dumps([ray.cluster_resources()[name] for name in ("CPU", "w")]))
print(aml.checkNodeType())
"""
    head, worker = job("LEADER=10.77.0.11 PLACE={rank} AZUREML_NODE_COUNT=2", python(script))
    assert head.result() == [3, 1]
    assert head.out.endswith("head\n") and worker.succeeds().out == "worker\n"


def test_a_bare_get_ray_suits_scripts_for_both_releases_and_says_that_it_is_alone():
    script = f"""
from ray_on_aml.core import Ray_On_AML
ray = Ray_On_AML().getRay()
{REPORT}
ray.init(address="auto")
{REPORT}
"""
    (only,) = job("", python(script), nodes=1)
    assert only.succeeds().results(2) == [["node1"]] * 2
    assert "no MPI or PyTorch distribution" in only.err


def test_an_absent_worker_is_a_failure():
    script = python("from ray_on_aml.core import Ray_On_AML\nRay_On_AML().getRay()")
    (head,) = job(MPI.replace("{size}", "2") + " RAYRIG_START_TIMEOUT=2", script, nodes=1)
    assert head.wait() == 1 and "rank 1: did not join" in head.err, head
