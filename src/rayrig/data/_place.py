"""Where some data is, and how each library gets at it."""

import contextlib
import errno
import functools
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import quote, urlsplit

from rayrig._base.errors import RayrigError, need_extra
from rayrig.data import _account, _address, _datastore
from rayrig.data._account import Account, Credential

if TYPE_CHECKING:
    from rayrig.data._blobs import BlobFileSystem

T = TypeVar("T")
U = TypeVar("U")
_AT_ONCE = 16


@dataclass(frozen=True)
class Place:
    path: str  # absolute, or from the container on
    account: Account | None = None

    def __str__(self) -> str:
        return f"{self.account.endpoint}/{self.path}" if self.account else self.path

    def at(self, path: str) -> "Place":
        return Place(path, self.account)

    def exists(self) -> bool:
        return bool(self.filesystem().get_file_info(self.path).type.name != "NotFound")

    def is_anothers(self) -> bool:
        """Whether another user of this machine owns the file, and may have put it in our way."""
        with contextlib.suppress(FileNotFoundError):
            return self.account is None and os.lstat(self.path).st_uid != os.getuid()
        return False

    def get(self) -> bytes | None:
        """This small file's content, or None if it is not there."""
        with contextlib.suppress(FileNotFoundError):
            return bytes(_adlfs(self.account).cat_file(self.path)) if self.account else Path(self.path).read_bytes()
        return None

    def put(self, content: bytes) -> None:
        """Create or replace this small file in one step."""
        if self.account is not None:
            _adlfs(self.account).pipe_file(self.path, content)
            return
        draft = Path(f"{self.path}.draft")
        _in_folder(self.path, lambda: draft.write_bytes(content))
        os.replace(draft, self.path)

    def publish(self, path: str) -> None:
        """Give this file's content to `path`, without passing it through this process. A blob also stays here."""
        if self.account is not None:
            _adlfs(self.account).copy_blob(self.path, path)
        else:
            _in_folder(path, lambda: _move(self.path, path))

    def remove(self) -> None:
        """Delete this file or link, if it is one."""
        if self.account is not None:
            _adlfs(self.account).delete_blob(self.path)
        elif os.path.islink(self.path) or not os.path.isdir(self.path):
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                os.unlink(self.path)

    def remove_if_empty(self) -> None:
        """Delete this folder, if it is one and nothing is in it."""
        if self.account is not None:
            _adlfs(self.account).delete_empty_folder(self.path)
        else:
            with contextlib.suppress(OSError):
                os.rmdir(self.path)

    def filesystem(self) -> Any:
        from pyarrow import fs

        return _adlfs(self.account).for_arrow() if self.account else fs.LocalFileSystem()

    def for_deltalake(self) -> dict[str, Any]:
        """Its `table_uri` and `storage_options`. A token in them is not renewed."""
        if (account := self.account) is None:
            return {"table_uri": f"file://{quote(self.path)}"}
        options = {
            "azure_storage_account_name": account.name,
            "azure_storage_endpoint": account.endpoint,
            "azure_storage_account_key": account.key,
            "azure_storage_sas_token": account.current_sas(),
            "azure_storage_token": account.identity and account.identity.get_token().token,
            "azure_skip_signature": "true" if account.is_anonymous else None,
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
        if self.account:
            from azure.core.exceptions import AzureError

            caught += (AzureError,)
        try:
            yield
        except caught as error:
            text = f"cannot {doing} {self}: {error}"
            raise RayrigError(self.account.without_secrets(text) if self.account else text) from None


def find(address: str | os.PathLike[str], credential: Credential, *, must_exist: bool = False) -> Place:
    """With `must_exist` it is for reading, which a public container allows without a credential."""
    place = locate(address, credential, may_be_public=must_exist)
    if must_exist and not place.exists():
        raise RayrigError(f"there is nothing at {place}")
    return place


def locate(address: str | os.PathLike[str], credential: Credential, *, may_be_public: bool) -> Place:
    if not isinstance(address, str | os.PathLike):
        raise RayrigError(f"an address is one string or path, not a {type(address).__name__}")
    parsed = _address.parse(os.fspath(address))
    need_extra("data", "pyarrow")
    if isinstance(parsed, str):
        return _on_disk(os.path.abspath(os.path.expanduser(parsed)))
    need_extra("azure", "adlfs")
    from rayrig.data import _blobs

    if isinstance(parsed, _address.DatastoreAddress):
        parsed, account = _datastore.look_up(parsed, credential)
    else:
        is_public = functools.partial(_blobs.is_public, container=parsed.container, path=parsed.path)
        account = _account.resolve(parsed, credential, os.environ, is_public if may_be_public else None)
    if not account.is_anonymous:
        _blobs.check_access(account, parsed.container, parsed.path)
    return Place(f"{parsed.container}/{parsed.path}".rstrip("/"), account)


def _adlfs(account: Account) -> "BlobFileSystem":
    from rayrig.data._blobs import BlobFileSystem  # local paths need no azure extra

    return BlobFileSystem(account)


def _on_disk(path: str) -> Place:
    from rayrig._session import mounts

    if mounts.is_elsewhere(path):  # a table's log would be written here, and its files there
        raise RayrigError(
            f"{path} is in a mount, which only the job's nodes have",
            "Give the data's azureml:// address, use Ray's own readers and writers, or make this call in a task.",
        )
    return Place(path)


def parents(path: str) -> Iterator[str]:
    """The folders around a path, from the inside out."""
    while path := path.rpartition("/")[0]:
        yield path


def for_all(request: Callable[[T], U], items: Iterable[T]) -> list[U]:
    """Make a request of the storage for each item, several at a time."""
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        return list(pool.map(request, items))


def _move(source: str, target: str) -> None:
    try:
        os.replace(source, target)
    except OSError as error:
        if error.errno != errno.EXDEV:  # a partition may be a link to another disk
            raise
        shutil.copyfile(source, target)


def _in_folder(path: str, create: Callable[[], object]) -> None:
    """Make a file, and its folder, which another write may remove at any moment while it is empty."""
    for tries_left in (2, 1, 0):
        try:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            create()
        except FileNotFoundError:
            if not tries_left:
                raise
        else:
            return
