"""Inside a job of the lab's real Slurm."""

import re
from pathlib import Path

import pytest
from support.lab import WITH_AMDSMI, Batch, gpus_by_host, on_every_slurm, one_each, run, sh, skip_the_requeue_wait
from support.running import until

CENSUS = "rayrig run -- python $P/census.py"
TWO = "-N2 --ntasks-per-node=1 -c2 --gpus-per-node=2"


@on_every_slurm(2)
def test_a_batch_script_of_one_line(slurm):
    job = Batch(f"export HIP_VISIBLE_DEVICES=$ROCR_VISIBLE_DEVICES; {WITH_AMDSMI} {CENSUS}", TWO)
    census = job.result()
    assert (gpus_by_host(census), census["cpus"]) == (one_each(node1=[0, 1], node2=[0, 1]), 4)
    assert not re.search("(?i)traceback|error|failed", job.err), job.err
    assert sh("on node1 ls /tmp; on node2 ls /tmp") == ""


@pytest.mark.lab
def test_two_runs_divide_a_jobs_gpus_and_the_dashboard_leaves_nothing():
    wait = "touch up$0; until [ -e up1 -a -e up2 ]; do sleep 0.1; done"
    command = f"sh -c 'ray list nodes >&2; echo RESULT $(python -m labgpu); {wait}' $n"
    job = Batch(f"for n in 1 2; do rayrig run --cpus 1 --memory 3G --gpus 1 -- {command} & done; wait", "-c2 --gpus=2")
    first, second = job.succeeds().results(2)
    assert (len(first), len(second), first != second, sh("on node1 find /tmp -name 'pymp-*'")) == (1, 1, True, "")


@pytest.mark.lab(2)
def test_nodes_differ_in_which_gpus_they_were_given():
    other = Batch("echo holding; until [ -e go ]; do sleep 0.1; done", "-w node2 --gpus=1").says("holding")
    job = Batch(
        f"export HIP_VISIBLE_DEVICES=$ROCR_VISIBLE_DEVICES; {CENSUS}", "-N2 -n4 --ntasks-per-node=2 --gpus-per-task=1"
    )
    census = job.result()
    Path("/home/alice/go").touch()
    assert (gpus_by_host(census), census["cpus"]) == (one_each(node1=[0, 1], node2=[1, 2]), 4)
    other.succeeds()


@pytest.mark.lab(3, LAB_CONSTRAIN=1)
def test_gpus_counted_for_the_whole_job_and_spread_unevenly():
    census = Batch(CENSUS, "-N3 --gpus=5").result()
    assert sum(map(len, census["gpus"].values())) == 5
    assert gpus_by_host(census) == one_each(**{host: range(len(seen)) for host, seen in census["gpus"].items()})


@pytest.mark.lab(2)
def test_a_heterogeneous_job_whose_head_has_no_gpu():
    census = Batch(CENSUS, "-w node1 -c1 : -w node2 -c3 --mem=4G --gpus=2").results()[0]
    assert (gpus_by_host(census), census["cpus"]) == (one_each(node2=[0, 1]), 4)


@pytest.mark.parametrize(
    "nodes", [pytest.param(2, marks=pytest.mark.lab(2)), pytest.param(4, marks=pytest.mark.lab(2, LAB_CONSTRAIN=1))]
)
def test_under_srun_with_a_task_per_gpu(nodes):
    census = Batch(f"srun {CENSUS}", "-N2 --ntasks-per-node=2 --gpus-per-task=1").result()
    assert (gpus_by_host(census), census["nodes"], census["cpus"]) == (one_each(node1=[0, 1], node2=[0, 1]), nodes, 4)


@on_every_slurm(2)
def test_under_srun_ranks_do_not_leak_and_the_status_is_the_commands(slurm):
    job = Batch('srun rayrig run -- sh -c "python $P/environment.py SLURM_PROCID PMI_RANK; exit 3"', "-N2 -c2")
    assert [(seen["SLURM_PROCID"], seen["PMI_RANK"]) for seen in job.results()[0]] == [(None, None)] * 2
    assert job.wait() == 3


@on_every_slurm(2)
def test_from_an_salloc_shell_on_the_login_host(slurm):
    script = run(f'echo typed | salloc --mem=4G {TWO} rayrig run -- sh -c "cat; python $P/census.py"', "login")
    assert gpus_by_host(script.result()) == one_each(node1=[0, 1], node2=[0, 1])
    assert script.out.startswith("typed\n")


@pytest.mark.lab(LAB_GPU_FLAGS="")
def test_jobs_of_two_users_share_a_node_and_cannot_reach_each_other():
    first = Batch("rayrig run --client -- python $P/census.py ~/go", "-c2 --gpus=2")
    census = first.results()[0]
    assert gpus_by_host(Batch(CENSUS, "-c2 --gpus=2", user="bob").result()) == one_each(node1=[2, 3])
    record = run("cat ~/.local/state/rayrig/clusters/*/record.json").json()
    listeners = [
        f'from ray._raylet import GcsClient; GcsClient("{census["address"]}").get_all_node_info()',
        f'import ray; ray.init("ray://node1:{record["client_port"]}")',
        f'from urllib.request import urlopen; urlopen("http://127.0.0.1:{record["dashboard_port"]}/api/jobs/")',
    ]
    attempts = "".join(f"timeout 20 python -c '{listener}; print(1)' & " for listener in listeners)
    attempts += "cat /tmp/rig*/token /home/alice/.local/state/rayrig/clusters/*/record.json; wait; rayrig ls --json"
    bob = run(attempts, user="bob")
    assert bob.json() == {"clusters": []}
    assert "401" in bob.err
    Path("/home/alice/go").touch()
    assert gpus_by_host(first.results(2)[1]) == one_each(node1=[0, 1])
    first.succeeds()


@pytest.mark.lab(LAB_CPUS=128)
def test_many_cores_few_threads_and_a_long_tmpdir():
    job = Batch(f"ulimit -u 1024; export TMPDIR=/tmp/{'t' * 90}; mkdir $TMPDIR; {CENSUS}", "-c128")
    census = job.result()
    assert (census["cpus"], census["gpus"]) == (128, {})
    assert "the job was given no GPU" in job.err


@pytest.mark.lab(2)
def test_the_warning_comes_while_the_cluster_is_up_and_the_job_is_requeued():
    Path("/home/alice/job.py").write_text(
        "import os, signal, ray\n"
        "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])\n"
        "ray.init()\n"
        "again = 'SLURM_RESTART_COUNT' in os.environ\n"
        "again or signal.sigwait([signal.SIGUSR1])\n"
        "print('RESULT', [int(again), ray.get(ray.remote(lambda: len(ray.nodes())).remote())], flush=True)\n"
    )
    job = Batch("rayrig run --warn-signal USR1 --warn-before 590 --restarts 1 -- python job.py", "-N2 -t10 --requeue")
    assert job.results() == [[0, 2]]
    until(skip_the_requeue_wait, "the job to be queued again")
    assert job.results(2)[1] == [1, 2]
    job.succeeds()
