"""Addresses and credentials, which need no Azure library."""

import base64
import contextlib
import subprocess
import sys
from types import SimpleNamespace
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rayrig import RayrigError
from rayrig.data._account import resolve
from rayrig.data._address import BlobAddress, DatastoreAddress, parse

KEY = base64.b64encode(b"a" * 64).decode()
SAS = "sv=2024&sig=c2VjcmV0%3D"
PUBLIC = "https://lake.blob.core.windows.net"
NOWHERE, LAKE = BlobAddress(container="box", path=""), BlobAddress(container="box", path="", account="lake")
SIGNED_IN = SimpleNamespace(get_token=lambda scope: SimpleNamespace(token="t0ken", expires_on=2**40))


@pytest.mark.parametrize(
    ("address", "account", "endpoint"),
    [
        ("abfss://box@lake.dfs.core.windows.net/A b/c/", "lake", PUBLIC),
        (" ABFSS://Box@Lake.DFS.core.windows.net/A b/c\r\n", "lake", PUBLIC),
        ("wasbs://box@lake.blob.core.chinacloudapi.cn/A b/c", "lake", "https://lake.blob.core.chinacloudapi.cn"),
        ("https://lake.dfs.core.windows.net/box/A%20b/c", "lake", PUBLIC),
        ("http://127.0.0.1:10000/lake/box/A%20b/c", "lake", "http://127.0.0.1:10000/lake"),
        ("az://box@lake/A b/c", "lake", None),
        ("az://box/A b/c", None, None),
    ],
)
def test_the_forms_of_an_address(address, account, endpoint):
    assert parse(address) == BlobAddress(container="box", path="A b/c", account=account, endpoint=endpoint)


def test_datastores_and_local_paths():
    in_full = "azureml://subscriptions/s/resourceGroups/G/workspaces/w/datastores/D/paths/a/B/"
    assert parse(in_full) == DatastoreAddress(name="D", path="a/B", workspace=("s", "G", "w"))
    assert parse("azureml://datastores/D") == DatastoreAddress(name="D", path="")
    assert [parse(it) for it in ("a/b:c", "file:///a%20b")] == ["a/b:c", "/a b"]


@pytest.mark.parametrize(
    "address",
    ["", "s3://bucket/a", "az://", "az://a_b/c", "https://example.org/box/a", "azureml://jobs/x", "azureml:name:1"],
)
def test_what_is_no_address_is_refused_without_showing_a_sas(address):
    with pytest.raises(RayrigError, match="Write abfss://") as caught:
        parse(f"{address}?{SAS}" if "://" in address else address)
    assert "c2VjcmV0" not in str(caught.value)


@given(st.text(min_size=1, max_size=20).filter(lambda path: path == path.strip("/")))
def test_any_path_survives_an_https_address(path):
    assert parse(f"{PUBLIC}/box/{quote(path)}?{SAS}").path == path


@given(
    st.sampled_from(["az://", "abfss://box@", "https://", "azureml://", ""]), st.text("ab1/@.:?[]%=;\n", max_size=24)
)
def test_any_text_is_read_or_refused(start, rest):
    with contextlib.suppress(RayrigError):
        assert isinstance(parse(start + rest), str | BlobAddress | DatastoreAddress)
    with contextlib.suppress(RayrigError):
        assert resolve(NOWHERE, f"AccountKey={KEY};BlobEndpoint={start}{rest}", {}).name


@pytest.mark.parametrize(
    ("address", "credential", "environ", "key", "sas"),
    [
        (LAKE, f"\ufeff{KEY}\r\n", {"AZURE_STORAGE_SAS_TOKEN": SAS}, KEY, None),
        (LAKE, f"?{SAS}", {"AZURE_STORAGE_ACCOUNT_KEY": KEY}, None, SAS),
        (LAKE, f"{PUBLIC}/box?{SAS}", {}, None, SAS),
        (LAKE, SIGNED_IN, {"AZURE_STORAGE_KEY": KEY}, None, None),
        (NOWHERE, f"DefaultEndpointsProtocol=https; accountname=lake;AccountKey={KEY}\n", {}, KEY, None),
        (NOWHERE, f"BlobEndpoint={PUBLIC}/;SharedAccessSignature={SAS}", {}, None, SAS),
        (NOWHERE, None, {"AZURE_STORAGE_ACCOUNT_NAME": "lake", "AZURE_STORAGE_ACCOUNT_KEY": KEY}, KEY, None),
        (parse(f"{PUBLIC}/box?{SAS}"), None, {"AZURE_STORAGE_KEY": KEY}, None, SAS),
        (LAKE, KEY, {"AZURE_STORAGE_CONNECTION_STRING": "UseDevelopmentStorage=true"}, KEY, None),
    ],
)
def test_which_credential_is_used(address, credential, environ, key, sas):
    account = resolve(address, credential, environ)
    assert (account.name, account.endpoint, account.key, account.sas) == ("lake", PUBLIC, key, sas)
    secret = key or sas or "t0ken"
    assert secret not in f"{account!r} {address!r} {account.without_secrets(f'failed at {secret}')}"


@pytest.mark.parametrize(
    ("address", "credential", "expected"),
    [
        (LAKE, "hunter2", "is not an account key"),
        (LAKE, {"key": "hunter2"}, "not a dict"),
        (LAKE, "AccountName=other;AccountKey=hunter2", "and the credential other"),
        (NOWHERE, KEY, "does not say which storage account"),
    ],
)
def test_a_bad_credential_is_named_and_not_shown(address, credential, expected):
    with pytest.raises(RayrigError, match=expected) as caught:
        resolve(address, credential, {})
    assert "hunter2" not in str(caught.value)


def test_the_modules_import_nothing_heavy_and_name_a_missing_extra():
    program = """
import sys, rayrig, rayrig.dask, rayrig.data, rayrig.spark, rayrig.sql
assert not {"ray", "pyarrow", "pandas", "azure", "dask", "pyspark"} & set(sys.modules)
sys.modules.update(dict.fromkeys(["dask", "raydp", "deltalake", "mssql_python"]))
calls = [rayrig.dask.enable, rayrig.spark.start, lambda: rayrig.data.read_delta("a")]
for call in [*calls, lambda: rayrig.sql.synapse("w", "p", user="u", password="p")]:
    try:
        call()
    except rayrig.RayrigError as error:
        print(error.remedy.split()[1])
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert done.stdout.split() == [f"rayrig[{extra}]," for extra in ("dask", "spark", "data", "sql")], done.stderr
