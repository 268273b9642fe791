"""mpirun, torchrun's variables, stand-ins for PBS and LSF, and ssh."""

import signal
import sys
from pathlib import Path

import pytest
from support.lab import Batch, firewall, gpus_by_host, one_each, process, run, sh, write
from support.running import REPOSITORY, until

TOOLS = "/var/cache/gpu-lab"
EVERYWHERE = "rayrig run -- python $P/everywhere.py"
SSH = "rayrig run --on ssh --hosts node1,node2"
PBS, THREADS = "PBS_JOBID=7.pbs PBS_NODEFILE=~/hosts", "NCPUS=4 OMP_NUM_THREADS=4"
QSTAT = "Job Id: 7.pbs\n    exec_vnode = (node1:ncpus=4:ngpus=2)+(node2:ncpus=6:ngpus=1)"


@pytest.mark.lab(2)
def test_under_mpirun_with_two_ranks_a_node():
    command = (
        "mpirun -x PATH -H node1:2,node2:2 --oversubscribe rayrig run -- python $P/environment.py OMPI_COMM_WORLD_RANK"
    )
    seen = run(command, "login").result()
    assert [(node["host"], node["OMPI_COMM_WORLD_RANK"]) for node in seen] == [("node1", None), ("node2", None)]


@pytest.mark.lab(2)
def test_two_alike_runs_of_mpich_do_not_meet_each_others_ranks():
    """MPICH gives its ranks no job id. Here one run's rank 0 waits alone while the other run comes and goes."""
    mpiexec = f"{TOOLS}/mpich/bin/mpiexec -hosts node1,node2 -n 2"
    late = "[ $PMI_RANK = 0 ] || until [ -e go ]; do sleep 0.1; done; exec rayrig run -- echo first"
    first = run(f"{mpiexec} sh -c '{late}'", "login")
    until(lambda: list(Path("/home/alice").glob(".local/state/rayrig/meetings/*")), "the first head to listen")
    assert run(f"{mpiexec} {EVERYWHERE}", "login").result() == ["node1", "node2"]
    Path("/home/alice/go").touch()
    assert first.succeeds().out == "first\n"


@pytest.mark.lab(2)
def test_a_script_started_on_every_rank_runs_once():
    Path("/home/alice/job.py").write_text("import ray, rayrig\nrayrig.init()\nprint('RESULT', len(ray.nodes()))\n")
    ranks = "export HOME=$(mktemp -d) RAYRIG_SECRET=s MASTER_ADDR=node1 MASTER_PORT=1 WORLD_SIZE=2"
    worker, head = (run(f"{ranks} RANK={rank}; python /home/alice/job.py", f"node{rank + 1}") for rank in (1, 0))
    assert head.result() == 2
    assert worker.succeeds().out == ""


@pytest.mark.lab(2)
@pytest.mark.parametrize(
    "variables", ["PBS_JOBID=7.pbs PBS_NODEFILE=~/hosts", "LSB_JOBID=7 LSB_MCPU_HOSTS='node1 1 node2 3'"]
)
def test_host_files(variables):
    Path("/home/alice/hosts").write_text("node1\nnode2\nnode2\nnode2\n")
    seen = run(f"{variables} WORD=carried rayrig run -- python $P/environment.py WORD").result()
    assert [(node["host"], node["resources"]["CPU"], node["WORD"]) for node in seen] == [
        ("node1", 1, "carried"),
        ("node2", 3, "carried"),
    ]


def stand_in(name, text):
    Path("/run/lab/bin", name).write_text(f"#!/bin/bash\n{text}\n")
    Path("/run/lab/bin", name).chmod(0o755)


def sizes(nodes):
    return [(node["resources"]["CPU"], node["resources"].get("GPU", 0)) for node in nodes]


@pytest.mark.lab(2)
def test_pbs_starts_the_other_node_with_no_stdin_and_its_own_mask():
    write("hosts", "node1\nnode2\n")
    stand_in("qstat", f"echo '{QSTAT}'")
    stand_in("pbs_tmrsh", f'ssh -n "$1" {THREADS} PBS_JOBID=7.pbs CUDA_VISIBLE_DEVICES=5 "${{@:2}}" >/dev/null 2>&1')
    both = "sh -c 'python $0/census.py && python $0/environment.py OMP_NUM_THREADS WORD RANK' $P"
    script = f"export {PBS} {THREADS} CUDA_VISIBLE_DEVICES=2,3 WORD=carried RANK=0; rayrig run -- {both}"
    census, nodes = run(script).succeeds().results(2)
    assert gpus_by_host(census) == one_each(node1=[2, 3], node2=[5])
    assert sizes(nodes) == [(4, 2), (6, 1)]
    assert [(node["OMP_NUM_THREADS"], node["WORD"], node["RANK"]) for node in nodes] == [("1", "carried", None)] * 2
    assert not list(Path("/home/alice").glob(".local/state/rayrig/meetings/*"))


@pytest.mark.lab(2)
@pytest.mark.parametrize("launcher", ["", "mpirun -x PATH -H node1,node2"])
def test_a_node_that_is_outside_the_pbs_job_keeps_to_its_grant(launcher):
    """Without a launcher, rayrig falls back on ssh. Open MPI uses that too, and passes on no variable of PBS's."""
    write("hosts", "node1\nnode2\n")
    stand_in("qstat", f"echo '{QSTAT}'")
    stand_in("pbs_tmrsh", "exit 255")
    script = run(f"export {PBS} CUDA_VISIBLE_DEVICES=2,3; {launcher} rayrig run -- python $P/environment.py")
    assert sizes(script.result()) == [(4, 2), (6, 1)]
    assert "the job has 1 GPU here" in script.err or launcher
    assert run("rayrig ls --all --json").json()["clusters"][0]["job_id"] == "7.pbs"


@pytest.mark.lab(2)
def test_a_batch_script_with_the_variables_of_other_tools_and_jobs():
    inherited = "OMPI_COMM_WORLD_RANK=1,OMPI_COMM_WORLD_SIZE=4,PMI_RANK=3,PMI_SIZE=4,PALS_RANKID=3,PBS_JOBID=7.pbs"
    exported = "export RANK=0 NODE_RANK=0 WORLD_SIZE=16 MASTER_ADDR=$(hostname)"
    job = Batch(f"{exported}; timeout 170 {EVERYWHERE}", f"-N2 -c2 --export=ALL,{inherited}")
    assert job.result() == ["node1", "node2"]


@pytest.mark.lab(2)
def test_a_shell_from_srun_with_crays_mpi_plugin():
    write("typed", f"[ $SLURM_PROCID = 0 ] || exit; echo rank $PALS_RANKID; {EVERYWHERE}")
    shell = (
        "python -c 'import pty, sys; pty.spawn(sys.argv[1:])' srun --mpi=cray_shasta -N2 -c2 --mem=8G --pty bash typed"
    )
    script = run(f"mkfifo keys; {shell} <>keys", "login").succeeds()
    assert "rank 0" in script.out and 'RESULT ["node1", "node2"]' in script.out, str(script)


@pytest.mark.lab(2)
def test_ssh_carries_a_folder_that_is_not_shared():
    write(
        "job.py",
        """
        import ray
        on_node2 = ray.remote(resources={"node:10.77.0.12": 1})(lambda: __import__("mine").WORD)
        print(input(), ray.get(on_node2.remote()))
        raise SystemExit(5)
    """,
    )
    prepare = "mkdir /tmp/job; cd /tmp/job; echo 'WORD = 42' > mine.py; cp ~/job.py ."
    script = run(f"{prepare}; echo typed | {SSH} -- python job.py", "login")
    assert (script.wait(), script.out) == (5, "typed 42\n"), str(script)
    left = sh("on node1 ls /tmp -I 'rayrig-state-*'; on node2 ls /tmp -I 'rayrig-state-*'; ls -A /tmp/job")
    assert left.split() == ["job.py", "mine.py"]


@pytest.mark.lab(2)
def test_results_come_back_over_ssh_and_no_host_runs_its_old_code_or_shows_the_setup():
    write(
        "job.py",
        """
        import os, subprocess, ray
        def save(name):
            os.makedirs("out", exist_ok=True)
            open(f"out/{name}", "wb").write(bytes(30 << 20))
            open("unasked", "w").close()
            return open("code").read()
        print(ray.get(ray.remote(resources={"node:10.77.0.12": 1})(save).remote("two")), save("one"))
        print(os.environ["KEY"][::-1], os.environ["KEY"] in subprocess.getoutput("ps -eww -o args"))
    """,
    )
    write("site.toml", 'setup = ["export KEY=made-up"]')
    sh("on node2 sh -c 'mkdir -p /tmp/job/out; printf old >/tmp/job/code'")
    sh("mkdir /tmp/job; cd /tmp/job; printf new >code; cp /home/alice/job.py .")  # alice can leave no marker there
    prepare = "cd /tmp/job; export RAYRIG_SETTINGS=~/site.toml"
    stuck = run(f"{prepare}; {SSH} --fetch out -- python job.py", "login")
    assert (stuck.wait(), stuck.out) == (1, "new new\npu-edam False\n"), stuck
    assert "out/two stayed in node2:/tmp/" in stuck.err

    sh("chown alice /tmp/job")
    script = run(f"{prepare}; {SSH} --fetch out -- python job.py", "login").succeeds()
    assert sh("cd /tmp/job; stat -c '%n %s' out/*; ls unasked || true") == f"out/one {30 << 20}\nout/two {30 << 20}"
    assert "which is kept at node2:/tmp/" in script.err


@pytest.mark.lab(2)
def test_each_exec_over_ssh_runs_its_own_code_on_every_node():
    write(
        "job.py",
        """
        import ray
        def word():
            open("out", "w").write(__import__("mine").WORD)
        ray.get(ray.remote(resources={"node:10.77.0.12": 1})(word).remote())
    """,
    )
    script = """
        mkdir /tmp/job; cd /tmp/job; cp ~/job.py .; echo 'WORD = "old"' >mine.py
        rayrig up --hosts node1,node2 --gpus 0 >&2; echo 'WORD = "new"' >mine.py
        rayrig exec --fetch out -- python job.py && cat out; rayrig exec --detach -- sleep 600 >&2; rayrig down
    """
    assert run(script, "login").succeeds().out == "new"
    until(lambda: sh("on node2 find /tmp -name job.py").count("job.py") == 1, "only the copy that was written to")


@pytest.mark.lab(2)
def test_an_exec_that_cannot_send_its_code_is_refused_and_down_says_where_a_workers_files_are():
    task = "ray.remote(resources={'node:10.77.0.12': 1})(lambda: open('out', 'w').close())"
    write("job.py", f"import ray; ray.get({task}.remote())")
    prepare = "mkdir -p /tmp/job; cd /tmp/job; cp ~/job.py ."
    run(f"{prepare}; rayrig up --name x --hosts node1,node2 --gpus 0", "login").succeeds()
    write(".ssh/config", "Host node2\n  ProxyCommand false")
    refused = run(f"{prepare}; rayrig exec -- echo ran", "login")
    assert (refused.wait(), refused.out, "would run old code" in refused.err) == (125, "", True), refused
    write(".ssh/config", "")
    run("rayrig down x", "login").succeeds()

    run(f"{prepare}; {SSH} --name y --detach -- sh -c 'python job.py; touch ~/ran; sleep 600'", "login").succeeds()
    until(Path("/home/alice/ran").exists, "the task")
    assert " node2:/tmp/y-" in run("rayrig down y", "login").succeeds().err


@pytest.mark.lab(2)
def test_signals_cross_ssh_and_a_killed_launcher_leaves_nothing():
    script = run(f"exec {SSH} -- sh -c 'trap \"echo got it\" USR1; echo waiting; while :; do sleep 0.1; done'", "login")
    script.says("waiting")
    launcher = process("rayrig run", None)
    launcher.send_signal(signal.SIGUSR1)
    script.says("got it")
    launcher.kill()


@pytest.mark.lab
def test_a_lost_connection_is_named_and_is_not_the_commands_failure():
    script = run("rayrig run --hosts node1 -- sh -c 'echo waiting; sleep 300'", "login").says("waiting")
    process("^ssh -T", None).kill()
    assert script.wait() == 137 and "node1: ssh was killed by SIGKILL" in script.err
    until(lambda: run("rayrig ls --all --json", "login").json()["clusters"][0]["reason"] == "cancelled", "the record")


@pytest.mark.lab
def test_a_host_that_ssh_cannot_reach_is_named():
    script = run("rayrig run --hosts node1,node9 -- echo ran", "login")
    assert (script.wait(), script.out) == (125, "")
    assert "node9: ssh exited with status 255" in script.err


@pytest.mark.lab(2)
def test_a_cluster_over_ssh_stays_and_is_reached_through_ssh():
    """The login host has its own records, and a firewall lets only ssh through."""
    firewall("login", "output", "oifname br0 tcp dport > 1023 skuid alice reject with icmp host-unreachable")
    home = "export RAYRIG_HOME=/tmp/records"
    run(f"{home}; rayrig up --hosts node1 --gpus 1 --name far", "login").succeeds()
    run(f"{home}; rayrig join far --hosts node2 --gpus 2", "login").succeeds()
    census = run(f"{home}; rayrig exec far -- python $P/census.py", "login").result()
    assert gpus_by_host(census) == one_each(node1=[0], node2=[0, 1])
    run(f"{home}; rayrig down far", "login").succeeds()
    assert run(f"{home}; rayrig ls --json", "login").json() == {"clusters": []}


@pytest.mark.lab(2)
def test_wrap_runs_every_node_and_the_command_in_a_container():
    """The image is an empty folder, into which the host's programs are bound."""
    image = "mkdir -p image/{home,tmp,proc,sys,dev}; for name in bin lib lib64; do ln -s usr/$name image/$name; done"
    shown = sorted({"/usr", "/etc", "/var/cache", "/run/lab", sys.prefix, sys.base_prefix, str(REPOSITORY)})
    image += "".join(f"; mkdir -p image{folder}" for folder in shown)
    wrap = f"--wrap 'apptainer --silent exec --bind {','.join(shown)} image'"
    both = "sh -c 'python $0/census.py && python $0/environment.py APPTAINER_NAME' $P"
    job = Batch(f"{image}; PATH=$PATH:{TOOLS}/apptainer/bin rayrig run {wrap} -- {both}", "-N2 --gpus-per-node=1")
    census, nodes = job.succeeds().results(2)
    assert gpus_by_host(census) == one_each(node1=[0], node2=[0])
    assert [node["APPTAINER_NAME"] for node in nodes] == ["image", "image"]
