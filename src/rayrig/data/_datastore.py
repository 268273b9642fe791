"""What an azureml:// address stands for, asked of its workspace."""

import dataclasses
import logging
import os
import sys
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs

from rayrig._base.errors import RayrigError, need_extra
from rayrig._base.settings import resolve
from rayrig.data import _account
from rayrig.data._account import Account, Credential, entra_only
from rayrig.data._address import BlobAddress, DatastoreAddress
from rayrig.data._identity import Identity, default_credential


def look_up(address: DatastoreAddress, credential: Credential) -> tuple[BlobAddress, Account]:
    """A key or SAS that the user gave comes first, then what the datastore holds, then the user's identity."""
    need_extra("azure", "azure.ai.ml")
    identity = entra_only(credential) or default_credential()
    datastore = _Datastore(address.name, address.workspace or _default_workspace(), identity)
    store = datastore.describe(with_secrets=not isinstance(credential, str))
    if not (container := getattr(store, "container_name", None) or getattr(store, "filesystem", None)):
        raise RayrigError(f"the datastore {address.name} is neither Azure Blob Storage nor ADLS Gen2")
    endpoint = f"{store.protocol or 'https'}://{store.account_name}.blob.{store.endpoint or 'core.windows.net'}"
    found = BlobAddress(account=store.account_name, endpoint=endpoint, container=container, path=address.path)
    if isinstance(credential, str):
        return found, _account.resolve(found, credential, os.environ)
    account = _account.resolve(found, _held_by(store.credentials) or identity, os.environ)
    if account.sas:
        renewing = Identity(datastore, f"the datastore {address.name}", _as_token(account.sas))
        account = dataclasses.replace(account, sas_source=renewing)
    return found, account


@dataclasses.dataclass(frozen=True, repr=False)
class _Datastore:
    """In place of an account key, the workspace gives out a SAS for one hour. As a credential, this asks for more."""

    name: str
    workspace: tuple[str, ...]
    identity: Any

    def get_token(self, *_: str) -> Any:
        return _as_token(self.describe(with_secrets=True).credentials.sas_token)

    def describe(self, *, with_secrets: bool) -> Any:
        from azure.ai.ml import MLClient
        from azure.ai.ml.exceptions import MlException
        from azure.core.exceptions import AzureError

        logging.getLogger("azure.ai.ml._utils._experimental").setLevel(logging.ERROR)  # notices about its own classes
        try:
            client = MLClient(self.identity, *self.workspace, enable_telemetry=False)
            return client.datastores.get(self.name, include_secrets=with_secrets)
        except (AzureError, MlException) as error:
            cause = str(error).strip().partition("\n")[0]
            raise RayrigError(f"cannot look up the datastore {self.name}: {cause}") from None


def _default_workspace() -> tuple[str, ...]:
    from rayrig._providers.azureml import config

    return tuple(config.locate(resolve({}), os.environ, Path.cwd()))


def _as_token(sas: str) -> Any:
    from azure.core.credentials import AccessToken
    from pandas import Timestamp  # which reads all the forms that a SAS allows, and takes them as UTC

    sas = sas.lstrip("?")
    ends = parse_qs(sas).get("se")  # absent where a stored policy holds it
    return AccessToken(sas, int(Timestamp(ends[0]).timestamp()) if ends else sys.maxsize)


def _held_by(stored: Any) -> Any:
    if getattr(stored, "client_secret", None):
        from azure.identity import ClientSecretCredential

        return ClientSecretCredential(
            stored.tenant_id, stored.client_id, stored.client_secret, authority=stored.authority_url
        )
    return getattr(stored, "account_key", None) or getattr(stored, "sas_token", None)
