"""What differs from one kind of server to another."""

import contextlib
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from rayrig._base.errors import RayrigError

CONNECT_WITHIN = 60
Name = tuple[str, ...]

_PART = r'\[(?:[^]]|]])+]|"(?:[^"]|"")+"|[^.\["\s][^.]*?'
_NAME = re.compile(rf"\s*(?:({_PART})\s*\.\s*)?({_PART})\s*")


def table_name(text: str) -> Name:
    """TABLE or SCHEMA.TABLE. A part with a dot in it goes in brackets or double quotes."""
    if len(text) > 600 or not (match := _NAME.fullmatch(text)):
        raise RayrigError(f"{text[:80]!r} is not TABLE or SCHEMA.TABLE", "Put a name that holds a dot in [brackets].")
    return tuple(
        part[1:-1].replace(part[-1] * 2, part[-1]) if part[0] in '["' else part for part in match.groups() if part
    )


class ColumnType(NamedTuple):
    name: str  # as a CAST takes it
    collation: str | None = None  # where that decides which characters the column can hold


class Server(ABC):
    """Instances hold secrets and travel to the workers, so none has a repr that shows its fields."""

    quotes: ClassVar[tuple[str, str]]
    longest_name: ClassVar[int]
    types: ClassVar[Mapping[str, str]]  # by the name of Arrow's type
    table_options: ClassVar[str] = ""

    def length(self, name: str) -> int:
        return len(name)

    def quoted(self, *name: str) -> str:
        for part in name:
            if not 0 < self.length(part) <= self.longest_name or "\0" in part:
                raise RayrigError(f"{part[:80]!r} is no SQL name: those have 1 to {self.longest_name} characters")
        opening, closing = self.quotes
        return ".".join(opening + part.replace(closing, closing * 2) + closing for part in name)

    def create_table(self, name: Name, schema: Any) -> str:
        columns = ", ".join(f"{self.quoted(field.name)} {self.type_of(field)}" for field in schema)
        return f"CREATE TABLE {self.quoted(*name)} ({columns}){self.table_options}"

    @contextlib.contextmanager
    def cursor(self) -> Iterator[Any]:
        """On a new connection with autocommit. The driver's errors become ours, without secrets."""
        try:
            with contextlib.closing(self.connect()) as connection, contextlib.closing(connection.cursor()) as cursor:
                yield cursor
        except self.errors() as error:
            text = f"{self}: {str(error).strip()}"
            for secret in filter(None, self.secrets()):
                text = text.replace(secret, "***")
            raise RayrigError(text) from None

    def rows(self, statement: str, values: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        with self.cursor() as cursor:
            execute(cursor, statement, values)
            return self.fetch(cursor)

    def run(self, statement: str, values: Sequence[Any] = ()) -> None:
        with self.cursor() as cursor:
            execute(cursor, statement, values)

    def share_snapshot(self, cursor: Any) -> list[str]:
        """Fix what this connection sees, and return the statements that make another see the same while it is open.

        There are none for a server that cannot do that.
        """
        return []

    def run_together(self, statements: Sequence[str]) -> None:
        with self.cursor() as cursor:
            try:
                for statement in ["BEGIN TRANSACTION", *statements, "COMMIT TRANSACTION"]:
                    execute(cursor, statement)
            except BaseException:
                # Closing is not enough: a pool keeps the connection open, with its transaction and its locks.
                with contextlib.suppress(*self.errors()):  # the server may have rolled back already
                    execute(cursor, "ROLLBACK TRANSACTION")
                raise

    def fetch(self, cursor: Any) -> list[tuple[Any, ...]]:
        return [tuple(row) for row in cursor.fetchall()]

    def type_of(self, field: Any) -> str:
        if hasattr(field.type, "precision"):
            return f"DECIMAL({field.type.precision}, {field.type.scale})"
        if str(field.type) not in self.types:
            raise RayrigError(f"the column {field.name!r} is a {field.type}, which has no SQL type here")
        return self.types[str(field.type)]

    @abstractmethod
    def connect(self) -> Any: ...

    @abstractmethod
    def errors(self) -> tuple[type[Exception], ...]: ...

    @abstractmethod
    def secrets(self) -> list[str | None]: ...

    @abstractmethod
    def placeholder(self, position: int) -> str:
        """For the statement's value at this position, from 1."""

    @abstractmethod
    def has_table(self, name: Name) -> bool: ...

    @abstractmethod
    def declared_types(self, table: Name, columns: Sequence[str]) -> list[ColumnType]: ...

    @abstractmethod
    def batches(self, cursor: Any) -> Any:
        """The result, as an Arrow reader."""

    @abstractmethod
    def bulk_copy(self, cursor: Any, name: Name, block: Any) -> None: ...


def execute(cursor: Any, statement: str, values: Sequence[Any] = ()) -> None:
    cursor.execute(statement, *([tuple(values)] if values else []))
