"""The check of the nodes' packages: the real uv, and an index that the test builds."""

import os
import socket
import sys

import numpy
import pytest
import yaml
from packaging.requirements import Requirement
from support.index import Index

from ray_on_aml import _translation
from ray_on_aml.core import Ray_On_AML
from rayrig import RayrigError
from rayrig._base.settings import resolve
from rayrig._launchers import plan_for
from rayrig._providers.azureml import extras, recipe, resolver, vetting
from rayrig._ray.environment import ray_version
from rayrig._run.launch import Launch

OURS = "cp{0}{1}-cp{0}{1}-manylinux2014_x86_64".format(*sys.version_info)
OLD = "cp38-cp38-manylinux2014_x86_64"


@pytest.fixture(autouse=True)
def index(tmp_path, monkeypatch):
    made = Index(tmp_path / "index")
    made.wheel("ray", ray_version(), "rich>=999")
    for line in extras.requirements(ray_version())[1:]:
        made.wheel(Requirement(line).name, "999")
    for name, old, new in (("torch", "1.10.0", "99"), ("pyarrow", "6.0.1", "99"), ("numpy", "1.26", "99")):
        made.wheel(name, old, tag=OURS if name == "numpy" else OLD)
        made.wheel(name, new, tag=OURS)
    made.wheel("numpy", numpy.__version__, tag=OURS)
    made.source("pyarrow", "6.0.1")
    made.wheel("torchvision", "1", "torch")
    made.source("sklearn", "0.0", builds=False)
    made.wheel("scikit-learn", "99", "numpy")
    for name in [name for name in os.environ if name.startswith("UV_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("UV_NO_CONFIG", "1")
    monkeypatch.setenv("UV_DEFAULT_INDEX", made.folder.as_uri())
    monkeypatch.setattr(recipe, "default_base", lambda: [f"numpy=={numpy.__version__}"])
    return made


def vetted(**given):
    return vetting.vetted(recipe.recipe(resolve(given), None, connects=False)).pip


def test_each_package_that_cannot_be_installed_is_named_with_a_fix_that_works(index):
    index.wheel("dated", "1", "rich<13")
    index.wheel("dated", "2", "rich")
    asked = ["torch==1.10.0", "torchvision", "sklearn", "pyarrow==6.0.1", "dated==1", "tocrh"]
    with pytest.raises(vetting.UninstallableError) as raised:
        vetted(pip=asked)
    heading, *told, escape = str(raised.value).splitlines()
    assert "Python {}.{}".format(*sys.version_info) in heading and f"Ray {ray_version()}" in heading
    assert [line.partition(" (")[0] for line in told] == [
        "torch==1.10.0: write torch==99",
        "sklearn: write scikit-learn==99",
        "pyarrow==6.0.1: write pyarrow==99",
        "dated==1: write dated==2",
        "tocrh: correct its name, or leave it out",
    ]
    assert "has no wheel for Python" in told[2] and "rich<13" in told[3] and "--no-check-packages" in escape
    fixed = [new for line in asked if (new := raised.value.fixes.get(line, line))]
    assert vetted(pip=fixed)[-5:] == fixed


def test_the_fix_is_the_version_here_if_that_fits():
    with pytest.raises(RayrigError, match=rf"numpy==1\.0: write numpy=={numpy.__version__} "):
        vetted(pip="numpy==1.0")


def test_what_pip_can_install_or_we_cannot_judge_passes(index, tmp_path, capsys):
    index.source("plain", "1")
    index.wheel("plain", "2")
    index.wheel("maps", "1", "gdal", "mine")
    Index(tmp_path / "second").wheel("torchvision", "2")
    second = f"--extra-index-url {(tmp_path / 'second').as_uri()}"
    asked = ["plain==1", "maps", "mine @ git+https://code.invalid/mine", second, "torchvision==1", "a; os_name == 'nt'"]
    assert vetted(pip=asked, conda="conda-forge::gdal=3", image="own:1")[-6:] == asked
    assert not capsys.readouterr().err


@pytest.mark.parametrize("line", ["-r requirements.txt", "--constraint=pins.txt", "-e .", "mine @ file:///home/mine"])
def test_a_file_that_the_image_build_will_not_have_is_named(line):
    with pytest.raises(vetting.UninstallableError, match=f"cannot follow {line}\nName each package"):
        vetted(pip=line)


def test_a_version_that_rayrig_cannot_run_on_is_named(index):
    index.wheel("msgspec", "0.1")
    with pytest.raises(vetting.UninstallableError, match=r"msgspec==0\.1: write msgspec==999"):
        vetted(pip="msgspec==0.1")


def test_packages_that_only_follow_this_python_give_way(index, monkeypatch, capsys):
    index.wheel("older", "1", "numpy<2")
    for version in (pytest.__version__, "999"):
        index.wheel("pytest", version)
    here = [f"numpy=={numpy.__version__}", f"pytest=={pytest.__version__}", "unpublished==1"]
    monkeypatch.setattr(recipe, "default_base", lambda: here)
    assert vetted(pip="older")[-3:] == ["numpy==1.26", here[1], "older"]
    assert f"which get no unpublished==1, numpy==1.26 for {here[0]}\n" in capsys.readouterr().err


def test_our_version_gives_way_where_the_chosen_python_would_have_to_compile_it(index):
    index.source("numpy", numpy.__version__)
    index.wheel("numpy", "100", tag="cp314-cp314-manylinux2014_x86_64")
    assert vetted(conda="python=3.14")[-1] == "numpy==100"


def test_a_ray_that_the_chosen_python_cannot_have_is_named(index):
    index.wheel("ray", "2.50.0", tag=OURS)
    with pytest.raises(RayrigError, match=r"cannot have rayrig and Ray 2\.50\.0 on Python 3\.14: .*cp314"):
        vetted(ray_version="2.50.0", conda="python=3.14")


@pytest.mark.parametrize("trouble", ["refuses", "is silent", "is empty"])
def test_an_index_that_cannot_be_asked_costs_one_line(monkeypatch, tmp_path, capsys, trouble):
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{server.getsockname()[1]}/simple"
        monkeypatch.setenv("UV_DEFAULT_INDEX", tmp_path.as_uri() if trouble == "is empty" else url)
        monkeypatch.setenv("UV_HTTP_RETRIES", "0")
        monkeypatch.setenv("no_proxy", "*")
        if trouble == "is silent":
            server.listen()
            monkeypatch.setattr(resolver, "PATIENCE", 0.5)
        assert vetted(pip="torch==1.10.0")[-1] == "torch==1.10.0"
    (line,) = capsys.readouterr().err.splitlines()
    assert "packages are not checked before the image is built" in line


def test_nothing_is_sent_for_a_refused_package_unless_the_check_is_off(azure, monkeypatch):
    def submit(**given):
        settings = resolve({"on": "azureml", "compute": "new", "vm_size": "Standard_DS3_v2", **given})
        return plan_for(Launch.new(settings, command=("true",))).start(wait=False)

    monkeypatch.delenv("RAYRIG_CHECK_PACKAGES")
    with pytest.raises(RayrigError, match="write torch==99"):
        submit(pip="torch==1.10.0")
    assert {request.method for request in azure.requests} == {"GET"}
    submit(pip="torch==1.10.0", check_packages=False)
    assert "torch==1.10.0" in yaml.safe_load(azure.environment_of(azure.job)["condaFile"])["dependencies"][-1]["pip"]


def test_the_drop_in_stops_with_the_line_to_change_and_needs_no_workspace_object(azure, monkeypatch):
    monkeypatch.delenv("RAYRIG_CHECK_PACKAGES")
    monkeypatch.setattr(_translation, "_OLDER_BASE", ())
    packages = ["ray[air]==2.2.0", "torch==1.10.0", "torchvision", "sklearn", "numpy==1.26"]
    with pytest.raises(RayrigError) as raised:
        Ray_On_AML(compute_cluster="cpu", additional_pip_packages=packages).getRay()
    fixed = ["ray[air]", "torch==99", "torchvision", "scikit-learn==99", f"numpy=={numpy.__version__}"]
    assert f"In the script, write additional_pip_packages={fixed}\n" in str(raised.value)
    assert {request.method for request in azure.requests} == {"GET"}
