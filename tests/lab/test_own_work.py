"""A run never quietly gets another's answers, or a folder that some of its nodes lack."""

import pytest
from support.lab import Batch, run, sh, write

SERVE = """
    import os, sys, time, urllib.request
    from ray import serve
    name = sys.argv[1]
    serve.run(serve.deployment(type("Model", (), {"__call__": lambda self, request: name})).bind())
    print("serving", flush=True)
    while not os.path.exists("go"):
        time.sleep(0.1)
    print({urllib.request.urlopen("http://127.0.0.1:8000/").read().decode() for _ in range(30)})
"""
DEFAULT_STORAGE = """
    from ray import train, tune
    from ray.train.torch import TorchTrainer
    trainer = TorchTrainer(lambda: None, scaling_config=train.ScalingConfig(num_workers=2))
    for fit in (trainer.fit, tune.Tuner(lambda config: None).fit, lambda: tune.run(lambda config: None)):
        try:
            fit()
        except ValueError as error:
            print(error)
"""


@pytest.mark.lab
def test_serve_refuses_a_port_that_another_cluster_has_and_shares_one_among_its_own_nodes():
    write("job.py", SERVE)
    first = run("rayrig run --gpus 0 --nodes 2 -- python job.py old").says("serving")
    second = run("rayrig run --gpus 0 -- python job.py new")
    assert second.wait() == 1 and "port 8000 on node1 belongs to another cluster" in second.err, second
    write("go", "")
    assert first.succeeds().out.endswith("{'old'}\n") and "belongs to another" not in first.err


@pytest.mark.lab(2)
def test_the_default_storage_path_is_refused_at_the_start_where_a_node_cannot_see_it():
    write("job.py", DEFAULT_STORAGE)
    job = Batch("mkdir /tmp/own; rayrig run -- env HOME=/tmp/own python job.py", "-N2 -c2").succeeds()
    assert job.out.count("node2 does not share /tmp/own/ray_results, the default storage_path") == 3, job


@pytest.mark.lab(2)
def test_a_slurm_job_is_refused_where_a_node_has_other_code_in_a_folder_of_the_same_name():
    for host, word in (("", "new"), ("on node1", "new"), ("on node2", "old")):
        sh(f"{host} sh -c 'mkdir -p /tmp/code/lib; echo echo {word} >/tmp/code/lib/job.sh'")
    submit, refusal = "cd /tmp/code; rayrig run --on slurm --cpus 1 --memory 2G", "lib/job.sh differs from yours"
    assert run(f"{submit} --hosts node1 -- sh lib/job.sh", "login").succeeds().out == "new\n"
    alone = run(f"{submit} --hosts node2 -- sh lib/job.sh", "login")
    assert (alone.wait(), alone.out, refusal in alone.err) == (125, "", True), alone
    both = Batch("cd /tmp/code; rayrig run -- sh lib/job.sh", "-N2")
    assert (both.wait(), both.out, refusal in both.err) == (125, "", True), both
    run("rayrig up --on slurm --cpus 1 --memory 2G --hosts node2 --name x", "login").succeeds()
    visit = run("cd /tmp/code; rayrig exec x -- sh lib/job.sh", "login")
    assert (visit.wait(), visit.out, refusal in visit.err) == (125, "", True), visit
    run("rayrig down x", "login").succeeds()
