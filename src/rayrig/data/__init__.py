"""Parquet, CSV and Delta Lake on Azure Blob Storage, ADLS Gen2 or a shared folder, as Ray Datasets.

Every function takes the same `credential`: an account key, a SAS, a connection string, or an Entra
identity from azure-identity. Without one, the AZURE_STORAGE_* variables apply, then this machine's identity.
"""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

from rayrig._base.errors import need_extra
from rayrig.data import _frames, _place
from rayrig.data._account import Credential

if TYPE_CHECKING:
    from ray.data import Dataset

__all__ = ["read_csv", "read_delta", "read_parquet", "write_csv", "write_delta", "write_parquet"]

_Address = str | os.PathLike[str]


def read_parquet(address: _Address, *, credential: Credential = None, **options: Any) -> "Dataset":
    """Read a file, a folder of them, or a glob. `options` are those of `ray.data.read_parquet`."""
    place = _place.locate(address, credential, may_be_public=True)
    from rayrig.data import _parquet

    return _parquet.read(place, options)


def read_csv(address: _Address, *, credential: Credential = None, **options: Any) -> "Dataset":
    """Read a file, a folder of them, or a glob. `options` are those of `ray.data.read_csv`."""
    place = _place.locate(address, credential, may_be_public=True)
    from rayrig.data import _csv

    return _csv.read(place, options)


def read_delta(
    address: _Address,
    *,
    credential: Credential = None,
    version: int | None = None,
    columns: Sequence[str] | None = None,
    filter: Any = None,
) -> "Dataset":
    """Read a Delta table, by default as it is now. `filter` is a pyarrow expression, and can skip whole files."""
    need_extra("data", "deltalake", "pyarrow")
    from rayrig.data import _delta_read, _delta_source

    scan = _delta_read.scan(_place.find(address, credential, must_exist=True), version, columns, filter)
    return _delta_source.dataset(scan)


def write_parquet(data: Any, address: _Address, *, credential: Credential = None, **options: Any) -> None:
    """Write a Dataset, or a Dask, Spark or pandas frame, to a folder. `options` are `Dataset.write_parquet`'s."""
    place = _place.find(address, credential)
    dataset = _frames.as_dataset(data)
    from rayrig.data import _parquet_write

    _parquet_write.write(dataset, place, options)


def write_csv(data: Any, address: _Address, *, credential: Credential = None, **options: Any) -> None:
    """Write a Dataset, or a Dask, Spark or pandas frame, to a folder. `options` are `Dataset.write_csv`'s."""
    place = _place.find(address, credential)
    dataset = _frames.as_dataset(data)
    from rayrig.data import _csv_write

    _csv_write.write(dataset, place, options)


def write_delta(
    data: Any,
    address: _Address,
    *,
    credential: Credential = None,
    mode: Literal["create", "append", "overwrite"] = "create",
    partition_by: Sequence[str] | str | None = None,
) -> None:
    """Write a Dataset, or a Dask, Spark or pandas frame, as one commit: a failure leaves the table as it was.

    "create" refuses a table that exists; "append" and "overwrite" create one that does not.
    """
    need_extra("data", "deltalake", "pyarrow")
    _frames.check_mode(mode)
    from rayrig.data import _delta_write

    columns = [partition_by] if isinstance(partition_by, str) else partition_by
    _delta_write.write(data, _place.find(address, credential), mode, None if columns is None else list(columns))
