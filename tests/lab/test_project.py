"""From a new account to results: `init`, built environments, forwarded ports, and a cluster's one folder."""

import re
import sys
from pathlib import Path

import pytest
from support.lab import firewall, run, sh, skip_the_requeue_wait, write
from support.laptop import INDEX_LOG, TARGET, laptop, make_the_site_bare, serve_an_index, set_up_a_laptop
from support.running import REPOSITORY, until

TOOLS = "/var/cache/gpu-lab/apptainer/bin"  # squashfs's too
SMALL = "--cpus 2 --memory 4G"
OFFLINE_CONDA = "MAMBA_OFFLINE=true CONDA_PKGS_DIRS=/home/alice/pkgs,/var/cache/gpu-lab/conda"
LOOKS_AT_CONDA = """
    import json, os, shutil, ray, tabulate
    @ray.remote
    def look():
        paths = (shutil.which("jq"), tabulate.__file__)
        return [os.environ["MINE"], *(it.startswith(os.environ["CONDA_PREFIX"]) for it in paths)]
    ray.init()
    on_each = [look.options(label_selector={"ray.io/node-id": it["NodeID"]}).remote() for it in ray.nodes()]
    print("RESULT", json.dumps(ray.get(on_each)))
"""


def left_on(host):
    return sh(f"on {host} find /tmp -name pyvenv.cfg")


@pytest.mark.lab(2)
def test_two_commands_on_a_new_account_and_the_doctor_there():
    set_up_a_laptop({"requirements.txt": "tabulate\n"})
    make_the_site_bare("node1")
    job = f"rayrig run --on lab --hosts node1 {SMALL} -- python imported.py tabulate"
    first = laptop(f"cp $P/imported.py .; rayrig init site --name lab --yes >&2 && {job}")
    assert first.result()["node1"].startswith("/tmp/rayrig-packages-")
    assert "built it in" in first.err
    asked = INDEX_LOG.read_text()
    assert "built it in" not in laptop(f"echo '# edited' >>imported.py; {job}").succeeds().err
    assert (INDEX_LOG.read_text(), left_on("node1")) == (asked, "")
    assert int(sh("find /home/alice | wc -l")) < 5000

    laptop("rayrig doctor --via site").succeeds()
    proof = f"rayrig doctor --cluster --on lab --hosts node1 {SMALL} --gpus 1 --env ROCM_PATH=/var/cache/gpu-lab/rocm"
    laptop(proof).succeeds()
    built = "find /home/alice -path '*/environments/*' -name 'packages.*'"
    assert sh(built)
    laptop("rayrig clean --on lab").succeeds()
    assert not sh(built)


@pytest.mark.lab(2)
@pytest.mark.parametrize("way", ["unpacked", "mounted"])
def test_an_environment_is_one_file_on_the_shared_file_system(way):
    serve_an_index()
    sh(f"mkdir -m 1777 /run/lab/scratch; {REPOSITORY}/tests/rig/slowfs /run/lab/scratch")
    for host in ("node1", "node2") if way == "mounted" else ():
        sh(f"on {host} chmod 666 /dev/fuse")
    write("requirements.txt", "tabulate")
    tools = f"PATH=$PATH:{TOOLS}" * (way == "mounted")
    job = f"rayrig run --on slurm --nodes 2 {SMALL} --requirements requirements.txt -- python $P/imported.py tabulate"
    found = run(f"RAYRIG_HOME=/srv/alice {tools} {job}", "login").result()
    assert [f"-{way}" in found[host] for host in ("node1", "node2")] == [True, True]
    assert int(sh("od -An -tu8 -N8 /run/lab/slowfs/node2")) <= 300
    until(lambda: not left_on("node1") + left_on("node2"), "the nodes' copies to go")


@pytest.mark.lab(2)
def test_a_conda_environment_is_active_in_every_task_and_a_failed_build_says_why():
    serve_an_index()
    python = "python={}.{}".format(*sys.version_info)
    lines = f"channels: [conda-forge]\ndependencies: [{python}, jq, pip, pip: [tabulate]]\nvariables: {{MINE: a $b}}\n"
    write("environment.yml", lines)
    write("bad.yml", lines.replace("jq", "no-such-package"))
    write("job.py", LOOKS_AT_CONDA)
    job = f"{OFFLINE_CONDA} rayrig run --on slurm --nodes 2 {SMALL} --requirements {{}} -- python job.py"
    failed = run(job.format("bad.yml"), "login")
    assert (failed.wait(), "no-such-package" in failed.err) == (1, True), failed
    assert run(job.format("environment.yml"), "login").result() == [["a $b", True, True]] * 2


@pytest.mark.lab(1)
def test_an_environment_goes_on_top_of_an_images_pytorch():
    serve_an_index()
    shown = sorted({"/usr", "/etc", "/var/cache", "/run/lab", sys.prefix, sys.base_prefix, str(REPOSITORY)})
    folders = " ".join(f"image{it}" for it in [*shown, "/home", "/tmp", "/proc", "/sys", "/dev"])
    run(f"mkdir -p {folders}; for name in bin lib lib64; do ln -s usr/$name image/$name; done").succeeds()
    write("requirements.txt", "torch>=2\ntabulate")
    wrap = f"{TOOLS}/apptainer --silent exec --bind {','.join(shown)} --env PATH={sys.prefix}/bin:/usr/bin image"
    both = "sh -c 'python $0/imported.py torch && python $0/imported.py tabulate' $P"
    job = run(f"rayrig run --on slurm {SMALL} --wrap '{wrap}' --requirements requirements.txt -- {both}", "login")
    torch, tabulate = (it["node1"] for it in job.succeeds().results(2))
    assert (torch.startswith(sys.prefix), tabulate.startswith("/tmp/rayrig-packages-")) == (True, True)


@pytest.mark.lab(2)
def test_a_port_keeps_its_address_across_a_requeue_and_is_closed_to_others():
    set_up_a_laptop({"rayrig.toml": TARGET})
    firewall("node1", "input", "tcp dport 22 drop")
    serve = "echo $RAYRIG_ATTEMPT $RAYRIG_RUN >out; exec python -m http.server -b 127.0.0.1 8123"
    job = laptop(f"exec rayrig run --on site --name x --restarts 1 --forward 18123:8123 -- sh -c '{serve}'")

    def answer(user="alice"):
        assert job.poll() is None, job
        return sh(f"on node2 as {user} curl -s -m 3 http://127.0.0.1:18123/out || true").split()

    attempt, name = until(answer, "an answer on the laptop")
    assert (attempt, answer("bob")) == ("1", [])
    assert laptop("rayrig fetch x && cat out").succeeds().out == f"1 {name}\n"
    sh("scontrol requeue $(squeue -h -o %A)")
    until(skip_the_requeue_wait, "the requeue")
    until(lambda: answer() == ["2", name], "an answer from the second attempt")
    laptop("rayrig down x").succeeds()
    job.wait()
    again = laptop("rayrig run --on site --name x -- sh -c 'echo $RAYRIG_RUN | tee out'").succeeds()
    assert again.out.strip() not in ("", name)


@pytest.mark.lab(3)
def test_a_cluster_has_one_folder_a_shell_on_each_node_and_outlives_a_wrong_cell():
    set_up_a_laptop({"rayrig.toml": TARGET.replace('"node1"', '"node1", "node3"')})
    laptop("rayrig up --on site --name lab --gpus 1").succeeds()
    laptop("rayrig exec --node node3 -- sh -c 'hostname >notebook'").succeeds()
    assert laptop("rayrig exec -- cp notebook out && cat out").succeeds().out == "node3\n"
    assert "node1, node3" in laptop("rayrig exec --node node9 -- true").says("node9").err

    cells = "sleep 99 & python impossible.py an_actor_through_a_task; kill $! && echo RESULT 1"
    script = laptop(f"cp $P/impossible.py .; rayrig exec -- sh -c '{cells}'")
    assert script.result() == 1
    assert re.search("RayrigError: .*99 GPUs, which can never run", script.err)
    assert "alice@node1" in run("rayrig dashboard --print", "login").succeeds().err
    laptop("rayrig down").succeeds()


@pytest.mark.lab(2)
def test_a_breakpoint_in_a_task_is_reached_from_its_node():
    task = "ray.remote(resources={'node:10.77.0.12': 0.01})(lambda secret=6 * 7: (breakpoint(), secret))"
    write("stops.py", f"import ray; ray.init(); print('RESULT', ray.get({task}.remote())[1])")
    job = run(f"rayrig run --on slurm --nodes 2 {SMALL} --env RAY_DEBUG=legacy -- python stops.py", "login")
    port = re.search(r"session open at \S+:(\d+)", job.says("use 'ray debug'").err)[1]
    assert run(f"exec 3<>/dev/tcp/127.0.0.1/{port}; cat <&3", "node2", "bob").succeeds().out == ""
    debugger = run("mkfifo keys; rayrig exec --node node2 -- ray debug <>keys", "login")
    for prompt, keys in {"breakpoint index": "0", "(Pdb)": "p secret * 'x'", 42 * "x": "continue"}.items():
        debugger.says(prompt)
        Path("/home/alice/keys").write_text(f"{keys}\n")
    assert job.result() == 42
    debugger.wait()


@pytest.mark.lab(1, LAB_SLURM_CONF="PartitionName=short Nodes=ALL MaxTime=30")
def test_what_a_site_cannot_give_is_refused_with_what_it_has():
    for flags, said in {
        "--partition gpu": "short: 1 node with 8 GPUs, for 30m",
        "--gpus 16": "8 GPUs",
        "--partition short --time 2h": "over the partition's limit of 30m",
    }.items():
        refused = run(f"rayrig run --on slurm {SMALL} {flags} -- true", "login")
        assert refused.wait() and said in refused.err, refused
    assert not sh("squeue -h")
