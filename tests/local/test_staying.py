"""Clusters that stay on this machine."""


def names(run):
    return sorted(cluster["name"] for cluster in run("rayrig ls --json").json()["clusters"])


def test_two_clusters_side_by_side(run):
    for script in [run(f"rayrig up --name {name} --cpus {cpus}") for name, cpus in (("a", 1), ("b", 3))]:
        script.succeeds()
    assert names(run) == ["a", "b"]
    assert "already a cluster named a" in run("rayrig up --name a").says("error").err
    assert "several clusters" in run("rayrig exec -- true").says("error").err
    count = "python -c 'import ray; ray.init(); print(ray.cluster_resources()[\"CPU\"])'"
    assert run(f"rayrig exec b -- {count}").json() == 3
    exec_session = run("rayrig exec a -- sh -c 'echo running; sleep 300'").says("running")
    run("rayrig down a").succeeds()
    assert exec_session.wait() == 125
    assert run(f"rayrig join b --cpus 2 && rayrig exec -- {count}").json() == 5
    assert "logs are in" in run("rayrig logs").succeeds().err
    run("rayrig down").succeeds()
    assert names(run) == []


def test_a_request_waits_for_a_node_that_can_meet_it(run):
    program = 'import ray; print(ray.get(ray.remote(resources={"tape": 1})(lambda: 7).remote()))'
    script = run(f"rayrig run --name waits --wait-for-resources -- python -c '{program}'").says("is up")
    run("rayrig join waits --resources tape=1").succeeds()
    assert script.succeeds().out.endswith("7\n")
