"""adlfs, on exactly the account and credential that were chosen, whatever a worker's variables say."""

import asyncio
from typing import Any

from adlfs import AzureBlobFileSystem
from azure.core.credentials import AzureNamedKeyCredential, AzureSasCredential
from azure.core.exceptions import HttpResponseError, ServiceRequestError, ServiceResponseError
from azure.core.pipeline.transport import AioHttpTransport
from azure.storage.blob import BlobServiceClient, aio

from rayrig._errors import RayrigError
from rayrig.data._account import Account
from rayrig.data._identity import Identity

_CONNECT_WITHIN, _ANSWER_WITHIN = 20, 120
_SOON_AGAIN: dict[str, Any] = {"retry_total": 2, "initial_backoff": 0, "increment_base": 1, "random_jitter_range": 0}


class BlobFileSystem(AzureBlobFileSystem):
    def __init__(self, account: Account) -> None:
        self._account = account
        super().__init__(account_name=account.name, anon=True, use_listings_cache=False)

    def do_connect(self) -> None:
        account = self._account
        credential: Any = _Awaitable(account.identity) if account.identity else _secret(account)
        self.service_client = aio.BlobServiceClient(
            account.endpoint,
            credential,
            transport=_Discreet(account),
            initial_backoff=1,
            retry_total=4,
        )

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        """Our paths are plain, so a # in one is part of a name."""
        return [cls._strip_protocol(each) for each in path] if isinstance(path, list) else path.lstrip("/")


def check_access(account: Account, container: str, path: str) -> None:
    """One request from the driver, so that a mistake is one clear error and not one for each task."""
    limits: dict[str, Any] = {"connection_timeout": _CONNECT_WITHIN, "read_timeout": _ANSWER_WITHIN}
    try:
        credential = account.identity or _secret(account)
        with BlobServiceClient(account.endpoint, credential, **_SOON_AGAIN, **limits) as service:
            next(service.get_container_client(container).list_blob_names(name_starts_with=path, results_per_page=1), "")
    except HttpResponseError as error:
        code = getattr(error, "error_code", None)
        reason = getattr(code, "value", code) or error.reason
        if error.status_code == 404:
            raise RayrigError(f"the account {account.name} has no container {container}") from None
        raise RayrigError(
            f"the account {account.name} refused the {account.kind} for {container} ({reason})",
            "A SAS needs the list permission, and an identity a Storage Blob Data role." if not account.key else "",
        ) from None
    except (ServiceRequestError, ServiceResponseError, ValueError) as error:
        raise RayrigError(account.without_secrets(f"cannot use {account.endpoint}: {error}")) from None


def _secret(account: Account) -> Any:
    return AzureNamedKeyCredential(account.name, account.key) if account.key else AzureSasCredential(account.sas or "")


class _Awaitable:
    def __init__(self, identity: Identity) -> None:
        self._identity = identity

    async def get_token(self, *_: str, **__: Any) -> Any:
        return await asyncio.to_thread(self._identity.get_token)


class _Discreet(AioHttpTransport):
    """aiohttp's errors quote the URL, and with it a SAS."""

    def __init__(self, account: Account) -> None:
        super().__init__(connection_timeout=_CONNECT_WITHIN, read_timeout=_ANSWER_WITHIN)
        self._account = account

    async def send(self, request: Any, **options: Any) -> Any:
        try:
            return await super().send(request, **options)
        except (ServiceRequestError, ServiceResponseError) as error:
            scrubbed = type(error)(self._account.without_secrets(str(error)))
        raise scrubbed
