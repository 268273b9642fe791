"""adlfs, on exactly the account and credential that were chosen, whatever a worker's variables say."""

import asyncio
import contextlib
import time
from typing import Any

import pyarrow as pa
from adlfs import AzureBlobFileSystem
from azure.core.credentials import AzureNamedKeyCredential, AzureSasCredential
from azure.core.exceptions import (
    AzureError,
    HttpResponseError,
    ResourceNotFoundError,
    ServiceRequestError,
    ServiceResponseError,
)
from azure.core.pipeline.transport import AioHttpTransport
from azure.storage.blob import BlobClient, BlobServiceClient, aio
from fsspec.caching import ReadAheadCache  # type: ignore[import-untyped]
from pyarrow import fs

from rayrig._base.errors import RayrigError
from rayrig.data._account import Account
from rayrig.data._identity import Identity

_CONNECT_WITHIN, _ANSWER_WITHIN = 20, 120
_LEAST_AHEAD, _MOST_AHEAD = 32 << 10, 32 << 20
_SOON_AGAIN: dict[str, Any] = {"retry_total": 2, "initial_backoff": 0, "increment_base": 1, "random_jitter_range": 0}
_COPY_SECONDS = 3600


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

    def for_arrow(self) -> Any:
        return fs.PyFileSystem(_Handler(self))

    def rm(self, path: str, recursive: bool = False, **_: Any) -> None:
        """adlfs would take a * or [ in the name for a pattern, and delete whatever matches."""
        inside = self.find(path, withdirs=True) if recursive else []
        for name in sorted({path, *(name.rstrip("/") for name in inside)}, reverse=True):
            self.delete_blob(name)

    def delete_blob(self, path: str) -> None:
        """Delete exactly this blob, if there is one."""
        with contextlib.suppress(ResourceNotFoundError), _service(self._account) as service:
            _blob(service, path).delete_blob()

    def delete_empty_folder(self, path: str) -> None:
        """Delete the empty blob that stands for a folder on ADLS Gen2, unless anything is below it."""
        container, folder = path.split("/", 1)
        with contextlib.suppress(HttpResponseError), _service(self._account) as service:
            client = service.get_container_client(container)
            inside = client.list_blob_names(name_starts_with=f"{folder}/", results_per_page=1)
            if not _blob(service, path).get_blob_properties().size and next(inside, None) is None:
                _blob(service, path).delete_blob()

    def copy_blob(self, source: str, target: str) -> None:
        """Have the storage itself copy a blob. adlfs neither shows it a SAS for the source, nor waits for the end."""
        with _service(self._account) as service:
            original, copy = _blob(service, source), _blob(service, target)
            sas = self._account.current_sas()
            status = copy.start_copy_from_url(f"{original.url}?{sas}" if sas else original.url)["copy_status"]
            deadline = time.monotonic() + _COPY_SECONDS
            while status == "pending" and time.monotonic() < deadline:
                time.sleep(1)
                status = copy.get_blob_properties().copy.status or "unknown"
        if status != "success":
            raise OSError(f"the storage has not copied {source} to {target}: its status is {status}")

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        """Our paths are plain, so a # in one is part of a name."""
        return [cls._strip_protocol(each) for each in path] if isinstance(path, list) else path.lstrip("/")


class _Handler(fs.FSSpecHandler):
    """Opens blobs for Arrow. Left to itself, adlfs fetches 50 MiB beyond each read."""

    def open_input_file(self, path: str) -> Any:
        """Open a blob to fetch exactly the ranges that are read. Arrow's Parquet reader joins near ones itself."""
        return pa.PythonFile(self._open(path), mode="r")

    def open_input_stream(self, path: str) -> Any:
        file = self._open(path)
        file.cache = _GrowingReadAhead(_LEAST_AHEAD, file.cache.fetcher, file.size)
        return pa.PythonFile(file, mode="r")

    def _open(self, path: str) -> Any:
        file = self.fs.open(path, mode="rb", cache_type="none")
        if file.details["type"] != "file":
            raise FileNotFoundError(path)
        return file


class _GrowingReadAhead(ReadAheadCache):
    """Fetches as far ahead as the reader has come, so a glance is cheap and a whole pass takes few requests."""

    def _fetch(self, start: int | None, end: int | None) -> bytes:
        self.blocksize = min(max(start or 0, _LEAST_AHEAD), _MOST_AHEAD)
        return bytes(super()._fetch(start, end))


def check_access(account: Account, container: str, path: str) -> None:
    """One request from the driver, so that a mistake is one clear error and not one for each task."""
    try:
        with _service(account) as service:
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


def is_public(anonymous: Account, container: str, path: str) -> bool:
    """Whether anyone may list the container, or at least read this one file."""
    with contextlib.suppress(RayrigError):
        check_access(anonymous, container, path)
        return True
    with contextlib.suppress(AzureError, ValueError), _service(anonymous) as service:
        # On ADLS Gen2 a folder is an empty blob, and listing it takes a credential.
        return bool(service.get_blob_client(container, path).get_blob_properties().size)
    return False


def _blob(service: BlobServiceClient, path: str) -> BlobClient:
    return service.get_blob_client(*path.split("/", 1))


def _service(account: Account) -> BlobServiceClient:
    limits: dict[str, Any] = {"connection_timeout": _CONNECT_WITHIN, "read_timeout": _ANSWER_WITHIN}
    return BlobServiceClient(account.endpoint, account.identity or _secret(account), **_SOON_AGAIN, **limits)


def _secret(account: Account) -> Any:
    if account.key:
        return AzureNamedKeyCredential(account.name, account.key)
    return _CurrentSas(account) if account.sas else None


class _CurrentSas(AzureSasCredential):
    def __init__(self, account: Account) -> None:
        super().__init__("")
        self._account = account

    @property
    def signature(self) -> str:
        return self._account.current_sas() or ""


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
