"""`--requirements`, with the real uv on an index in a folder. Ray itself is left out here, and is built in the lab."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.folders import write
from support.index import Index

from rayrig import RayrigError
from rayrig._base.settings import Settings
from rayrig._packages import requirements, wheel
from rayrig._packages.store import with_environment
from rayrig._providers.azureml.requirements import as_packages

LOOK = (
    "import json, importlib.metadata as m; print(json.dumps({it.name: m.version(it.name) for it in m.distributions()}))"
)
PROJECT = """
[project]
name = "mine"
version = "1"
dependencies = ["trainer"]
[tool.uv]
package = true
"""


@pytest.fixture(autouse=True)
def index(tmp_path, monkeypatch):
    made = Index(tmp_path / "index")
    made.wheel("trainer", "1", "torch>=2.5", "helper")
    made.wheel("torch", "2.9", "cuda-bits")
    for name, version in (("cuda-bits", "1"), ("helper", "1"), ("helper", "2"), ("torch", "2.9+rocm7")):
        made.wheel(name, version)
    for name in [it for it in os.environ if it.startswith(("UV_", "PIP_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("UV_DEFAULT_INDEX", made.folder.as_uri())
    monkeypatch.setenv("UV_CONFIG_FILE", str(write(tmp_path, {"empty.toml": ""}) / "empty.toml"))
    monkeypatch.setattr(wheel, "requirements", list)
    monkeypatch.setattr(wheel, "_files", lambda: {"rayrig/__init__.py": b""})
    monkeypatch.setattr(wheel, "release", lambda: str(tmp_path))


@pytest.fixture
def module(tmp_path):
    """The lines of setup for a site's Python, which has its own PyTorch on PYTHONPATH."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "site"], check=True)
    for name, version in (("torch", "2.7+rocm6"), ("helper", "1")):
        write(tmp_path, {f"lib/{name}-{version}.dist-info/METADATA": f"Name: {name}\nVersion: {version}\n"})
    return (f"export PATH={tmp_path}/site/bin:$PATH PYTHONPATH={tmp_path}/lib",)


def built(name, setup):
    return with_environment(Settings(requirements=os.path.abspath(name), setup=setup)).requirements


def inside(script, code=LOOK, folder="."):
    leaving = ["bash", script, "bash", "-c", f'"$0" -c "$1"; bash {script} --leave', "{python}", code]
    environ = {**os.environ, "PYTHONPATH": os.path.abspath("lib")}
    return json.loads(subprocess.check_output(leaving, cwd=folder, env=environ))


def installed(name, setup):
    return {name: version for name, version in inside(built(name, setup)).items() if name != "rayrig"}


@pytest.mark.parametrize(
    ("lines", "versions"),
    [
        ("trainer", {"torch": "2.7+rocm6", "helper": "1"}),
        ("trainer\ntorch>=2.6\nhelper>1", {"torch": "2.7+rocm6", "helper": "2"}),
        ("trainer\ntorch==2.9+rocm7", {"torch": "2.9+rocm7", "helper": "1"}),
    ],
)
def test_only_what_the_sites_python_lacks_is_installed(module, lines, versions):
    Path("r.txt").write_text(lines)
    assert installed("r.txt", module) == {"trainer": "1", **versions}


def test_a_lock_file_keeps_its_versions_but_for_pytorch_and_its_project_is_each_jobs_own(module, capfd):
    write(Path.cwd(), {"pyproject.toml": PROJECT, "src/mine.py": "WHO = 1", "later/src/mine.py": "WHO = 2"})
    subprocess.run(["uv", "lock", "--quiet", "--python", sys.executable], check=True)
    assert installed("uv.lock", module) == {"trainer": "1", "helper": "2", "torch": "2.7+rocm6"}
    assert "keeping the site's torch 2.7+rocm6" in capfd.readouterr().err
    assert inside(built("uv.lock", module), "import mine; print(mine.WHO)", "later") == 2
    assert {"trainer==1", "helper==2"} <= {*as_packages(Settings(requirements="uv.lock")).pip}


def test_it_is_built_once_for_each_content_though_two_ask_at_once(module, capfd):
    write(Path.cwd(), {"r.txt": "-r more.txt", "more.txt": "trainer"})
    with ThreadPoolExecutor(2) as pool:
        (first,) = set(pool.map(built, ["r.txt"] * 2, [module] * 2))
    Path("more.txt").write_text("\r\n# a comment\r\ntrainer\r\n", encoding="utf-16")
    assert built("r.txt", module) == first and capfd.readouterr().err.count("building an environment") == 1
    Path("more.txt").write_text("helper")
    assert built("r.txt", module) != first


@pytest.mark.parametrize(
    ("lines", "said"),
    [("absent", "cannot be built"), ("torch==2.9", "has its own build of 2.7"), ("-r r.txt", "includes itself")],
)
def test_a_build_that_fails_leaves_nothing(module, tmp_path, lines, said):
    Path("r.txt").write_text(lines)
    with pytest.raises(RayrigError, match=said):
        built("r.txt", module)
    assert not list(tmp_path.glob(".local/state/rayrig/environments/*/"))


def test_a_hosts_copy_goes_with_its_last_user(module):
    Path("r.txt").write_text("")
    script, where = built("r.txt", module), "import sys, json; print(json.dumps(sys.prefix))"
    with subprocess.Popen(["bash", script, "sh", "-c", "echo; cat"], stdin=-1, stdout=-1) as other:
        other.stdout.readline()
        assert os.path.isdir(inside(script, where))
    assert not os.path.exists(inside(script, where))


@pytest.mark.parametrize(
    ("line", "file"),
    [
        ("./own-1-py3-none-any.whl", "own-1-py3-none-any.whl"),
        ("--find-links wheels", "wheels/own-1-py3-none-any.whl"),
        ("-e libs/own", "libs/own/pyproject.toml"),
        ("libs/own[extra]", "libs/own/setup.py"),
        ("-e .", "deps.txt"),
    ],
)
def test_what_a_local_path_installs_counts_as_content(line, file):
    write(Path.cwd(), {"r.txt": line, "pyproject.toml": 'dependencies = { file = "deps.txt" }'})
    assert len({requirements.digest(write(Path.cwd(), {file: text}) / "r.txt") for text in ("one", "two")}) == 2


def test_azure_gets_the_same_file_as_lines_for_its_image():
    write(Path.cwd(), {"r.txt": "a==1 \\\n  --hash=sha256:00  # note\n-r more.txt", "more.txt": "b", "own.txt": "-e ."})
    assert as_packages(Settings(requirements="r.txt", pip=("c",))).pip == ("a==1", "b", "c")
    with pytest.raises(RayrigError, match="local package -e"):
        as_packages(Settings(requirements="own.txt"))
    Path("environment.yml").write_text("dependencies: [python=3.11, ffmpeg, {pip: [a]}]")
    found = as_packages(Settings(requirements="environment.yml"))
    assert (found.conda, found.pip) == (("python=3.11", "ffmpeg"), ("a",))
