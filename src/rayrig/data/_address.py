"""The forms of an Azure storage address. Pure parsing."""

import ipaddress
import re
from dataclasses import dataclass, field
from urllib.parse import unquote

from rayrig._base.errors import RayrigError

_LONGEST = 8192
_CONTAINER_AT_ACCOUNT = ("abfss", "abfs", "az", "wasbs", "wasb", "adls", "abs")  # the last two are Synapse's
_FORMS = (
    "Write abfss://CONTAINER@ACCOUNT.dfs.core.windows.net/PATH, az://CONTAINER/PATH, "
    "https://ACCOUNT.blob.core.windows.net/CONTAINER/PATH or azureml://datastores/NAME/paths/PATH."
)
_URL = re.compile(r"(?P<scheme>[a-z][a-z0-9+.-]*)://(?P<host>[^/?]*)(?P<path>[^?]*)(?:\?(?P<query>.*))?", re.I | re.S)
_ACCOUNT_HOST = re.compile(r"([a-z0-9]{3,24})(?:\.(?:blob|dfs)\.([a-z0-9.-]+(?::[0-9]{1,5})?))?")
_CONTAINER = re.compile(r"\$?[a-z0-9][a-z0-9-]{1,61}[a-z0-9]")
_DATASTORE = re.compile(
    r"(?:subscriptions/([^/]+)/resourcegroups/([^/]+)/(?:providers/[^/]+/)?workspaces/([^/]+)/)?"
    r"datastores/([^/]+)(?:/|/paths(?:/(.*))?)?",
    re.I | re.S,
)


@dataclass(frozen=True, kw_only=True)
class BlobAddress:
    container: str
    path: str
    account: str | None = None
    endpoint: str | None = None
    sas: str | None = field(default=None, repr=False)


@dataclass(frozen=True, kw_only=True)
class DatastoreAddress:
    name: str
    path: str
    workspace: tuple[str, str, str] | None = None  # subscription, resource group, name


def parse(address: str) -> BlobAddress | DatastoreAddress | str:
    """A string that comes back is a local path."""
    if not address.strip() or len(address) > _LONGEST:
        raise RayrigError(f"an address has from 1 to {_LONGEST} characters", _FORMS)
    if not (url := _URL.fullmatch(address.strip())):
        if address.strip().lower().startswith("azureml:"):
            raise RayrigError(f"{address.strip()} is a data asset, not an address", _FORMS)
        return address
    scheme, host, path = url["scheme"].lower(), url["host"].lower(), url["path"]
    if scheme == "file":
        return unquote(path)
    if scheme == "azureml" and (match := _DATASTORE.fullmatch(url["host"] + path)):
        workspace = (match[1], match[2], match[3]) if match[1] else None
        return DatastoreAddress(name=match[4], path=(match[5] or "").strip("/"), workspace=workspace)
    found = None
    if scheme in _CONTAINER_AT_ACCOUNT:
        container, _, account_host = host.partition("@")
        found = _blob(container, path, _on_host(account_host, "https") if account_host else (None, None), url["query"])
    elif scheme in ("https", "http") and _is_emulator(host):
        account, container, rest = [*unquote(path).split("/", 3), "", "", ""][1:4]
        found = _blob(container, rest, (account, f"{scheme}://{host}/{account}"), url["query"])
    elif scheme in ("https", "http") and "." in host:
        container, _, rest = unquote(path)[1:].partition("/")
        found = _blob(container, rest, _on_host(host, scheme), url["query"])
    if found is None:
        # Neither the query nor what stands before an @ is shown: both can be secrets.
        raise RayrigError(f"{scheme}://{host.rpartition('@')[2]}{path} is not an Azure storage address", _FORMS)
    return found


def _blob(container: str, path: str, on: tuple[str | None, str | None] | None, query: str | None) -> BlobAddress | None:
    if on is None or not _CONTAINER.fullmatch(container):
        return None
    if query and "sig=" not in query:
        raise RayrigError("what follows the ? of an address must be a SAS, with its sig=")
    return BlobAddress(container=container, path=path.strip("/"), account=on[0], endpoint=on[1], sas=query or None)


def _on_host(host: str, scheme: str) -> tuple[str, str | None] | None:
    """The account and its endpoint. An ADLS Gen2 account answers on its blob host too."""
    if not (match := _ACCOUNT_HOST.fullmatch(host)):
        return None
    return match[1], match[2] and f"{scheme}://{match[1]}.blob.{match[2]}"


def _is_emulator(host: str) -> bool:
    """There the account is the first part of the path."""
    name = re.sub(r":[0-9]+$", "", host).strip("[]")
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return name == "localhost"
    return True
