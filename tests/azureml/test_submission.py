"""What is sent and what is refused."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from azure.ai.ml import Input, MLClient, Output
from azure.ai.ml.entities import Environment
from azureml.sending import credential, ending, planned, sent
from azureml.standin.service import token_of

from rayrig import RayrigError
from rayrig._launchers import azureml_node
from rayrig._providers.azureml import recipe, upload


def test_by_default_five_nodes_get_our_versions_a_time_limit_and_room_for_objects(azure):
    job = sent(azure)
    assert job.nodes == 5
    assert job.definition["distribution"] == {"distributionType": "PyTorch", "processCountPerInstance": 1}
    assert job.definition["limits"]["timeout"] == "P1DT15M"
    assert job.definition["resources"]["shmSize"] == "48g"
    *conda, pip = yaml.safe_load(azure.environment_of(job)["condaFile"])["dependencies"]
    assert "python={}.{}.{}".format(*sys.version_info) in conda
    assert f"ray[client,default]=={recipe.environment.ray_version()}" in pip["pip"]


@pytest.mark.parametrize(("given", "expected"), [("48gb", "48g"), ("1.5G", "1536m"), (1 << 30, "1g")])
def test_shm_size_is_sent_as_the_service_spells_it(azure, given, expected):
    assert sent(azure, shm_size=given).definition["resources"]["shmSize"] == expected


@pytest.mark.parametrize(
    ("size", "image", "devices"),
    [("Standard_NC24ads_A100_v4", "cuda", False), ("Standard_ND96isr_MI300X_v5", "rocm", True)],
)
def test_the_image_suits_the_gpus(azure, size, image, devices):
    azure.add_compute("gpu", size, 5)
    job = sent(azure, compute="gpu")
    assert image in azure.environment_of(job)["image"]
    assert ("/dev/kfd" in job.definition["resources"].get("dockerArgs", "")) == devices


@pytest.mark.parametrize(
    ("given", "version"),
    [("mine", "2"), ("mine:1", "1"), ("azureml:mine@latest", "2"), (SimpleNamespace(name="mine", version="1"), "1")],
)
def test_a_registered_environment_is_used_as_it_is(azure, given, version):
    azure.environments |= {("mine", number): {"image": f"mine:{number}"} for number in "12"}
    assert azure.environment_of(sent(azure, environment=given)) == {"image": f"mine:{version}"}


def test_the_sdks_own_objects_are_taken(azure):
    Path("config.json").unlink()
    client = MLClient(credential("alice"), *azure.config.values(), enable_telemetry=False)
    data = Input(type="uri_file", path="azureml://datastores/lake/paths/a.csv", mode="download")
    model = Output(type="custom_model", mode="upload")
    job = sent(
        azure, workspace=client, environment=Environment(image="own:1"), inputs={"a": data}, outputs={"m": model}
    )
    assert job.definition["inputs"] == {"a": {"uri": data.path, "mode": "Download", "jobInputType": "uri_file"}}
    assert job.definition["outputs"] == {"m": {"mode": "Upload", "jobOutputType": "custom_model"}}
    assert azure.environment_of(job)["image"] == "own:1"


def test_a_workspace_of_sdk_v1_brings_its_own_sign_in(azure):
    Path("config.json").unlink()
    subscription, group, name = azure.config.values()
    old = SimpleNamespace(subscription_id=subscription, resource_group=group, name=name, _auth=credential("carol"))
    sent(azure, workspace=old)
    assert {request.token for request in azure.requests if "/jobs/" in request.path} == {token_of("carol")}


@pytest.mark.parametrize(("vnet", "group"), [("net", "group"), ("network-team/net", "network-team")])
def test_a_missing_compute_cluster_is_created_but_not_by_a_dry_run(azure, vnet, group):
    made = planned(compute="new", vm_size="Standard_DS3_v2", vnet=vnet, subnet="ray", nodes=3)
    assert "to be created" in made.describe()
    assert {request.method for request in azure.requests} == {"GET"}
    made.start(wait=False)
    created = azure.computes["new"]
    assert (created["scaleSettings"]["minNodeCount"], created["scaleSettings"]["maxNodeCount"]) == (0, 3)
    assert created["subnet"]["id"].endswith(f"/{group}/providers/Microsoft.Network/virtualNetworks/net/subnets/ray")


REFUSED = [
    ({"nodes": 0}, "whole number from 1"),
    ({"nodes": 9}, "cpu has at most 8 nodes, and 9"),
    ({"min_nodes": 6}, "more than the job's 5 nodes"),
    ({"compute": None}, "needs --compute\nlab has: cpu"),
    ({"compute": "cpus"}, "Did you mean 'cpu'"),
    ({"compute": "a/b"}, "bad compute"),
    ({"compute": "new", "vm_size": "Standard_DS3_v22"}, "Did you mean 'Standard_DS3_v2'"),
    ({"compute": "new", "vm_size": "Standard_NC24ads_A100_v4", "gpus": 2}, "A100_v4 has 1"),
    ({"compute": "new", "vm_size": "Standard_DS3_v2", "subnet": "ray"}, "--subnet needs --vnet"),
    ({"gpus": 1}, "has none"),
    ({"shm_size": "much"}, "bad shm_size"),
    ({"object_store": "60G"}, "--shm-size"),
    ({"workspace": "other"}, "cannot open the workspace other"),
    ({"environment": "absent"}, "cannot find the environment absent"),
    ({"environment": "mine", "pip": "torch"}, "--pip cannot change it"),
    ({"inputs": {"data": "nowhere"}}, "neither here nor an address"),
    ({"inputs": {"data": "https://store.invalid/a?sv=1&sig=secret"}}, "holds a signature"),
    ({"inputs": {"data": Input(path="https://store.invalid/a?sig=secret")}}, "address of data holds"),
    ({"inputs": {"x": "."}, "outputs": {"x": None}}, "both an input and an output"),
    ({"outputs": {"out": "results"}}, "not an address"),
    ({"command": ("cat", "${{inputs.data}}")}, "not among --inputs"),
    ({"command": (), "ray_version": "2.50.1"}, "cannot connect to Ray 2.50.1"),
    ({"code": "nowhere"}, "not a folder"),
]


@pytest.mark.parametrize(("settings", "complaint"), REFUSED, ids=[complaint for _, complaint in REFUSED])
def test_mistakes_are_refused_before_anything_is_sent(azure, settings, complaint):
    with pytest.raises(RayrigError, match=complaint):
        planned(**settings)
    assert {request.method for request in azure.requests} <= {"GET"}


@pytest.mark.parametrize("rules", [b"data/\n*.zip\n_*\n", b"\xef\xbb\xbfdata/\r\n\r\n*.zip\r\n_*"])
def test_the_upload_leaves_out_what_is_ignored_or_secret(azure, monkeypatch, rules):
    Path(".env.local").write_text("x")
    Path("rayrig.toml").write_text("")
    for name in ("job.py", "lib/é b.py", "data/big", "old.zip", ".env", ".git/HEAD", "env/pyvenv.cfg", "state/token"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text("x")
    Path("lib/loop").symlink_to("..")
    Path(".gitignore").write_bytes(rules)
    monkeypatch.setenv("RAYRIG_HOME", "state")
    ours = {"_rayrig/boot.py", "_rayrig/manifest.json", "_rayrig/rayrig.zip", ".amlignore"}
    assert azure.code_of(sent(azure)).keys() == {"job.py", "lib/é b.py", "config.json", ".gitignore", *ours}
    assert azure.code_of(sent(azure, command=())).keys() == ours


def test_values_of_env_are_in_no_upload_whichever_file_holds_them(azure, monkeypatch, capsys):
    Path("lib").mkdir()
    Path("lib/pyproject.toml").write_text("[tool.rayrig]\nnodes = 2")
    Path("pyproject.toml").write_text('[tool.rayrig.targets.big]\nenv = { HF_TOKEN = "hush-hush" }')
    for name in ("rayrig.toml", "rayrig.toml.amltmp", "mine.conf", "mine.conf~", "pyproject.toml.amltmp"):
        Path(name).write_text('env = { HF_TOKEN = "hush-hush" }')
    monkeypatch.setenv("RAYRIG_SETTINGS", "mine.conf")
    azure.on_submit = ending("Completed")
    assert planned().run() == 0
    assert b"hush-hush" not in azure.all_that_colleagues_can_read()
    assert "lib/pyproject.toml" in azure.code_of(azure.job)
    assert "leaving behind mine.conf, mine.conf~, pyproject.toml" in capsys.readouterr().err


def test_an_input_folder_with_secrets_is_refused_until_it_ignores_them(azure):
    Path("../data/.aws").mkdir(parents=True)
    for name in (".env", ".aws/config", "a.csv"):
        Path("../data", name).write_text("1" if name == "a.csv" else "hush-hush")
    for given in ("../data", Input(path="../data")):
        with pytest.raises(RayrigError, match=r"input data would upload .*: \.aws, \.env\n.*data/\.amlignore"):
            planned(inputs={"data": given})
    Path("../data/.amlignore").write_text(".env\n.aws/\n")
    sent(azure, inputs={"data": "../data"})
    assert azure.blobs_under("a.csv") and b"hush-hush" not in azure.all_that_colleagues_can_read()


@pytest.mark.parametrize(
    ("given", "file"), [(".env", ".env"), (".aws", ".aws/credentials"), ("clone", "clone/.git/config")]
)
def test_an_input_that_is_a_secret_or_a_clone_with_a_login_is_refused(azure, given, file):
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    Path(file).write_text("url = https://me:hush@code.invalid/data")
    with pytest.raises(RayrigError, match=r"the input data .*may hold secrets"):
        planned(inputs={"data": given})


def test_a_notebooks_nodes_have_their_python_at_its_path_too(azure, tmp_path):
    assert json.loads(azure.code_of(sent(azure, command=()))["_rayrig/manifest.json"])["prefix"] == sys.prefix
    absent = tmp_path / "anaconda/envs/notebook"
    with azureml_node._python_also_at(str(absent)), azureml_node._python_also_at(str(tmp_path)):
        assert absent.samefile(sys.prefix) and not tmp_path.is_symlink()
    assert not absent.is_symlink()


def test_a_folder_that_is_too_large_is_refused(azure):
    with open("checkpoint", "wb") as file:
        file.truncate(upload.LARGEST_FOLDER + 1)
    with pytest.raises(RayrigError, match=r"too large.*\n.*\.amlignore"):
        planned()
