"""An Entra identity that also works on workers, which may have no login of their own."""

import contextlib
import os
import pickle
import time
from typing import Any, Protocol

from rayrig._base.errors import RayrigError, need_extra

_RENEW_BEFORE = 300


class TokenCredential(Protocol):
    def get_token(self, *scopes: str) -> Any: ...


def default_credential() -> TokenCredential:
    need_extra("azure", "azure.identity")
    from azure.identity import DefaultAzureCredential

    # An Azure ML job names its compute's identity in a variable of its own.
    client_id = os.environ.get("AZURE_CLIENT_ID") or os.environ.get("DEFAULT_IDENTITY_CLIENT_ID")
    credential: TokenCredential = DefaultAzureCredential(managed_identity_client_id=client_id)
    return credential


class Identity:
    """Workers use the driver's token. Only when that runs out do they ask their copy of the credential."""

    def __init__(self, credential: TokenCredential | None, scope: str, token: Any = None) -> None:
        self._credential: TokenCredential | bytes | None = credential or default_credential()
        self._scope = scope
        self._token = token or self._ask()

    @property
    def held(self) -> str:
        return str(self._token.token)

    def get_token(self, *_: str, **__: Any) -> Any:
        if self._token.expires_on - time.time() < _RENEW_BEFORE:
            try:
                self._token = self._ask()
            except RayrigError:
                if self._token.expires_on <= time.time():
                    raise
        return self._token

    def __getstate__(self) -> dict[str, Any]:
        from ray import cloudpickle

        packed = self._credential if isinstance(self._credential, bytes) else None
        if packed is None and self._credential is not None:
            with contextlib.suppress(Exception):  # one that holds a lock or a socket stays here
                packed = cloudpickle.dumps(self._credential)
        return {"_credential": packed, "_scope": self._scope, "_token": self.get_token()}

    def _ask(self) -> Any:
        if self._credential is None:
            raise RayrigError(
                "the driver's Entra token has expired, and its credential cannot be sent to workers",
                "For work that outlasts a token, use a managed identity or a service principal.",
            )
        try:
            if isinstance(self._credential, bytes):
                self._credential = pickle.loads(self._credential)
            return self._credential.get_token(self._scope)
        except Exception as error:
            cause = str(error).strip().partition("\n")[0] or type(error).__name__
            raise RayrigError(
                f"no Entra token for {self._scope.removesuffix('/.default')}: {cause}",
                "Sign in with `az login`, or pass credential=.",
            ) from None
