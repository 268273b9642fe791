"""A workspace as we talk to it: who we are there, and calls that outlast throttling and fail in plain words."""

import base64
import contextlib
import functools
import getpass
import hashlib
import json
import logging
import os
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rayrig._base.errors import RayrigError
from rayrig._base.host.network import host_name
from rayrig._base.settings import Settings
from rayrig._base.settings.azureml import object_behind
from rayrig._providers.azureml import config, sdk
from rayrig._providers.azureml.tracking import PASSING

PATIENCE = 60  # for one call, beyond the SDK's own few tries
_opened: dict[config.Address, "Workspace"] = {}


class NotFoundError(RayrigError):
    """The workspace has nothing of that name."""


class UnavailableError(RayrigError):
    """The service or the network is down, and may come back."""


class SignInError(RayrigError):
    """No token could be had. One call of `az` may fail, and the next succeed."""


class Workspace:
    """A signed-in client of one workspace."""

    def __init__(self, address: config.Address, client: Any = None, credential: Any = None) -> None:
        self.address = address
        self.client: Any = client or self._new_client(credential)
        _opened[address] = self  # a record names only the address, and must find the caller's credential

    def call(self, what: str, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """`what` completes "cannot ..."."""
        deadline, pause = time.monotonic() + PATIENCE, 0.5
        while True:
            try:
                return function(*arguments, **options)
            except (sdk.AzureError, sdk.MlException) as error:
                problem = self._explained(what, error)
            if not isinstance(problem, UnavailableError) or time.monotonic() + pause > deadline:
                raise problem from None
            time.sleep(pause)
            pause = min(pause * 2, 15)

    @functools.cached_property
    def owner_tag(self) -> str:
        """On each job that we submit. Colleagues can share a service identity, so that alone is nobody."""
        scopes = self.client._kwargs["credential_scopes"]
        claims = _claims_of(self.call("sign in", self.client._credential.get_token, *scopes).token)
        is_a_person = "oid" in claims and claims.get("idtyp") != "app" and {"upn", "unique_name"} & claims.keys()
        owner = claims["oid"] if is_a_person else f"{claims.get('oid')} {this_login()}"
        return f"rayrig.of.{hashlib.sha256(owner.encode()).hexdigest()[:16]}"

    def _new_client(self, credential: Any) -> Any:
        # Else it announces each experimental class that it uses itself.
        logging.getLogger("azure.ai.ml._utils._experimental").setLevel(logging.ERROR)
        credential = _Remembering(credential or sdk.DefaultAzureCredential())
        options = {"enable_telemetry": False, "show_progress": False}
        return self.call("open the workspace", sdk.MLClient, credential, *self.address, **options)

    def _explained(self, what: str, error: Exception) -> RayrigError:
        status = getattr(error, "status_code", None)
        said = getattr(getattr(error, "error", None), "message", None) or getattr(error, "message", None) or error
        text = f"cannot {what}: " + re.sub(r"\bsig=[^&\s]+", "sig=...", str(said).strip())[:1500]
        if status in PASSING or isinstance(error, sdk.ServiceRequestError | sdk.ServiceResponseError):
            return UnavailableError(text)
        if status == 404 or "does not exist" in text:
            return NotFoundError(text)
        if status == 403:
            return RayrigError(text, f"Ask for a role in the workspace {self.address.name} that allows it.")
        if isinstance(error, sdk.ClientAuthenticationError):
            return SignInError(text.partition("\n")[0], "Sign in with `az login`, or pass an MLClient as `workspace`.")
        return RayrigError(text)


def from_settings(settings: Settings) -> Workspace:
    given = object_behind(settings.workspace)
    if given is None:
        return at(config.locate(settings, os.environ, Path.cwd()))
    if hasattr(given, "jobs"):
        if not given.workspace_name:
            raise RayrigError("this MLClient is for no workspace", "Create it with workspace_name.")
        return Workspace(config.Address(given.subscription_id, given.resource_group_name, given.workspace_name), given)
    signed_in = getattr(given, "_auth", None)  # a Workspace of SDK v1
    address = config.Address(given.subscription_id, given.resource_group, given.name)
    return Workspace(address, credential=signed_in if hasattr(signed_in, "get_token") else None)


def at(address: config.Address) -> Workspace:
    return _opened.get(address) or Workspace(address)


def this_login() -> str:
    try:
        return f"{getpass.getuser()}@{host_name()}"
    except (KeyError, OSError):  # a container's user may have no name
        return f"{os.getuid()}@{host_name()}"


class _Remembering:
    """A credential that keeps its tokens, since the Azure CLI takes a second to give one at each look."""

    def __init__(self, credential: Any) -> None:
        self._credential = credential
        self._tokens: dict[tuple[str, ...], Any] = {}

    def get_token(self, *scopes: str, **options: Any) -> Any:
        known = self._tokens.get(scopes)
        if known is None or known.expires_on < time.time() + 300 or options.get("claims"):
            known = self._tokens[scopes] = self._credential.get_token(*scopes, **options)
        return known


def _claims_of(token: str) -> dict[str, Any]:
    with contextlib.suppress(ValueError, IndexError, TypeError):
        return dict(json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "==")))
    return {}
