"""Where some data is, and how each library gets at it."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlsplit

from rayrig._errors import RayrigError, need_extra
from rayrig.data import _account, _address, _datastore
from rayrig.data._account import Account, Credential


@dataclass(frozen=True)
class Place:
    path: str  # absolute, or from the container on
    account: Account | None = None

    def __str__(self) -> str:
        return f"{self.account.endpoint}/{self.path}" if self.account else self.path

    def filesystem(self) -> Any:
        from pyarrow import fs

        if self.account is None:
            return fs.LocalFileSystem()
        from rayrig.data._blobs import BlobFileSystem

        return fs.PyFileSystem(fs.FSSpecHandler(BlobFileSystem(self.account)))

    def for_deltalake(self) -> dict[str, Any]:
        """Its `table_uri` and `storage_options`. A token in them is not renewed."""
        if (account := self.account) is None:
            return {"table_uri": f"file://{quote(self.path)}"}
        options = {
            "azure_storage_account_name": account.name,
            "azure_storage_endpoint": account.endpoint,
            "azure_storage_account_key": account.key,
            "azure_storage_sas_token": account.sas,
            "azure_storage_token": account.identity and account.identity.get_token().token,
            "allow_http": str(account.endpoint.startswith("http:")).lower(),
        }
        if urlsplit(account.endpoint).path:
            # Azurite cannot list from an offset, which deltalake allows for only in a mode that takes this variable.
            os.environ["AZURITE_BLOB_STORAGE_URL"] = account.endpoint.rpartition("/")[0]
            options["azure_storage_use_emulator"] = "true"
        given = {name: value for name, value in options.items() if value}
        return {"table_uri": f"az://{quote(self.path)}", "storage_options": given}

    @contextlib.contextmanager
    def explaining(self, doing: str, *errors: type[Exception]) -> Iterator[None]:
        """Turn a library's errors, which may quote a credential, into ours."""
        caught: tuple[type[Exception], ...] = (OSError, *errors)
        try:
            yield
        except caught as error:
            text = f"cannot {doing} {self}: {error}"
            raise RayrigError(self.account.without_secrets(text) if self.account else text) from None


def find(address: str | os.PathLike[str], credential: Credential, *, must_exist: bool = False) -> Place:
    if not isinstance(address, str | os.PathLike):
        raise RayrigError(f"an address is one string or path, not a {type(address).__name__}")
    parsed = _address.parse(os.fspath(address))
    need_extra("data", "pyarrow")
    if isinstance(parsed, str):
        place = Place(os.path.abspath(os.path.expanduser(parsed)))
    else:
        need_extra("azure", "adlfs")
        from rayrig.data._blobs import check_access

        if isinstance(parsed, _address.DatastoreAddress):
            parsed, credential = _datastore.look_up(parsed, credential)
        account = _account.resolve(parsed, credential, os.environ)
        check_access(account, parsed.container, parsed.path)
        place = Place(f"{parsed.container}/{parsed.path}".rstrip("/"), account)
    if must_exist and place.filesystem().get_file_info(place.path).type.name == "NotFound":
        raise RayrigError(f"there is nothing at {place}")
    return place
