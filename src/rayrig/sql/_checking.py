"""Whether a table's own types would change a staged value. The server judges, by casting there and back."""

from typing import Any

import pyarrow as pa

from rayrig._base.errors import RayrigError
from rayrig.data import _fitting
from rayrig.sql._server import Name, Server, execute


def check(server: Server, staging: Name, table: Name, fields: list[pa.Field]) -> None:
    if not fields:
        return
    names = [field.name for field in fields]
    declared = dict(zip(names, server.declared_types(table, names), strict=True))
    changes = {}
    for field, read_as in zip(fields, _types_when_read(server, table, names), strict=True):
        column, staged, kind = server.quoted(field.name), server.type_of(field), declared[field.name]
        if read_as is not None and not _fitting.are_comparable(field.type, read_as):
            changes[field.name] = f"{column} IS NOT NULL"
        elif kind.name.upper() != staged:
            is_collated = kind.collation and pa.types.is_string(field.type)
            sent = f"{column} COLLATE {kind.collation}" if is_collated else column
            changes[field.name] = f"CAST(CAST({sent} AS {kind.name}) AS {staged}) <> {column}"
    source = server.quoted(*staging)
    if not changes or _is_unchanged(server, source, list(changes.values())):
        return
    for name, change in changes.items():
        column = server.quoted(name)
        try:
            [(value,)] = server.rows(f"SELECT MIN({_as_text(server, column)}) FROM {source} WHERE {change}")
        except RayrigError as error:  # out of range, mostly, and servers do not say which value is
            ends = ", ".join(_as_text(server, f"{end}({column})") for end in ("MIN", "MAX"))
            [(lowest, highest)] = server.rows(f"SELECT {ends} FROM {source}")
            raise RayrigError(
                f"the column {name!r} holds values from {lowest[:80]} to {highest[:80]}, "
                f"and one does not fit the type {declared[name].name}",
                error.message,
            ) from None
        if value is not None:
            raise _fitting.misfit(name, repr(value), declared[name].name)


def _is_unchanged(server: Server, source: str, changes: list[str]) -> bool:
    """One pass over the rows for all columns."""
    try:
        return server.rows(f"SELECT MIN(1) FROM {source} WHERE {' OR '.join(changes)}")[0][0] is None
    except RayrigError:
        return False


def _as_text(server: Server, expression: str) -> str:
    return f"CAST({expression} AS {server.types['string']})"


def _types_when_read(server: Server, table: Name, names: list[str]) -> list[Any]:
    """None for a type that Arrow lacks."""
    with server.cursor() as cursor:
        execute(cursor, f"SELECT {', '.join(map(server.quoted, names))} FROM {server.quoted(*table)} WHERE 1 = 0")
        kinds = server.batches(cursor).read_all().schema.types
    kinds = [pa.float64() if getattr(kind, "type_name", None) == "numeric" else kind for kind in kinds]
    return [None if isinstance(kind, pa.BaseExtensionType) else kind for kind in kinds]
