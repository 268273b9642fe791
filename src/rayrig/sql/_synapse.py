"""Synapse SQL, through mssql-python."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rayrig._base.errors import RayrigError
from rayrig.data._identity import Identity
from rayrig.sql._server import CONNECT_WITHIN, ColumnType, Name, Server

_BATCH_ROWS = 1 << 15
_TYPES = {
    "bool": "BIT",
    "int8": "SMALLINT",  # TINYINT has no sign
    "int16": "SMALLINT",
    "int32": "INT",
    "int64": "BIGINT",
    "float": "REAL",
    "double": "FLOAT",
    "string": "NVARCHAR(MAX)",
    "binary": "VARBINARY(MAX)",
    "date32[day]": "DATE",
    "time64[us]": "TIME(6)",
    "timestamp[us]": "DATETIME2(6)",
    "timestamp[us, tz=UTC]": "DATETIMEOFFSET(6)",
}


@dataclass(frozen=True, repr=False)
class Synapse(Server):
    host: str
    port: int
    database: str
    user: str | None
    password: str | None
    identity: Identity | None
    timeout: int

    quotes = ("[", "]")
    longest_name = 128
    types = _TYPES
    table_options = " WITH (DISTRIBUTION = ROUND_ROBIN, HEAP)"  # the quickest to load, and takes MAX columns

    def __str__(self) -> str:
        return f"{self.database} on {self.host}"

    def connection_string(self) -> str:
        values = {
            "Server": f"tcp:{self.host},{self.port}",
            "Database": self.database,
            "UID": self.user,
            "PWD": self.password,
            "Encrypt": "yes",
        }
        return ";".join(name + "={" + value.replace("}", "}}") + "}" for name, value in values.items() if value)

    def connect(self) -> Any:
        try:
            import mssql_python
        except ImportError as error:
            raise RayrigError(f"cannot load mssql-python: {error}", "On Debian: apt install libltdl7") from None
        connection = mssql_python.connect(
            self.connection_string(), autocommit=True, timeout=CONNECT_WITHIN, token_provider=self.identity
        )
        connection.timeout = self.timeout
        return connection

    def errors(self) -> tuple[type[Exception], ...]:
        import mssql_python

        return mssql_python.Error, RuntimeError

    def secrets(self) -> list[str | None]:
        return [self.password, self.identity.held if self.identity else None]

    def placeholder(self, position: int) -> str:
        return "?"

    def has_table(self, name: Name) -> bool:
        return self.rows("SELECT OBJECT_ID(?)", [self.quoted(*name)])[0][0] is not None

    def declared_types(self, table: Name, columns: Sequence[str]) -> list[ColumnType]:
        rows = self.rows(
            "SELECT name, TYPE_NAME(system_type_id), max_length, [precision], scale, collation_name "
            "FROM sys.columns WHERE object_id = OBJECT_ID(?)",
            [self.quoted(*table)],
        )
        found = {name: column_type(*about) for name, *about in rows}
        caseless = {name.casefold(): kind for name, kind in found.items()}  # as most collations compare names
        return [found.get(column) or caseless[column.casefold()] for column in columns]

    def batches(self, cursor: Any) -> Any:
        return cursor.arrow_reader(_BATCH_ROWS)

    def bulk_copy(self, cursor: Any, name: Name, block: Any) -> None:
        cursor.bulkcopy_arrow(self.quoted(*name), block, timeout=self.timeout, keep_nulls=True)


def column_type(name: str, length: int, precision: int, scale: int, collation: str | None) -> ColumnType:
    """From a row of sys.columns, whose lengths are in bytes."""
    if name in ("decimal", "numeric"):
        return ColumnType(f"{name}({precision}, {scale})")
    if name in ("datetime2", "datetimeoffset", "time"):
        return ColumnType(f"{name}({scale})")
    if name.endswith(("char", "binary")):
        size = "MAX" if length < 0 else length // 2 if name.startswith("n") else length
        return ColumnType(f"{name}({size})", collation if name in ("char", "varchar") else None)
    return ColumnType(name)
