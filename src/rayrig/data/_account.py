"""A storage account with the one credential that we use for it."""

import base64
import binascii
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from urllib.parse import quote, unquote

from rayrig._base.errors import RayrigError
from rayrig.data._address import BlobAddress
from rayrig.data._identity import Identity, TokenCredential

Credential = str | TokenCredential | None

_SCOPE = "https://storage.azure.com/.default"
_KINDS = "an account key, a SAS, a connection string, or an Entra identity from azure-identity"
# Azurite's, which Microsoft publishes.
_EMULATOR = {
    "accountname": "devstoreaccount1",
    "accountkey": "Eby8vdM02xNOcqFlqUwJPLlmEtlCDXJ1OUzFT50uSRZ6IFsuFq2UVErCz4I6tq/K1SZFPTOtr/KBHBeksoGMGw==",
    "blobendpoint": "http://127.0.0.1:10000/devstoreaccount1",
}


@dataclass(frozen=True, kw_only=True)
class Account:
    name: str
    endpoint: str
    key: str | None = field(default=None, repr=False)
    sas: str | None = field(default=None, repr=False)
    identity: Identity | None = field(default=None, repr=False)
    sas_source: Identity | None = field(default=None, repr=False)  # its tokens replace a SAS that runs out
    # fsspec keeps one file system for each repr, and ours hides what differs.
    tag: str = field(default_factory=lambda: os.urandom(8).hex(), compare=False)

    @property
    def kind(self) -> str:
        return "account key" if self.key else "SAS" if self.sas else "Entra identity"

    @property
    def is_anonymous(self) -> bool:
        return not (self.key or self.sas or self.identity)

    def current_sas(self) -> str | None:
        return self.sas_source.get_token().token if self.sas_source else self.sas

    def without_secrets(self, text: str) -> str:
        for secret in filter(None, [self.key, self.identity.held if self.identity else None]):
            text = text.replace(secret, "***").replace(quote(secret, safe=""), "***")
        return re.sub(r"\bsig(=|%3D)[^&\s'\")]+", "sig=***", text)


@dataclass(frozen=True, kw_only=True, repr=False)
class _Given:
    """What a credential in text says."""

    account: str | None = None
    endpoint: str | None = None
    key: str | None = None
    sas: str | None = None


def resolve(
    address: BlobAddress,
    credential: Credential,
    environ: Mapping[str, str],
    is_public: Callable[[Account], bool] | None = None,
) -> Account:
    """The argument comes first, then a SAS in the address, the variables, none, and this machine's identity."""
    if not (credential is None or isinstance(credential, str) or hasattr(credential, "get_token")):
        raise RayrigError(f"credential must be {_KINDS}, not a {type(credential).__name__}")
    given = _read(credential) if isinstance(credential, str) else _Given()
    if address.account and given.account not in (None, address.account):
        raise RayrigError(f"the address names the account {address.account}, and the credential {given.account}")
    ambient = _from_variables(environ)
    if not (name := address.account or given.account or ambient.account):
        raise RayrigError(
            f"az://{address.container} does not say which storage account it is in",
            f"Write az://{address.container}@ACCOUNT/..., or set AZURE_STORAGE_ACCOUNT_NAME.",
        )
    if ambient.account not in (None, name):
        ambient = _Given()
    endpoint = given.endpoint or ambient.endpoint or address.endpoint or f"https://{name}.blob.core.windows.net"
    for source in [given] if credential is not None else [_Given(sas=address.sas), ambient]:
        if source.key or source.sas:
            return Account(name=name, endpoint=endpoint, key=source.key, sas=None if source.key else source.sas)
    if credential is None and is_public and is_public(anonymous := Account(name=name, endpoint=endpoint)):
        return anonymous
    return Account(name=name, endpoint=endpoint, identity=Identity(entra_only(credential), _SCOPE))


def entra_only(credential: Credential) -> TokenCredential | None:
    return None if isinstance(credential, str) else credential


def _from_variables(environ: Mapping[str, str]) -> _Given:
    def first(*names: str) -> str | None:
        return next(filter(None, (environ.get(f"AZURE_STORAGE_{name}", "").strip() for name in names)), None)

    if text := first("CONNECTION_STRING"):
        return _connection_string(text)
    account = first("ACCOUNT_NAME", "ACCOUNT")
    sas = first("SAS_TOKEN")
    return _Given(account=account and account.lower(), key=first("ACCOUNT_KEY", "KEY"), sas=sas and sas.lstrip("?"))


def _read(text: str) -> _Given:
    text = text.lstrip("\ufeff").strip()
    if re.search(r"(^|;)\s*(AccountName|BlobEndpoint|UseDevelopmentStorage)\s*=", text, re.I):
        return _connection_string(text)
    if re.search(r"(^|[?&])sig=", text):
        return _Given(sas=text.rpartition("?")[2])
    try:
        if len(base64.b64decode(text, validate=True)) >= 32:
            return _Given(key=text)
    except (binascii.Error, ValueError):
        pass
    raise RayrigError(f"the credential is not {_KINDS}")


def _connection_string(text: str) -> _Given:
    pairs = (part.partition("=") for part in text.lstrip("\ufeff").split(";"))
    said = {name.strip().lower(): value.strip() for name, _, value in pairs}
    if said.get("usedevelopmentstorage", "").lower() == "true":
        said = _EMULATOR
    account, endpoint = said.get("accountname", "").lower(), said.get("blobendpoint", "").rstrip("/")
    if not account and (match := re.fullmatch(r"https?://(?:[^/]+/([^/]+)|([^./]+)\.[^/]+)", unquote(endpoint))):
        account = (match[1] or match[2]).lower()
    if not account:
        raise RayrigError("the connection string has no AccountName or BlobEndpoint")
    protocol, suffix = said.get("defaultendpointsprotocol") or "https", said.get("endpointsuffix")
    return _Given(
        account=account,
        endpoint=endpoint or (f"{protocol.lower()}://{account}.blob.{suffix}" if suffix else None),
        key=said.get("accountkey") or None,
        sas=said.get("sharedaccesssignature", "").lstrip("?") or None,
    )
