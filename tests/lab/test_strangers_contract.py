"""Another user of a shared machine can run nothing and read nothing. CI runs this on each supported Ray."""

import re

import pytest
from support.lab import run, sh, write

BUSY = """
    import time, ray
    ray.init()
    actors = [ray.remote(num_cpus=1)(type("A", (), {"f": lambda _: 1})).remote() for _ in range(2)]
    ray.get([actor.f.remote() for actor in actors])
    print("busy", flush=True)
    time.sleep(600)
"""
CLIENT = "import rayrig, ray, time; rayrig.attach(); print(ray.get(ray.remote(lambda: 'in').remote())); time.sleep(600)"


def listening(host):
    """The address and program of each port that alice has open there."""
    rows = re.findall(r"LISTEN +\d+ +\d+ +(\S+):(\d+) .*?pid=(\d+)", sh(f"on {host} as alice ss -Htlnp"))
    commands = dict(line.split(None, 1) for line in sh(f"on {host} ps -ww -u alice -o pid=,args=").splitlines())
    plain = {"*": "127.0.0.1", "0.0.0.0": "127.0.0.1", "[::]": "127.0.0.1"}
    return {
        f"{plain.get(address, address).strip('[]').removeprefix('::ffff:')}:{port}": commands.get(pid, "")
        for address, port, pid in rows
    }


@pytest.mark.lab(2)
def test_every_port_refuses_another_user_and_serves_the_owner():
    write("busy.py", BUSY)
    run("rayrig up --on slurm --nodes 2 --cpus 1 --memory 4G --client", "login").succeeds()
    elsewhere = """--entrypoint-resources '{"node:10.77.0.12": 0.1}'"""
    job = run(f"rayrig exec -- ray job submit {elsewhere} -- hostname", "login").succeeds()
    assert "\nnode2\n" in job.out
    client = run(f'exec python -uc "{CLIENT}"', "login").says("in\n")
    busy = run("exec rayrig exec -- python busy.py", "login").says("busy")

    for host, at_least in (("node1", 13), ("node2", 8)):
        ports = listening(host)
        seen = run(f"python $P/stranger.py {' '.join(ports)}", host, "bob").result()
        assert len(seen) >= at_least, ports
        assert {f"{it} {ports[it][:150]}": calls["answered"] for it, calls in seen.items() if calls["answered"]} == {}
        silent = [ports[it] for it, calls in seen.items() if not calls["tried"]]
        assert all("rayrig._launchers" in it for it in silent), silent  # the head's own port, with its handshake
    run("rayrig down", "login").succeeds()
    busy.wait()
    client.wait()
