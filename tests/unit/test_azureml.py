"""What needs no Azure SDK: detecting a job, finding the workspace, and the environment's recipe."""

import json
import platform
import socket
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import msgspec
import pytest

from rayrig import RayrigError
from rayrig._base.settings import resolve
from rayrig._providers import allocation, azureml
from rayrig._providers.azureml import boot, config, extras, logs, manifest, recipe
from rayrig._ray.environment import ray_version
from rayrig._run.record import Attempt

JOB = {"AZUREML_RUN_ID": "job_1"}
MPI = {**JOB, "OMPI_COMM_WORLD_RANK": "3", "OMPI_COMM_WORLD_SIZE": "4"}
CONFIG = {"subscription_id": "sub", "resource_group": "group", "workspace_name": "lab"}
LAB = config.Address("sub", "group", "lab")


@pytest.mark.parametrize(
    ("environ", "head"),
    [
        ({**JOB, "RANK": "3", "NODE_RANK": "1", "WORLD_SIZE": "4", "MASTER_ADDR": "10.0.0.4"}, "10.0.0.4"),
        ({**MPI, "AZ_BATCHAI_MPI_MASTER_NODE": "first"}, "first"),
        ({**MPI, "AZ_BATCH_MASTER_NODE": "first:6000"}, "first"),
        ({**MPI, "AZ_BATCHAI_MPI_MASTER_NODE": "first", "AZ_BATCH_MASTER_NODE": "10.0.0.4:6000"}, "10.0.0.4"),
        ({**MPI, "AZ_BATCHAI_MPI_MASTER_NODE": "first", "NODE_RANK": "1", "WORLD_SIZE": "4"}, "first"),
    ],
)
def test_a_rank_knows_its_place_and_its_head(environ, head):
    placement = allocation.detect(environ)
    assert (placement.provider, placement.rank, placement.size, placement.head_hint) == ("azureml", 3, 4, head)


@pytest.mark.parametrize(
    ("environ", "missing"),
    [
        (MPI, "AZ_BATCHAI_MPI_MASTER_NODE"),
        ({**JOB, "WORLD_SIZE": "2", "MASTER_ADDR": "first"}, "RANK"),
        ({**JOB, "WORLD_SIZE": "2", "RANK": "0"}, "MASTER_ADDR"),
    ],
)
def test_half_a_distribution_is_an_error(environ, missing):
    with pytest.raises(RayrigError, match=f"but {missing} is not"):
        allocation.detect(environ)


def test_rays_note_counts_only_while_something_listens_there(tmp_path):
    environ = {**JOB, "RAY_TMPDIR": str(tmp_path)}
    (tmp_path / "ray").mkdir()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        (tmp_path / "ray/ray_current_cluster").write_text(address)
        assert azureml.running_ray(environ) == address
        assert azureml.running_ray({"RAY_TMPDIR": str(tmp_path)}) is None
    assert azureml.running_ray(environ) is None


def test_a_compute_instance_publishes_its_ports(tmp_path, monkeypatch):
    monkeypatch.setattr(azureml, "INSTANCE_FILE", tmp_path / "nbvm")
    assert azureml.published_url({"CI_NAME": "box"}, 8265) is None
    (tmp_path / "nbvm").write_bytes(b"\xef\xbb\xbfinstance=box\r\n\r\nDomainSuffix = west.instances.azureml.ms\r\n")
    assert azureml.published_url({"CI_NAME": "box"}, 8265) == "https://box-8265.west.instances.azureml.ms"
    assert azureml.published_url({}, 8265) is None


def located(folder=None, environ=None, **given):
    return config.locate(resolve(given), environ or {}, folder or Path.cwd())


@pytest.mark.parametrize(
    "data",
    [
        json.dumps(CONFIG).encode("utf-8-sig"),
        json.dumps(CONFIG, indent=2).replace("\n", "\r\n\r\n").encode("utf-16"),
        json.dumps({key.upper(): f" {value} " for key, value in CONFIG.items()}).encode(),
        json.dumps({"Id": None, "Scope": LAB.id}).encode(),
    ],
)
def test_the_nearest_config_of_a_workspace_is_read_however_it_was_saved(tmp_path, data):
    for name, content in {".azureml/config.json": data, "model/config.json": b'{"layers": 12}'}.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_bytes(content)
    assert located(tmp_path / "model") == LAB


def test_settings_win_over_the_file_and_can_stand_alone(tmp_path):
    assert located(workspace="lab", resource_group="group", subscription="sub") == located(workspace=LAB.id) == LAB
    (tmp_path / "other.json").write_text(json.dumps(CONFIG))
    assert located(workspace="other.json", resource_group="second") == ("sub", "second", "lab")
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    assert located(workspace="second") == ("sub", "group", "second")


def test_without_a_file_the_missing_flags_are_named():
    with pytest.raises(RayrigError, match=r"give --subscription, --resource-group\."):
        located(workspace="lab")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('{"workspace_name": "lab",}', "not valid JSON"),
        (json.dumps({**CONFIG, "resource_group": "../x"}), "no usable resource_group"),
        ('{"workspace_name":' + "[" * 100_000, "nested too deeply"),
        ('{"workspace_name": "lab"}' + " " * config.LARGEST_FILE, "larger than 1 MiB"),
    ],
    ids=["comma", "path", "deep", "large"],
)
def test_a_broken_config_is_named(tmp_path, text, complaint):
    (tmp_path / "config.json").write_text(text)
    with pytest.raises(RayrigError, match=f"config.json .*{complaint}"):
        located()


@pytest.fixture
def installed(monkeypatch):
    """The versions here of all but rayrig's own requirements, for the test to fill in."""
    versions = {"ray": ray_version()}
    declared_by = extras._declared_by
    monkeypatch.setattr(extras, "version_here", versions.get)
    monkeypatch.setattr(extras, "_declared_by", lambda name: declared_by(name) if name in ("rayrig", "ray") else [])
    return versions


def cooked(connects=False, **given):
    return recipe.recipe(resolve(given), None, connects=connects)


def test_a_package_with_ray_in_its_name_does_not_replace_ray(installed):
    made = cooked(pip=["xarray", "ray[tune]"], conda="gdal", image="own:1")
    assert {f"ray[client,default]=={ray_version()}", "ray[tune]", "xarray"} <= {*made.pip}
    assert (made.image, made.conda) == ("own:1", [f"python={platform.python_version()}", "pip", "gdal"])


def test_base_lists_follow_this_python_and_can_be_replaced(monkeypatch):
    monkeypatch.setattr(extras, "installed_here", list)
    monkeypatch.setattr(recipe, "BASE_PIP", ("pytest", "not-installed"))
    ours = f"pytest=={pytest.__version__}"
    assert cooked().pip[-1] == ours
    assert [line for line in cooked(pip="PyTest<8").pip if "test" in line.lower()] == ["PyTest<8"]
    assert ours not in cooked(base_pip="").pip and cooked(base_pip=["polars"]).pip[-1] == "polars"
    assert cooked(base_conda=["python=3.12", "pip=24"]).conda == ["python=3.12", "pip=24"]


def test_nodes_get_what_the_extras_here_need_at_the_versions_here(installed):
    installed |= {"deltalake": "1.5", "torch": "2.6"}
    assert not [line for line in cooked().pip if "deltalake" in line]  # Ray Data's own packages are missing
    installed |= {"numpy": "2", "pandas": "3", "pyarrow": "20", "fsspec": "2026"}
    assert {"deltalake==1.5", "ray[data]", "pyarrow==20"} <= {*cooked().pip}
    assert not [line for line in cooked().pip if line.startswith(("torch", "mssql", "raydp", "pytest"))]
    installed |= {"raydp": "1.6.5", "pyspark": "3.5.1", "setuptools": "80"}
    assert {"raydp==1.6.5", "pyspark==3.5.1"} <= {*cooked().pip} and "openjdk=17" in cooked().conda
    assert cooked(conda="openjdk=11").conda[2:] == ["openjdk=11"]
    assert cooked(base_pip="").pip == extras.requirements(ray_version())


@pytest.mark.parametrize("line", ["rayrig[data,sql]", "RayRig [SQL] >= 0.1", "rayrig[sql] @ git+file:///rayrig"])
def test_extras_that_are_named_are_installed(installed, line):
    installed["adlfs"] = "2026.1"
    pip = cooked(base_pip="", pip=[line, "deltalake==1.2"]).pip
    assert {"mssql-python>=1.16", "adlfs==2026.1", "ray[data]"} <= {*pip}
    assert [it for it in pip if recipe.name_of(it) in ("rayrig", "deltalake")] == ["deltalake==1.2"]


def test_a_notebook_keeps_its_python_and_is_warned_of_other_versions(installed, capsys):
    installed["dask"] = "2026.1"
    made = cooked(connects=True, conda="python={}.{}".format(*sys.version_info), pip="dask==2022.2.0")
    assert f"python={platform.python_version()}" in made.conda
    assert "they get dask==2022.2.0 (here 2026.1)" in capsys.readouterr().err


@pytest.mark.parametrize("given", [{"ray_version": "2.49.1"}, {"pip": "Ray[data] == 2.49.1"}])
def test_only_a_batch_job_can_have_another_ray(given):
    assert "ray[client,default]==2.49.1" in cooked(**given).pip
    with pytest.raises(RayrigError, match=r"cannot connect to Ray 2\.49\.1"):
        cooked(connects=True, **given)


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        ({"ray_version": "2.2.0"}, "too old"),
        ({"pip": "ray<2"}, "does not fit ray<2"),
        ({"pip": "torch, numpy"}, "not a pip requirement"),
        ({"pip": "--extra-index-url https://me:secret@packages.invalid/simple"}, "holds a password"),
        ({"pip": "mine @ https://store.invalid/mine.whl?sv=1&sig=secret"}, "holds a password"),
        ({"pip": "rayrig[sparc]"}, "no extra 'sparc'\nDid you mean 'spark'"),
        ({"conda": "python=3.9.18"}, "too old: rayrig needs Python 3.10"),
        ({"conda": "ray-default"}, "Ray comes from pip"),
        ({"conda": "python=3.8", "connects": True}, "need this program's Python"),
    ],
)
def test_packages_that_cannot_work_are_refused(given, complaint):
    with pytest.raises(RayrigError, match=complaint):
        cooked(**given)


@pytest.mark.parametrize(
    ("size", "vendor"),
    [
        ("Standard_DS3_v2", None),
        ("STANDARD_NC6S_V3", "nvidia"),
        ("Standard_NC4as_T4_v3", "nvidia"),
        ("Standard_ND96isr_H100_v5", "nvidia"),
        ("Standard_ND96isr_MI300X_v5", "amd"),
        ("Standard_NV8as_v4", "amd"),
        ("Standard_NV12ads_V710_v5", "amd"),
    ],
)
def test_a_size_tells_its_gpus_maker(size, vendor):
    assert recipe.vendor_of(size) == vendor


def test_a_node_installs_only_what_its_environment_lacks(tmp_path):
    with zipfile.ZipFile(tmp_path / "small-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("small.py", "")
        wheel.writestr("small-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: small\nVersion: 1\n")
        wheel.writestr("small-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("small-1.dist-info/RECORD", "")
    venv.create(tmp_path / "env", with_pip=True, symlinks=True)

    def install(*requirements):
        code = f"import runpy; runpy.run_path({boot.__file__!r})['install_missing']({[*requirements]}); import small"
        environ = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(tmp_path)}
        return subprocess.run([tmp_path / "env/bin/python", "-c", code], env=environ, capture_output=True, text=True)

    done = install("pip>=1", "small>=1")
    assert (done.returncode, done.stderr) == (0, "rayrig: installing what this environment lacks: small>=1\n")
    failed = install("absent>=1")
    assert failed.returncode == 1 and "add them to the environment: 'absent>=1'" in failed.stderr


def test_without_the_sdk_nodes_work_and_submitting_names_the_extra():
    code = """
import sys
sys.modules["azure"] = None
import ray_on_aml.core, rayrig._launchers.azureml_node, rayrig._cli
sys.argv = ["rayrig", "run", "--on", "azureml", "--", "true"]
rayrig._cli.main()
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 1 and done.stderr.endswith("Install rayrig[azure].\n")


@pytest.mark.parametrize(
    ("first", "others"),
    [
        (["user_logs/std_log_process_000.txt"], ["user_logs/std_log_process_010.txt", "user_logs/mpi_log.txt"]),
        (["user_logs/std_log_node_00_ps.txt"], ["user_logs/std_log_node_01_ps.txt"]),
        (["user_logs/std_log_0.txt"], ["user_logs/std_log_10.txt", "azureml-logs/70_driver_log.txt"]),
        (["azureml-logs/70_driver_log_0.txt"], ["azureml-logs/70_driver_log_1.txt", "azureml-logs/65_job_prep.txt"]),
        (["azureml-logs/80_driver_log_rank_0.txt"], ["azureml-logs/80_driver_log_rank_1.txt"]),
        (["user_logs/std_log.txt", "user_logs/retry_001/std_log.txt"], []),
        ([], ["user_logs/unheard_of.txt"]),
    ],
)
def test_the_output_is_rank_0s_under_any_of_the_services_names(monkeypatch, capsys, first, others):
    monkeypatch.setattr(logs, "_from", lambda url, start: (start, url.encode()[start:]))
    output, files = logs.Output(), {name: name for name in others + first[::-1]}
    assert [line.decode() for _, line in output.new_lines(files, to_the_end=True)] == first
    assert not list(output.new_lines(files, to_the_end=True))
    assert capsys.readouterr().err.count("known as rank 0's log: user_logs/unheard_of.txt") == (0 if first else 1)


@pytest.mark.parametrize(("count", "nodes"), [(1, 2), (2, 2), (101, 2), (1, 21), (20, 100), (101, 100)])
def test_attempts_travel_in_tags_that_the_service_takes(count, nodes):
    hosts = tuple(f"{number:032x}000000" for number in range(nodes))
    attempts = [Attempt(hosts=hosts, reason="stalled", gpu_hours=float(hours)) for hours in range(count)]
    tags = manifest.tags_for(attempts)
    assert len(tags) <= 30 and all(len(value) <= 1000 for value in tags.values())
    told = [*manifest.earlier_attempts_in(tags), msgspec.json.decode(tags[manifest.ENDED_TAG], type=Attempt)]
    assert [(it.reason, it.gpu_hours) for it in told] == [(it.reason, it.gpu_hours) for it in attempts]
    assert all(it.hosts == hosts[: len(it.hosts)] for it in told) and (nodes > 2 or told == attempts)
