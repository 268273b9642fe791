"""Tests of the real Azure SDK against a stand-in on this machine's loopback. They need no root."""

import json
import os
from importlib.metadata import version

import pytest
from azureml.standin import HARSH, KIND, StandIn
from packaging.version import Version
from support.running import Script, until

from rayrig._base.host import processes


@pytest.fixture
def switches():
    return KIND


@pytest.fixture
def azure(switches, tmp_path, monkeypatch):
    """A workspace, signed in to, and a project folder with its config.json. Its jobs stay queued until told."""
    assert Version(version("azure-identity")) >= Version("1.24"), "older ones would ask a metadata address"
    processes.adopt_orphans()
    before = {process.pid for process in processes.descendants()}

    def left():
        return [process for process in processes.descendants() if process.pid not in before]

    with StandIn(tmp_path / "azure", switches) as service:
        for name in [name for name in os.environ if name.startswith(("AZURE", "MLFLOW_", "CI_NAME"))]:
            monkeypatch.delenv(name)
        for name, value in service.environ().items():
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("RAYRIG_SYSROOT", str(tmp_path / "no-gpus"))
        (tmp_path / "project").mkdir()
        (tmp_path / "project/config.json").write_text(json.dumps(service.config))
        monkeypatch.chdir(tmp_path / "project")
        try:
            yield service
            assert not service.bugs, service.bugs[0]
            until(lambda: not left(), lambda: f"nothing left, but: {left()}", 15)
        finally:
            processes.kill_descendants(spare=before)


@pytest.fixture
def shell(azure, tmp_path):
    """Start a script in the project folder."""
    return lambda text: Script(f"cd project\n{text}", tmp_path).launch()


def pytest_configure(config):
    config.addinivalue_line("filterwarnings", r"ignore::DeprecationWarning:(azure|marshmallow)\.")


def pytest_generate_tests(metafunc):
    if "either_way" in metafunc.fixturenames:
        metafunc.parametrize("switches", [KIND, HARSH], ids=["kind", "harsh"])


@pytest.fixture
def either_way(switches):
    """Run the test twice, with every switch of the stand-in the other way round."""
