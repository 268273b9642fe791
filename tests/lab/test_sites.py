"""The ways into a Slurm job, what is asked of Slurm, and the one step that a Cray's network needs."""

import signal

import pytest
from support.lab import Batch, process, run, sh, write
from support.running import until

GRANT = "-- python $P/grant.py"
NETWORK_KEY = "TaskProlog=/home/alice/prolog"


def give_each_step_a_key():
    write("prolog", '#!/bin/sh\n[ "${SLURM_STEP_NUM_NODES:-1}" = 1 ] || echo export SLINGSHOT_VNIS=10$SLURM_STEP_ID')
    sh("chmod +x /home/alice/prolog")


def facts(nodes, *names):
    return [[nodes[host][name] for name in names] for host in sorted(nodes)]


@pytest.mark.lab(2, LAB_SLURM_CONF=NETWORK_KEY)
def test_all_nodes_are_one_step_and_the_command_keeps_what_the_script_gave_it():
    give_each_step_a_key()
    command = "cat - /dev/fd/3; echo key $SLINGSHOT_VNIS; python $P/grant.py; echo waits; exec sleep 600"
    job = Batch(f"exec rayrig run -- sh -c '{command}' <<<input 3< <(echo third)", "-N2 -c2 --gpus-per-node=2")
    job.says("waits")
    sh(f"scancel --batch --signal=USR1 {job.job}")
    assert facts(job.results()[0], "step", "key", "gpus") == [["0", "100", 2]] * 2
    assert job.out.startswith("input\nthird\nkey 100\n") and job.wait() == 128 + signal.SIGUSR1


@pytest.mark.lab(2, LAB_SLURM_CONF=NETWORK_KEY)
def test_one_step_also_in_containers():
    give_each_step_a_key()
    job = Batch(f"rayrig run --wrap 'unshare --map-current-user --mount' {GRANT}", "-N2")
    assert facts(job.result(), "step", "key") == [["0", "100"]] * 2


@pytest.mark.lab(2)
def test_nodes_that_need_a_step_each_are_named_on_slingshot():
    sh("on node1 touch /dev/cxi0")
    job = Batch(f"rayrig run {GRANT}", "-N2 --gpus=3")
    assert facts(job.result(), "gpus") == [[2], [1]] and "cannot share Slingshot" in job.err


@pytest.mark.lab(2, LAB_SLURM_CONF=NETWORK_KEY)
def test_a_restart_stays_in_the_step_and_never_takes_another():
    give_each_step_a_key()
    job = Batch("rayrig run --restarts 2 -- sh -c 'python $P/grant.py; exec sleep 600'", "-N2")
    job.results()
    process("/gcs_server ").kill()
    assert facts(job.results(2)[1], "step", "key") == [["0", "100"]] * 2
    process("-m rayrig._agent", "node2").kill()
    job.says("requeueing the job")
    until(lambda: "Restarts=1" in sh(f"scontrol show job {job.job}"), "the requeue")
    sh(f"scancel {job.job}")
    until(lambda: not sh("squeue -h"), "an empty queue")


@pytest.mark.lab(2)
def test_from_an_interactive_shell_by_hand_and_under_srun():
    once = "rayrig run -- sh -c 'echo RESULT >>ran'"
    write("typed", f"[ $SLURM_PROCID = 0 ] || exit; {once}; srun --overlap -N2 {once}")
    shell = "python -c 'import pty, sys; pty.spawn(sys.argv[1:])' srun -N2 -c2 --mem=8G --pty bash typed"
    script = run(f"mkfifo keys; {shell} <>keys", "login").succeeds()
    assert (script.out.count("s: 2 nodes"), sh("grep -c RESULT /home/alice/ran")) == (2, "2")


@pytest.mark.lab(2)
def test_after_ssh_into_ones_own_job():
    job = Batch("echo up; until [ -e go ]; do sleep 0.1; done", "-N2 -c3").says("up")
    script = run(f"SLURM_JOB_ID={job.job} rayrig run -- sh -c 'hostname; python $P/grant.py'", "node2")
    assert facts(script.result(), "cpus") == [[3], [3]] and script.out.startswith("node2\n")
    write("go", "")
    job.succeeds()


@pytest.mark.lab(2, LAB_SLURM="24.11")
def test_a_script_with_the_variables_of_an_outer_job_and_of_other_tools():
    outer = "SLURM_STEP_ID=3 SLURM_STEP_NUM_TASKS=8 SLURM_STEP_NODELIST=n[1-8] SLURM_MEM_PER_CPU=1 SLURM_HET_SIZE=2"
    tools = "SRUN_CPUS_PER_TASK=99 SLURM_HOSTFILE=/none SLURM_LABELIO=1 SRUN_OUTPUT=/none SLURM_EXPORT_ENV=NONE"
    job = Batch(f"export {outer} {tools}; rayrig run {GRANT}", "-N2 -c2")
    assert facts(job.result(), "cpus") == [[2], [2]]


@pytest.mark.lab(2)
def test_fewer_nodes_than_the_job_holds_get_a_line():
    job = Batch("srun -N1 -n1 rayrig run -- true; rayrig run --nodes 1 -- true", "-N2").succeeds()
    assert job.err.count("uses 1 of the job's 2 nodes") == 2


@pytest.mark.lab(2, LAB_THREADS=2, LAB_GPU_TYPE="mi210")
def test_gpus_bring_their_share_of_the_cores_and_the_memory():
    script = run(f"rayrig run --on slurm --nodes 2 --gpus 2 --gpu-type mi210 {GRANT}", "login")
    assert facts(script.result(), "cpus", "gpus", "megabytes") == [[4, 2, "16000"]] * 2
    wrong = run("rayrig run --on slurm --gpus 2 --gpu-type h100 -- true", "login")
    assert wrong.wait() == 2 and "It has: mi210" in wrong.err
    run("rayrig run --on slurm --gpus 2 --sbatch=--gres=gpu:mi210:2 -- true", "login").says("2 x AMD").succeeds()


@pytest.mark.lab(2, LAB_THREADS=2)
@pytest.mark.parametrize(("options", "cpus"), [("-c4", 4), ("-c4 --hint=nomultithread", 4), ("--exclusive", 32)])
def test_with_hardware_threads_all_nodes_have_what_was_asked_for(options, cpus):
    Batch("rayrig run -- true", f"-N2 {options}").says(f"2 nodes, {2 * cpus} CPUs").succeeds()


@pytest.mark.lab(LAB_GRES=0)
def test_gpus_that_are_no_resource_of_slurms_come_with_the_node():
    Batch("rayrig run -- true", "--exclusive").says("8 x AMD").succeeds()
    run("rayrig run --on slurm --gpus 4 -- true", "login").says("16 CPUs").says("4 x AMD").succeeds()


@pytest.mark.lab(LAB_SLURM_CONF="PrivateData=nodes,partitions")
def test_hidden_nodes_get_a_word_about_cpus():
    run("rayrig run --on slurm --gpus 4 --memory 4G -- true", "login").says("--cpus").says("4 x AMD").succeeds()


@pytest.mark.lab(2)
def test_what_is_exported_for_mpi_ranks_does_no_harm_in_tasks():
    exports = "export OMP_PROC_BIND=spread OMP_PLACES=threads"
    command = "sh -c 'echo kept $OMP_PLACES; python $P/beside_mpi.py'"
    job = Batch(f"{exports}; rayrig run -- {command}", "-N2 --ntasks-per-node=4")
    seen = job.result()
    assert sorted(seen) == ["node1", "node2"] and "kept threads" in job.out
    for host, task in seen.items():
        assert task["Open MPI"] == task["MPICH"] == [host] * 2 and task["cores after"] == task["cores before"]
