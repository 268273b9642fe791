"""The workloads, on real two-node clusters beside a real Azurite and PostgreSQL. See .ci/install-workloads."""

import os
import pwd
import sys
import uuid
from pathlib import Path

import aiohttp.connector
import pytest
from local.conftest import amd_machine, run  # noqa: F401
from workloads import servers

import rayrig

# Tests get a HOME of their own, and the downloaded model is in the real one.
os.environ.setdefault("HF_HOME", f"{pwd.getpwuid(os.getuid()).pw_dir}/.cache/huggingface")


@pytest.fixture(autouse=True)
def no_azure_settings(monkeypatch):
    for name in [name for name in os.environ if name.startswith("AZURE")]:
        monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def azurite(tmp_path_factory):
    with servers.azurite(tmp_path_factory.mktemp("azurite")) as server:
        yield server


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    """Every process of the tests trusts it."""
    folder = servers.make_certificate(tmp_path_factory.mktemp("tls"))
    with pytest.MonkeyPatch.context() as patch:
        for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"):
            patch.setenv(name, str(folder / "authority.pem"))
        # aiohttp read its authorities when it was imported.
        aiohttp.connector._SSL_CONTEXT_VERIFIED.load_verify_locations(folder / "authority.pem")
        yield folder


@pytest.fixture(scope="session")
def entra_azurite(tmp_path_factory, certificate):
    """One that takes bearer tokens, which needs TLS."""
    with servers.azurite(tmp_path_factory.mktemp("azurite"), certificate) as server:
        yield server


@pytest.fixture
def lake(azurite, monkeypatch):
    """The address of a new container. Only the driver is given its credential."""
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", azurite.connection_string)
    return f"abfss://{azurite.new_container()}@{servers.ACCOUNT}.dfs.core.windows.net"


@pytest.fixture(scope="session")
def postgresql():
    with servers.postgresql() as server:
        yield server


@pytest.fixture
def database_uri(postgresql):
    name = f"db_{uuid.uuid4().hex}"
    servers.psql(postgresql.uri("postgres"), f"CREATE DATABASE {name}")
    return postgresql.uri(name)


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory, certificate):
    """Yields the variables of its driver, which is this process."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("RAYRIG_", "RAY_", "SLURM", "XDG_", "AZURE"))]:
            patch.delenv(name)
        patch.setenv("HOME", str(home))
        patch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
        patch.setenv("PYTHONPATH", str(Path(__file__).parents[1]))
        patch.setenv("RAYRIG_SYSROOT", str(home / "no-gpus"))
        patch.setenv("RAY_worker_niceness", "0")
        patch.chdir(home)
        with rayrig.cluster(nodes=2, cpus=2):
            yield dict(os.environ)


@pytest.fixture
def cluster(shared_cluster, monkeypatch):
    for name, value in shared_cluster.items():
        if name.startswith("RAY_"):  # each test starts without these
            monkeypatch.setenv(name, value)
