"""Interactive clusters end to end. The login host is the compute instance, and serves the stand-in for Azure."""

import contextlib
import json
import os
import re
import shlex
import signal
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from support import lab
from support.running import until

pytest.importorskip("azure.ai.ml")
import pyarrow
from azureml.standin import HARSH, KIND, StandIn
from azureml.standin.jobs import Nodes
from pyarrow import parquet

pytestmark = pytest.mark.lab(2)
NOTEBOOK = """
import json, os, socket, sys, time, types
import ray

def working_nodes():
    return [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]

def on_every_node(function=socket.gethostname):
    pins = [{"node:" + node["NodeManagerAddress"]: 0.01} for node in working_nodes()]
    task = ray.remote(num_cpus=0)(lambda: function())
    return sorted(ray.get([task.options(resources=pin).remote() for pin in pins]))

def result(*values):
    print("RESULT", json.dumps(values), flush=True)

config = json.load(open("config.json"))
ws = types.SimpleNamespace(name=config["workspace_name"], **config)
"""


@contextlib.contextmanager
def workspace(switches=KIND):
    with StandIn(Path("/home/azure"), switches, "10.77.0.1") as azure:
        azure.nodes = Nodes(azure, lambda rank: ["on", f"node{rank + 1}", "as", "alice"], "10.77.0.11")
        azure.run_jobs_on(azure.nodes)
        Path("/home/alice/config.json").write_text(json.dumps(azure.config))
        exports = shlex.join(f"{name}={value}" for name, value in azure.environ().items())
        azure.shell = lambda text: lab.run(f"export {exports}\n{text}", host="login")
        azure.notebook = lambda cells: azure.shell(f"exec python - <<'END'{NOTEBOOK}{cells}\nEND")
        yield azure
        until(lambda: not azure.active, "the end of every job", 30)
        assert not azure.bugs, azure.bugs[0]


def test_the_documented_notebook_of_0_1_4_with_either_head():
    with workspace(HARSH) as azure:
        notebook = azure.notebook("""
from ray_on_aml.core import Ray_On_AML
ray_on_aml = Ray_On_AML(ws=ws, compute_cluster="cpu", maxnode=2)
for ci_is_head in (True, False):
    ray = ray_on_aml.getRay(ci_is_head=ci_is_head)
    hosts, before = on_every_node(), ray_on_aml.getRun().status
    for usual in (("127.0.0.1", 8265), (ray_on_aml.headnode_private_ip(), 10001)):
        socket.create_connection(usual, 10).close()
    token = open(os.environ["RAY_AUTH_TOKEN_PATH"]).read()
    ray_on_aml.shutdown()
    result(hosts, ray_on_aml.headnode_private_ip, before, ray_on_aml.getRun().status != "Running", token)
assert "azureml" not in sys.modules
""")
        here, there = notebook.succeeds().results(2)
        assert here[:4] == [["login", "node1", "node2"], "10.77.0.1", "Running", True]
        assert there[:4] == [["node1", "node2"], "10.77.0.11", "Running", True]
        public = azure.all_that_colleagues_can_read().decode(errors="replace")
        assert here[4] not in public and there[4] not in public


def test_the_documented_notebook_of_0_2_4_with_mounts_and_the_dashboard():
    with workspace(HARSH) as azure:
        Path("/home/alice/data").mkdir()
        Path("/home/alice/data/a.txt").write_text("hello")
        Path("/home/alice/table").mkdir()
        parquet.write_table(pyarrow.table({"n": [1, 2, 3]}), "/home/alice/table/part.parquet")
        notebook = azure.notebook("""
from azure.ai.ml import Input, MLClient, Output
from azure.identity import AzureCliCredential
from ray_on_aml.core import Ray_On_AML
os.environ["RAYRIG_ENV"] = "RAY_DATA_PARQUET_FOOTER_NUM_ACTORS=1"  # Ray Data would start 32 processes
client = MLClient.from_config(AzureCliCredential(), enable_telemetry=False)
aml = Ray_On_AML(ml_client=client, compute_cluster="cpu")
inputs = {"data": Input(path="data"), "table": Input(path="table"), "n": 3}
ray = aml.getRay(pip_packages=["ray[data]==2.2.0"], inputs=inputs, outputs={"o": Output()})
client = ray.init(f"ray://{aml.headnode_private_ip}:10001")
ray.data.read_parquet(aml.mount_points["table"]).write_csv(aml.mount_points["o"] + "/new")
data = aml.mount_points["data"]
result(on_every_node(lambda: open(f"{data}/a.txt").read()), sorted(aml.mount_points), aml.cluster_job.name,
       os.path.exists(data))
client.disconnect()
while not os.path.exists("done"):
    time.sleep(0.1)
aml.shutdown()
""")
        assert notebook.results() == [[["hello"] * 2, ["data", "n", "o", "table"], azure.job.name, False]]
        assert [path.read_text().split() for path in azure.job.folder.glob("outputs/o/new/*")] == [['"n"', *"123"]]
        url, token = re.search(r"the dashboard is at (\S+); `(.*)`", notebook.err).groups()
        assert url == "http://127.0.0.1:8265"
        signed_in = f"r.Request('{url}/api/version', headers={{'Authorization': 'Bearer $({token})'}})"
        fetch = f"import urllib.request as r; print(r.urlopen({signed_in}).read())"
        assert "ray_version" in azure.shell(f'python -c "{fetch}"').succeeds().out
        Path("/home/alice/done").touch()
        notebook.succeeds()
        assert not azure.job.was_cancelled


def test_a_notebook_that_the_nodes_cannot_reach_uses_ray_client():
    with workspace() as azure:
        service = urlsplit(azure.tracking_uri).port
        lab.firewall("login", "input", f"iifname br0 tcp dport != {service} tcp flags syn / syn,ack drop")
        notebook = azure.notebook("""
from ray_on_aml.core import Ray_On_AML
from rayrig._session import own_node
own_node._CALLED_WITHIN = 2
aml = Ray_On_AML(compute_cluster="cpu")
aml.getRay(num_node=1).init(f"ray://{aml.headnode_private_ip}:10001")
result(on_every_node(), ray.util.client.ray.is_connected())
""")
        assert notebook.result() == [["node1"], True]
        assert "nodes cannot reach it" in notebook.err and not azure.job.was_cancelled


@pytest.mark.parametrize("head_here", [False, True])
def test_a_cluster_whose_notebook_is_killed_ends_itself(head_here):
    with workspace() as azure:
        notebook = azure.notebook(f"""
import rayrig
rayrig.cluster(on="azureml", compute="cpu", nodes=2, head_here={head_here}, env={{"WORD": "hush-hush"}})
result(on_every_node(lambda: os.environ["WORD"]), os.getpid(), ray.util.client.ray.is_connected())
time.sleep(300)
""")
        ((words, pid, is_a_client),) = notebook.results()
        assert words == ["hush-hush"] * (2 + head_here) and not is_a_client
        os.kill(pid, signal.SIGKILL)
        until(lambda: not azure.active, "the end of the job", 30)
        assert not azure.job.was_cancelled and b"hush-hush" not in azure.all_that_colleagues_can_read()


@pytest.mark.parametrize(("head_here", "switches"), [(False, KIND), (True, HARSH)], ids=["SIGTERM", "SIGKILL"])
def test_a_job_that_is_cancelled_in_the_portal_does_not_hang_the_notebook(head_here, switches):
    with workspace(switches) as azure:
        notebook = azure.notebook(f"""
import rayrig
with rayrig.cluster(on="azureml", compute="cpu", nodes=1, head_here={head_here}):
    sleeping = ray.remote(lambda: time.sleep(300)).remote()
    result()
    ray.get(sleeping)
""")
        notebook.results()
        azure.job.cancel()
        assert notebook.wait(30) == 1, str(notebook)
        assert re.search(r"(Cluster|Connection)Error: ", notebook.err), str(notebook)  # Ray Client may notice first


def test_a_command_here_carries_on_without_a_node_that_never_came():
    with workspace() as azure:
        azure.nodes.absent = {0}
        sizes = "--nodes 2 --min-nodes 1 --start-timeout 20"
        ran = azure.shell(f"rayrig run --on azureml --compute cpu --head-here {sizes} -- python $P/everywhere.py")
        assert ran.result() == ["login", "node2"]
        assert "carrying on with 2 nodes: rank 0: did not join" in ran.err and azure.job.was_cancelled


def test_a_job_adds_nodes_to_a_cluster_and_ends_with_it():
    with workspace() as azure:
        start = "rayrig up --name lab --interface br0 && rayrig join lab --on azureml --compute cpu --nodes 2"
        ran = azure.shell(f"{start} && rayrig exec lab -- python $P/everywhere.py; rayrig down lab")
        assert ran.result() == ["login", "node1", "node2"]
