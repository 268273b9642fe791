"""Reading and writing a database from Ray's workers."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import rayrig.data
from rayrig._base.errors import RayrigError
from rayrig.data import _frames, _place
from rayrig.data._account import Credential
from rayrig.sql import _cetas
from rayrig.sql._server import Server, table_name
from rayrig.sql._synapse import Synapse

if TYPE_CHECKING:
    from ray.data import Dataset

_MOST_PARTITIONS = 1024
_MOST_BY_DEFAULT = 16  # a pool runs few queries at once, and queues the rest


class Database:
    """Get one from `synapse` or `postgresql`. It holds no connection: each task opens its own."""

    def __init__(self, server: Server) -> None:
        self._server = server

    def read_table(
        self,
        table: str,
        *,
        columns: Sequence[str] | None = None,
        partition_by: str | None = None,
        partitions: int | None = None,
    ) -> "Dataset":
        """Read TABLE or SCHEMA.TABLE; see `read_query`."""
        names = [columns] if isinstance(columns, str) else columns
        selected = ", ".join(map(self._server.quoted, names)) if names else "*"
        query = f"SELECT {selected} FROM {self._server.quoted(*table_name(table))}"
        self._server.rows(f"{query} WHERE 1 = 0")  # a wrong name shows here, not in a task
        return self.read_query(query, partition_by=partition_by, partitions=partitions)

    def read_query(
        self,
        query: str,
        values: Sequence[Any] = (),
        *,
        partition_by: str | None = None,
        partitions: int | None = None,
    ) -> "Dataset":
        """Read a query's result. `values` are bound to its ? marks on Synapse, and to $1, $2 on PostgreSQL.

        With `partition_by`, one of its columns of numbers, dates or timestamps, each of `partitions`
        tasks reads one range. They all see the same state of the database, and have finished when this returns.
        Without, one task streams it all when the Dataset is used.
        """
        query, values = _checked(query, values)
        if partitions is not None and not (partition_by and 1 <= partitions <= _MOST_PARTITIONS):
            raise RayrigError(f"partitions must be from 1 to {_MOST_PARTITIONS}, and needs partition_by")
        from rayrig.sql import _reading

        if not partition_by:
            return _reading.whole(self._server, query, values)
        return _reading.in_ranges(self._server, query, values, partition_by, partitions or _default_partitions())

    def write(self, data: Any, table: str, *, mode: Literal["create", "append", "overwrite"] = "create") -> int:
        """Bulk-load a Dataset, or a Dask, Spark or pandas frame. Returns the rows; a failure changes nothing.

        "create" refuses a table that exists; "append" and "overwrite" create one that does not.
        """
        _frames.check_mode(mode)
        from rayrig.sql import _writing

        return _writing.write(self._server, data, table_name(table), mode)

    def export(
        self,
        query: str,
        values: Sequence[Any] = (),
        *,
        data_source: str,
        folder: str,
        credential: Credential = None,
    ) -> "Dataset":
        """Have Synapse write a query's result as Parquet (CETAS), and read that: the quick way for large results.

        The files go to the new `folder` below the external `data_source`, and stay. `credential` is for the storage.
        """
        if not isinstance(self._server, Synapse):
            raise RayrigError("only Synapse can export", "Use read_query.")
        query, values = _checked(query, values)
        address = _cetas.location(self._server, data_source, folder.strip("/"))
        place = _place.find(address, credential)  # a wrong credential shows before the query runs
        from rayrig.data import _listing

        if any(it.is_file for it in _listing.below(place.filesystem(), place.path)):
            # A dedicated pool would add to them, and the result would hold old rows too.
            raise RayrigError(f"there are files in {place} already", "Export to a new folder.")
        _cetas.export(self._server, query, values, data_source, folder.strip("/"))
        return rayrig.data.read_parquet(address, credential=credential)

    def __repr__(self) -> str:
        return f"<rayrig.sql.Database {self._server}>"


def _checked(query: str, values: Sequence[Any]) -> tuple[str, list[Any]]:
    if not isinstance(values, list | tuple):
        raise RayrigError(f"values must be a list or tuple, not a {type(values).__name__}")
    if not (query := query.lstrip("\ufeff").strip().rstrip("; \t\r\n")):
        raise RayrigError("the query is empty")
    return query, list(values)


def _default_partitions() -> int:
    _frames.ray_data()
    import ray

    return max(1, min(int(ray.cluster_resources().get("CPU", 1)), _MOST_BY_DEFAULT))
