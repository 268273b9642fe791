"""PostgreSQL, through ADBC."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any
from urllib.parse import unquote

from rayrig.sql._server import CONNECT_WITHIN, ColumnType, Name, Server

_LOCK_WITHIN = 10
_TYPES = {
    "bool": "BOOLEAN",
    "int8": "SMALLINT",
    "int16": "SMALLINT",
    "int32": "INTEGER",
    "int64": "BIGINT",
    "float": "REAL",
    "double": "DOUBLE PRECISION",
    "string": "TEXT",
    "binary": "BYTEA",
    "date32[day]": "DATE",
    "time64[us]": "TIME",
    "timestamp[us]": "TIMESTAMP",
    "timestamp[us, tz=UTC]": "TIMESTAMPTZ",
}


@dataclass(frozen=True, repr=False)
class PostgreSQL(Server):
    uri: str
    timeout: int

    quotes = ('"', '"')
    longest_name = 63
    types = _TYPES

    def __str__(self) -> str:
        return self.uri.partition("://")[2].rpartition("@")[2].partition("?")[0]

    def length(self, name: str) -> int:
        return len(name.encode())  # a longer name would be cut short without an error

    def connect(self) -> Any:
        from adbc_driver_postgresql import dbapi

        deadline = (
            ""
            if "connect_timeout=" in self.uri
            else f"{'&' if '?' in self.uri else '?'}connect_timeout={CONNECT_WITHIN}"
        )
        connection = dbapi.connect(self.uri + deadline, autocommit=True)
        with connection.cursor() as cursor:
            cursor.execute("SELECT set_config('statement_timeout', $1, false)", (f"{self.timeout}s",))
            cursor.fetchall()
        return connection

    def errors(self) -> tuple[type[Exception], ...]:
        from adbc_driver_postgresql import dbapi

        return dbapi.Error, OSError  # Arrow's reader reports a failure midway as the latter

    def secrets(self) -> list[str | None]:
        passwords = re.findall(r"://[^:]*:(.*)@", self.uri) + re.findall(r"[?&]password=([^&]*)", self.uri)
        return [*passwords, *map(unquote, passwords)]

    def placeholder(self, position: int) -> str:
        return f"${position}"

    def share_snapshot(self, cursor: Any) -> list[str]:
        begin = "BEGIN TRANSACTION ISOLATION LEVEL REPEATABLE READ"
        for statement in (begin, "SET LOCAL idle_in_transaction_session_timeout = 0", "SELECT pg_export_snapshot()"):
            cursor.execute(statement)
        [(name,)] = self.fetch(cursor)
        literal = "'" + name.replace("'", "''") + "'"  # SET takes no bound value
        # This connection's locks keep TRUNCATE and ALTER waiting, and the others would wait behind those for ever.
        return [begin, f"SET TRANSACTION SNAPSHOT {literal}", f"SET LOCAL lock_timeout = '{_LOCK_WITHIN}s'"]

    def has_table(self, name: Name) -> bool:
        return bool(self.rows("SELECT to_regclass($1) IS NOT NULL", [self.quoted(*name)])[0][0])

    def declared_types(self, table: Name, columns: Sequence[str]) -> list[ColumnType]:
        query = (
            "SELECT attname::text, format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = to_regclass($1)"
        )
        found = dict(self.rows(query, [self.quoted(*table)]))
        return [ColumnType(found[column]) for column in columns]

    def fetch(self, cursor: Any) -> list[tuple[Any, ...]]:
        return with_decimals(cursor.fetch_arrow_table())

    def batches(self, cursor: Any) -> Any:
        return cursor.fetch_record_batch()

    def bulk_copy(self, cursor: Any, name: Name, block: Any) -> None:
        cursor.adbc_ingest(name[-1], block, mode="append", db_schema_name=name[0] if name[1:] else None)


def with_decimals(table: Any) -> list[tuple[Any, ...]]:
    """The rows. ADBC gives NUMERIC as text, since Arrow's decimals cannot hold all of its values."""
    columns = [
        [it and Decimal(it) for it in column.to_pylist()]
        if getattr(column.type, "type_name", None) == "numeric"
        else column.to_pylist()
        for column in table.columns
    ]
    return list(zip(*columns, strict=True))
