"""A job that is cut short runs again, on the nodes in hand or through the queue."""

import json
import re
from pathlib import Path

import pytest
from support import chaos, machines
from support.lab import PREEMPTION, Batch, firewall, machine, process, run, sh, write
from support.running import REPOSITORY, until

SUBMIT = "rayrig run --on slurm --name x --cpus 2 --memory 4G"
BOTH = ["node1", "node2"]
# For what needs no Ray program.
UNTIL_THE_SECOND = """sh -c 'echo RESULT $RAYRIG_ATTEMPT; [ $RAYRIG_ATTEMPT = 2 ] || exec sleep 600'"""
UNTIL_THE_THIRD = UNTIL_THE_SECOND.replace("= 2", "= 3")


def through_the_queue(script):
    until(lambda: chaos.repair() or script.poll() is not None, lambda: f"the end of {script}")
    return script


def reasons(host="login"):
    runs = run("rayrig ls --all --json", host).json()["clusters"]
    return [[attempt["reason"] for attempt in it["attempts"]] for it in runs]


def preempt():
    chaos.FAULTS["preemption"]()


@pytest.mark.lab(3)
def test_a_spare_takes_over_and_a_lost_agent_is_started_again():
    script = run(f"{SUBMIT} --nodes 2 --gpus 1 --spares 1 --restarts 2 -- python $P/attempts.py 3", "login")
    assert script.results() == [[1, BOTH]]
    assert run("rayrig status --json", "login").json()["spares"] == ["node3"]
    chaos.crash("node2")
    assert script.results(2)[1] == [2, ["node1", "node3"]]
    process(r"-m rayrig._agent", "node3").kill()
    assert script.succeeds().results()[2] == [3, ["node1", "node3"]]
    (record,) = run("rayrig ls --all --json", "login").json()["clusters"]
    assert [attempt["reason"] for attempt in record["attempts"]] == ["node-lost", "node-lost", "finished"]
    hours = [attempt["gpu_hours"] for attempt in record["attempts"]]
    assert (
        min(hours) > 0
        and f"{sum(hours):.3f}" == f"{run('rayrig report --json', 'login').json()['gpu_hours']['held']:.3f}"
    )
    assert run("rayrig logs x --attempt 2", "login").result()[0] == 2
    assert sorted(path.name for path in Path(record["logs"]).iterdir()) == ["attempt-1", "attempt-2"]


@pytest.mark.parametrize("slurm", [pytest.param(it, marks=pytest.mark.lab(2, LAB_SLURM=it, LAB_SLURM_CONF=PREEMPTION))
                                   for it in ("22.05", "26.05")])  # fmt: skip
def test_the_cluster_stays_up_in_the_grace_time_and_python_under_bash_is_warned(slurm):
    write("train.sh", "trap 'echo tidied' EXIT; python $1/attempts.py 2 | cat")
    script = run(f"{SUBMIT} --nodes 2 --partition low --restarts 1 --warn-signal USR1 -- bash train.sh $P", "login")
    script.results()
    preempt()
    assert through_the_queue(script).succeeds().results() == [[1, BOTH], [2, BOTH]]
    assert "saved on node1 node2" in script.out
    assert reasons() == [["preempted", "finished"]]


@pytest.mark.lab(2, LAB_SLURM_CONF=PREEMPTION)
def test_a_head_that_has_lost_all_other_nodes_still_hears_of_preemption_at_once():
    command = """sh -c 'trap : USR1; echo RESULT 1; while sleep 0.1; do :; done'"""
    script = run(f"{SUBMIT} --nodes 2 --min-nodes 1 --partition low --warn-signal USR1 -- {command}", "login")
    script.results()
    chaos.crash("node2")
    script.says("carrying on with 1 node")
    sh("as bob sbatch -p high -w node1 --exclusive -D /home/bob --wrap true")  # node2 may be back, and idle
    script.says("the job is preempted, with")
    sh(f"scancel {chaos.job_id()}")
    script.wait()


@pytest.mark.lab(LAB_SLURM_CONF=PREEMPTION.replace("REQUEUE", "CANCEL"))
def test_train_hears_of_preemption_on_one_node_in_a_container():
    write(
        "job.py",
        """
        import os, time, ray.train
        from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

        def work():
            print("at work")
            while not ray.train.get_preemption_info():
                time.sleep(0.1)
            print("heard", ray.train.get_preemption_info().deadline_ms > 1000 * time.time())

        if os.environ["RAYRIG_ATTEMPT"] == "1":
            DataParallelTrainer(work, run_config=ray.train.RunConfig(storage_path=os.path.abspath("results"))).fit()
        """,
    )
    # Like a container, this has no Slurm.
    write("hide", 'for it in scontrol srun sinfo; do mount --bind /bin/false $(command -v $it); done; exec "$@"')
    wrap = "--wrap 'unshare --map-current-user --keep-caps --mount sh hide'"
    job = Batch(
        f"RAY_TRAIN_PREEMPTION_POLL_INTERVAL_S=0.5 rayrig run --restarts 1 {wrap} -- python job.py", "-p low -c2"
    )
    job.says("at work")
    preempt()
    until(lambda: chaos.repair() or reasons() == [["preempted", "finished"]], lambda: f"the second attempt of {job}")
    assert "heard True" in job.out


@pytest.mark.lab
def test_one_task_of_an_array_runs_again_before_its_limit():
    command = "sh -c 'echo RESULT [$SLURM_ARRAY_TASK_ID,$RAYRIG_ATTEMPT,\\\"$RAYRIG_RUN\\\"]; \
        [ $SLURM_ARRAY_TASK_ID$RAYRIG_ATTEMPT != 21 ] || exec sleep 600'"
    job = Batch(f"rayrig run --restarts 1 --warn-before 30 -- {command}", "--array=1-2 --no-requeue -t1")
    job.poll = lambda: None if sh("squeue -h") else 0
    until(lambda: "[2,1," in job.out and sh("squeue -h -o %i") == f"{job.job}_2", "the first task's end")
    through_the_queue(job)
    *_, first, second = seen = sorted(job.results())
    assert [it[:2] for it in seen] == [[1, 1], [2, 1], [2, 2]] and first[2] == second[2] != seen[0][2]
    assert sorted(reasons()) == [["finished"], ["time-limit", "finished"]]


@pytest.mark.lab
def test_each_command_of_a_script_has_restarts_of_its_own():
    commands = ("--restarts 1 -- true", f"--restarts 2 -- {UNTIL_THE_THIRD}", "--restarts 1 -- echo RESULT 4")
    job = Batch(" && ".join(f"rayrig run {it}" for it in commands), "--requeue")
    job.poll = lambda: None if sh("squeue -h") else 0
    for attempt in (1, 2):
        until(lambda n=attempt: chaos.repair() or f"RESULT {n}" in job.out, lambda: f"an attempt of {job}")
        sh(f"scontrol requeue {job.job}")
    assert through_the_queue(job).results() == [1, 2, 3, 4]


@pytest.mark.lab(LAB_SLURM_CONF=PREEMPTION)
def test_a_job_that_finishes_in_its_grace_time_does_not_run_again():
    wait = "echo RESULT 1; until [ -e go ]; do sleep 0.1; done"
    script = run(f"{SUBMIT} --partition low --restarts 1 -- sh -c '{wait}'", "login")
    script.results()
    preempt()
    script.says("the job is preempted")
    write("go", "")
    assert (script.wait(), reasons()) == (0, [["finished"]])
    until(lambda: not sh("squeue -h -u alice"), "the job to leave the queue")


def preempted_once(start, then):
    """Slurm 24.11 keeps a mark from that, for which it would requeue the job at its end."""
    in_the_first = "while [ $RAYRIG_ATTEMPT = 1 ]; do sleep 0.1; done"
    write("job.sh", f"trap exit USR1; echo RESULT $RAYRIG_ATTEMPT; {in_the_first}; {then}")
    script = start("--restarts 3 --warn-signal USR1 -- sh job.sh")
    script.results()
    preempt()
    until(lambda: chaos.repair() or not sh("squeue -h -u alice"), lambda: f"the end of {script}")
    assert script.results(2) == [1, 2], script
    return script


@pytest.mark.lab(LAB_SLURM="24.11", LAB_SLURM_CONF=PREEMPTION)
@pytest.mark.parametrize(
    ("then", "status", "reason"), [("exit 139", 139, "failed"), ("kill $PPID; sleep 9", 143, "cancelled")]
)
def test_an_end_after_a_preemption_is_final(then, status, reason):
    script = preempted_once(lambda words: run(f"{SUBMIT} --partition low {words}", "login"), then)
    assert (script.wait(), reasons()) == (status, [["preempted", reason]])


@pytest.mark.lab(LAB_SLURM="24.11", LAB_SLURM_CONF=PREEMPTION)
def test_a_script_of_two_commands_ends_after_a_preemption():
    preempted_once(lambda words: Batch(f"rayrig run {words} && rayrig run --restarts 1 -- true", "-p low"), "true")
    assert reasons() == [["preempted", "finished"], ["finished"]]


@pytest.mark.lab(LAB_SLURM_CONF=re.sub(r"GraceTime=\d+", "", PREEMPTION.replace("REQUEUE", "CANCEL")))
def test_a_job_that_is_ended_before_its_attempt_begins_loses_no_restart():
    setup = """--setup '[ "$SLURM_RESTART_COUNT" != 1 ] || { echo preparing; sleep 600; }'"""
    script = run(f"{SUBMIT} --partition low --restarts 1 {setup} -- {UNTIL_THE_SECOND}", "login")
    script.results()
    preempt()
    until(lambda: chaos.repair() or "preparing" in script.out + script.err, lambda: f"the second start of {script}")
    preempt()
    assert (through_the_queue(script).succeeds().results(), reasons()) == ([1, 2], [["preempted", "finished"]])


@pytest.mark.lab
@pytest.mark.parametrize(
    ("fails_if", "outcome"),
    [("= 1", (0, [1, 2], 3)), ("!= 0", (7, [1], 3)), ("= 0", (7, [], 1))],
    ids=["once", "from then on", "at first"],
)
def test_a_job_that_has_run_is_launched_again_if_it_fails_before_its_attempt_begins(fails_if, outcome):
    setup = f"--setup 'echo preparing; if [ ${{SLURM_RESTART_COUNT:-0}} {fails_if} ]; then exit 7; fi'"
    script = run(f"{SUBMIT} --restarts 1 {setup} -- {UNTIL_THE_SECOND}", "login")
    until(lambda: "RESULT 1" in script.out or script.poll() is not None, lambda: f"the start of {script}")
    if script.poll() is None:
        sh(f"scontrol requeue {chaos.job_id()}")
    status, attempts = through_the_queue(script).wait(), re.findall(r"RESULT (\d)", script.out)
    assert (status, [*map(int, attempts)], (script.out + script.err).count("preparing")) == outcome


@pytest.mark.lab
def test_a_limit_that_is_raised_is_followed():
    script = run(f"{SUBMIT} --time 20s -- sh -c 'echo running; sleep 22'", "login").says("submitted")
    until(lambda: sh("squeue -h -t R"), "the job to start")
    sh(f"scontrol update job={chaos.job_id()} TimeLimit=5")
    script.succeeds()


def has_begun():
    log = Path("/home/alice/.local/state/rayrig/clusters/x/stdout.log")
    return log.exists() and "RESULT 1" in log.read_text()


def attempts():
    (record,) = run("rayrig ls --all --json", "login").json()["clusters"]
    return [(attempt["reason"], *attempt["hosts"]) for attempt in record["attempts"]]


@pytest.mark.lab(3)
def test_another_node_requeues_the_job_away_from_a_killed_head():
    job = Batch(f"rayrig run --restarts 1 -- {UNTIL_THE_SECOND}", "-N2")
    job.results()
    chaos.kill_at_once("node1")
    assert through_the_queue(job).succeeds().results() == [1, 2]
    assert attempts() == [("node-lost", "node1", "node2"), ("finished", "node2", "node3")]


@pytest.mark.lab(2)
def test_a_node_that_loses_its_connection_does_not_take_a_live_head_for_dead():
    job = Batch(f"rayrig run --name x --restarts 1 -- {UNTIL_THE_SECOND}", "-N2")
    job.results()
    record = json.loads(Path("/home/alice/.local/state/rayrig/clusters/x/record.json").read_text())
    sh(f"on node2 ss --kill --tcp dport = {record['contact']['ports'][0]}")
    assert job.succeeds().results() == [1, 2] and "Restarts=0" in sh(f"scontrol show job {job.job}")


@pytest.mark.lab(3)
@pytest.mark.parametrize(("who", "restarts"), [("another node", 1), ("the submitter", 0)])
def test_a_job_that_slurm_keeps_without_its_head_is_requeued_or_ended_by(who, restarts):
    options = f"--nodes 2 --min-nodes 1 --restarts {restarts} {'--detach' * (who == 'another node')}"
    script = run(f"{SUBMIT} {options} -- {UNTIL_THE_SECOND}", "login")
    until(has_begun, "the command")
    firewall("node1", "output", "tcp flags syn drop")  # so nobody hears of it from there
    if who == "the submitter":
        chaos.freeze("node2")
    chaos.crash("node1")
    if who == "the submitter":
        chaos.kill_at_once("node2")
    until(lambda: chaos.repair() or not sh("squeue -h"), "the job to leave the queue")
    if who == "the submitter":
        assert script.wait() == (0 if restarts else 125), script
        assert restarts or "given up the head's host" in script.err, script
    assert attempts() == [("node-lost", "node1", "node2"), ("finished", "node2", "node3")][: 1 + restarts]


@pytest.mark.lab(2)
def test_a_job_whose_head_goes_without_a_word_is_ended_by_another_node():
    run(f"{SUBMIT} --nodes 2 --min-nodes 1 --detach -- {UNTIL_THE_SECOND}", "login").succeeds()
    until(has_begun, "the command")
    firewall("node1", "output", "drop")
    chaos.crash("node1")
    process("/raylet ", "node2").kill()  # it would end by itself, minutes later
    until(lambda: not sh("squeue -h"), "the job to leave the queue")
    assert attempts() == [("node-lost", "node1", "node2")]


@pytest.mark.lab(3)
def test_the_submitter_requeues_the_job_and_goes_back_to_a_host_when_there_is_no_other():
    script = run(f"{SUBMIT} --restarts 2 --sbatch=--exclude=node3 -- {UNTIL_THE_THIRD}", "login")
    for attempt in (1, 2):
        until(lambda n=attempt: chaos.repair() or f"RESULT {n}" in script.out, lambda: f"an attempt of {script}")
        chaos.kill_at_once(f"node{attempt}")
    assert through_the_queue(script).succeeds().results() == [1, 2, 3]
    assert attempts() == [("node-lost", "node1"), ("node-lost", "node2"), ("finished", "node1")]


@pytest.mark.lab
@pytest.mark.parametrize(("options", "pattern"), [("", "bin/rayrig run"), ("--wrap env", r"-m rayrig._agent$")])
def test_a_job_of_one_node_that_nobody_follows_is_requeued_when_its_agent_is_killed(options, pattern):
    job = Batch(f"rayrig run --restarts 1 {options} -- {UNTIL_THE_SECOND}", "")
    job.results()
    process(pattern, nth=1).kill()  # the first is its supervisor
    assert through_the_queue(job).results() == [1, 2] and reasons() == [["node-lost", "finished"]]


@pytest.mark.lab
def test_a_job_that_was_told_to_end_is_not_requeued_when_its_agent_is_then_killed():
    job = Batch(
        """rayrig run --restarts 1 -- sh -c 'trap "echo saving" TERM; echo RESULT 1; while :; do sleep 1; done'""", ""
    )
    job.results()
    supervisor, agent = (process("bin/rayrig run", nth=nth) for nth in (0, 1))
    supervisor.terminate()
    job.says("saving")
    agent.kill()
    until(lambda: not sh("squeue -h"), "the job to leave the queue")


@pytest.mark.parametrize(
    "job_id",
    [
        pytest.param("1", marks=pytest.mark.lab(2), id="a followed job"),
        pytest.param("1", marks=pytest.mark.lab(2, LAB_SLURM="22.05"), id="on a Slurm without JSON"),
        pytest.param("1_1", marks=pytest.mark.lab(2, LAB_SLURM="24.11"), id="a task of an array"),
    ],
)
def test_a_cancellation_just_before_the_requeue_holds(job_id):
    """rayrig asks `sinfo` between its first look at the job and the requeue."""
    write("sinfo", f'#!/bin/sh\n[ -z "$SLURM_JOB_ID" ] || scancel {job_id}\nexec {sh("command -v sinfo")} "$@"\n')
    sh("chmod +x /home/alice/sinfo")
    path, rest, is_followed = "PATH=/home/alice:$PATH", f"--restarts 1 -- {UNTIL_THE_SECOND}", job_id == "1"
    if is_followed:
        job = run(f"{path} {SUBMIT} --nodes 2 {rest}", "login")
    else:
        job = Batch(f"{path} exec rayrig run {rest}", "-N2 --no-kill --array=1-2%1")
    job.results()
    if not is_followed:
        sh("scontrol hold 1_2")  # it has the array's own id by now, so Slurm lists it before ours
    chaos.crash("node2")
    until(lambda: not sh("squeue -h -t R,CG"), lambda: f"the end of the attempt of {job}")
    assert sh(f"squeue -h -t all -j {job_id} -o %T") == "CANCELLED"
    assert not is_followed or job.wait() == 125, job
    assert reasons() == [["cancelled"]]


@pytest.mark.lab
def test_a_limit_that_was_raised_before_we_started_is_followed():
    Batch("SLURM_JOB_END_TIME=$(date +%s) rayrig run --restarts 1 -- sleep 1", "-t10").succeeds()
    assert reasons() == [["finished"]]


@pytest.mark.lab(2, LAB_SLURM="22.05")
def test_fewer_nodes_outlive_one_that_slurm_gives_up_and_cancelling_is_final():
    script = run(f"{SUBMIT} --nodes 2 --min-nodes 1 --restarts 3 -- {UNTIL_THE_SECOND}", "login")
    script.results()
    chaos.crash("node2")
    script.says("carrying on with 1 node")
    sh(f"scancel {chaos.job_id()}")
    assert (script.wait(), script.results(), sh("squeue -h"), reasons()) == (143, [1], "", [["cancelled"]])


@pytest.mark.lab(LAB_SLURM="24.11")
def test_the_programs_own_failure_is_final_and_leaves_slurm_no_step_to_kill():
    script = run(f"{SUBMIT} --restarts 3 -- sh -c 'echo RESULT 1; exit 3'", "login")
    assert (script.wait(), script.results(), sh("squeue -h"), reasons()) == (3, [1], "", [["failed"]])
    log = Path("/run/lab/log/slurmd.node1").read_text()
    assert "StepId=1.0" in log and "[1.0] error" not in log


def break_a_gpu(host, errors=2):
    machines.set_uncorrectable_errors(machine(host), machines.PCI[0], errors)


@pytest.mark.lab(3)
def test_a_command_that_fails_of_a_gpu_runs_again_on_a_spare_also_under_wrap():
    write("job.sh", "echo RESULT $RAYRIG_ATTEMPT; until [ -e go ]; do sleep 0.1; done; [ $RAYRIG_ATTEMPT = 2 ]")
    script = run(f"{SUBMIT} --nodes 2 --gpus 8 --spares 1 --restarts 1 --wrap env -- sh job.sh", "login")
    script.results()
    break_a_gpu("node2")
    write("go", "")
    assert script.succeeds().results() == [1, 2] and "cut short: node2: 2 uncorrectable errors" in script.err
    assert attempts() == [("node-lost", "node1", "node2"), ("finished", "node1", "node3")]


@pytest.mark.lab(3)
def test_a_gpu_that_has_broken_before_a_node_is_lost_sends_the_job_through_the_queue():
    break_a_gpu("node2", 1)
    script = run(f"{SUBMIT} --nodes 2 --gpus 8 --restarts 1 -- {UNTIL_THE_SECOND}", "login")
    script.results()
    break_a_gpu("node2")
    process("-m rayrig._agent", "node2").kill()
    assert through_the_queue(script).succeeds().results() == [1, 2]
    assert attempts() == [("node-lost", "node1", "node2"), ("finished", "node1", "node3")]


@pytest.mark.lab(2)
def test_a_stall_in_salloc_shows_the_rank_on_each_node_with_its_gpus_use():
    write(
        "job.py",
        """
        import os, time, ray

        @ray.remote(num_gpus=1)
        class Rank:
            def step(self):
                time.sleep(600)

        if os.environ["RAYRIG_ATTEMPT"] == "1":
            ranks = [Rank.remote() for _ in range(2)]
            while len(ray.wait([rank.__ray_ready__.remote() for rank in ranks], num_returns=2, timeout=1)[0]) < 2:
                print("starting")
            ray.get([rank.step.remote() for rank in ranks])
        """,
    )
    for pci in machines.PCI:
        (machines.device_folder(machine("node2"), pci) / "gpu_busy_percent").write_text("100")
    allocation = "salloc -N2 -c2 --mem=4G --gpus-per-node=1"
    script = run(f"{allocation} rayrig run --restarts 1 --stall 12s -- python job.py", "login").succeeds()
    for host, use in (("node1", 0), ("node2", 100)):
        assert re.search(rf"{host} pid \d+ Rank.step, GPU \d \({use}% busy\)", script.err), script
    assert reasons() == [["stalled", "finished"]]


@pytest.mark.lab(3)
def test_over_ssh_the_preflight_leaves_out_a_bad_node_and_another_host_becomes_the_head():
    break_a_gpu("node2")
    script = run("rayrig run --hosts node[1-3] --spares 1 --restarts 1 -- python $P/attempts.py 2", "login")
    assert script.results() == [[1, ["node1", "node3"]]]
    assert re.search(r"node2: uncorrectable errors: 2 on GPU 0 \(.*\); it is left out", script.err)
    chaos.kill_at_once("node1")
    assert script.succeeds().results()[1] == [2, ["node2", "node3"]]
    assert reasons() == [["node-lost", "finished"]]


@pytest.mark.lab(3, **chaos.LAB)
def test_training_under_faults_ends_with_the_weights_of_an_undisturbed_run():
    kinds = chaos.series(1, 3, ("a worker's host crashes", "the GCS dies", "a requeue"))
    job, epochs, _ = chaos.survive(kinds)
    assert chaos.weights(job) == chaos.undisturbed_weights(epochs)


@pytest.mark.lab(LAB_SLURM_CONF=f"{PREEMPTION}\nSchedulerType=sched/builtin")  # backfill would give the job a limit
def test_the_tune_example_resumes_after_its_warning():
    sweep = f"python {REPOSITORY}/examples/resume_tune.py --steps 48"
    script = run(f"{SUBMIT} --partition low --restarts 1 --warn-signal USR1 -- {sweep}", "login")
    until(lambda: list(Path("/home/alice/results").glob("*/*/checkpoint_000003")), lambda: f"checkpoints of {script}")
    preempt()
    assert f"best rate 0.1: loss {(3 * 0.8**48) ** 2:.6g} after 48 steps" in through_the_queue(script).succeeds().out
    assert reasons() == [["preempted", "finished"]] and "resumes after step" in script.out, script
