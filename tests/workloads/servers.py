"""Real servers on loopback, each ended with its `with` block."""

import base64
import contextlib
import datetime
import glob
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from dataclasses import dataclass
from pathlib import Path

import trustme
from azure.core.credentials import AccessToken
from azure.storage.blob import BlobServiceClient, generate_container_sas
from support.running import until

from rayrig._base.host import network

ACCOUNT = "testlake"
KEY = base64.b64encode(b"a key that no log may show".ljust(64, b"~")).decode()
PASSWORD = "password-that-no-log-may-show"


def free_port():
    return network.free_ports(1)[0]


@contextlib.contextmanager
def _serving(command, log, is_ready, **options):
    with log.open("w") as output:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, **options)
    try:
        until(lambda: process.poll() is not None or is_ready(), log.read_text)
        assert process.poll() is None, log.read_text()
        yield
    finally:
        process.send_signal(signal.SIGINT)
        try:
            process.wait(10)
        except subprocess.TimeoutExpired:
            process.kill()


def make_certificate(folder):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "authority.pem")
    issued = authority.issue_cert("127.0.0.1")
    issued.cert_chain_pems[0].write_to_path(folder / "server.pem")
    issued.private_key_pem.write_to_path(folder / "server.key")
    return folder


@dataclass
class Azurite:
    endpoint: str

    @property
    def connection_string(self):
        return f"AccountName={ACCOUNT};AccountKey={KEY};BlobEndpoint={self.endpoint};"

    def container(self, name):
        return BlobServiceClient.from_connection_string(self.connection_string).get_container_client(name)

    def new_container(self, public_access=None):
        name = f"c{uuid.uuid4().hex[:12]}"
        self.container(name).create_container(public_access=public_access)
        return name

    def sas(self, container, permission="racwdl", hours=1):
        expiry = datetime.datetime.now(datetime.timezone.utc) + datetime.timedelta(hours=hours)
        return generate_container_sas(ACCOUNT, container, KEY, permission=permission, expiry=expiry)


@contextlib.contextmanager
def azurite(folder, certificate=None):
    program = shutil.which("azurite-blob", path=f"{sys.prefix}/bin:{os.environ['PATH']}")
    assert program, "azurite-blob is not on PATH; see .ci/install-workloads"
    port, log = free_port(), folder / "log"
    command = [program, f"--blobPort={port}", f"--location={folder}", "--skipApiVersionCheck", "--disableTelemetry"]
    environ = {**os.environ, "AZURITE_ACCOUNTS": f"{ACCOUNT}:{KEY}"}
    if certificate:
        command += ["--oauth=basic", f"--cert={certificate}/server.pem", f"--key={certificate}/server.key"]
        environ["NODE_EXTRA_CA_CERTS"] = f"{certificate}/authority.pem"  # it asks itself for the source of a copy
    with _serving([*command, "--silent"], log, lambda: "listens on" in log.read_text(), env=environ):
        yield Azurite(f"{'https' if certificate else 'http'}://127.0.0.1:{port}/{ACCOUNT}")


class SignedIn:
    """Like `az login` on the driver's machine: it has no token for any other process.

    Azurite checks a token's issuer, audience and times, but not its signature.
    """

    def __init__(self, audience="https://storage.azure.com"):
        self._pid, self._audience = os.getpid(), audience

    def get_token(self, *scopes, **options):
        assert os.getpid() == self._pid, "nobody is signed in here"
        now = int(time.time())
        claims = {"aud": self._audience, "iss": "https://sts.windows.net/t/", "iat": now, "nbf": now, "exp": now + 3600}
        parts = [json.dumps({"alg": "HS256", "typ": "JWT"}), json.dumps(claims), "token-that-no-log-may-show"]
        token = ".".join(base64.urlsafe_b64encode(part.encode()).decode().rstrip("=") for part in parts)
        return AccessToken(token, now + 3600)


@dataclass
class PostgreSQL:
    port: int
    log: Path

    def uri(self, database):
        return f"postgresql://tester:{PASSWORD}@127.0.0.1:{self.port}/{database}"


@contextlib.contextmanager
def postgresql():
    programs = max(glob.glob("/usr/lib/postgresql/*/bin"), default=None)
    assert programs, "PostgreSQL is not installed; see .ci/install-workloads"
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        folder, port = Path(name), free_port()
        as_user = {"cwd": folder, **({"user": "nobody"} if os.getuid() == 0 else {})}  # it refuses root
        shutil.chown(folder, as_user.get("user", os.getuid()))
        (folder / "password").write_text(PASSWORD)
        initdb = [f"{programs}/initdb", "-D", "data", "-U", "tester", "--pwfile=password", "-A", "scram-sha-256"]
        subprocess.run([*initdb, "--no-sync", "-E", "UTF8", "--locale=C"], check=True, capture_output=True, **as_user)
        command = [f"{programs}/postgres", "-D", "data", "-p", str(port), "-h", "127.0.0.1", "-k", "", "-F"]
        log = folder / "log"
        with _serving(command, log, lambda: "ready to accept" in log.read_text(), **as_user):
            yield PostgreSQL(port, log)


def psql(uri, statement):
    """The answer of PostgreSQL's own client, as lines."""
    command = ["psql", "-XqAt", "-v", "ON_ERROR_STOP=1", "-d", uri.replace(f":{PASSWORD}", "")]
    environ = {**os.environ, "PGPASSWORD": PASSWORD, "PGCLIENTENCODING": "UTF8"}
    done = subprocess.run(command, input=statement, env=environ, capture_output=True, encoding="utf-8", check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()
