"""Workers bulk-copy into a staging table, and one transaction then moves the rows: all arrive, or none."""

import contextlib
import uuid
from collections.abc import Iterator
from typing import Any

from rayrig._base.errors import RayrigError
from rayrig._base.say import warn
from rayrig.data import _fitting, _frames, _indexes, _schemas
from rayrig.sql import _checking
from rayrig.sql._server import Name, Server


def write(server: Server, data: Any, name: Name, mode: str) -> int:
    exists = server.has_table(name)
    if exists and mode == "create":
        raise RayrigError(f"{server} has a table {'.'.join(name)} already", 'Pass mode="append" or mode="overwrite".')
    # The tables need their types first. Blocks wait in the object store, so the data is computed once.
    dataset = _frames.as_dataset(data).materialize()
    schemas = _frames.for_each_block(dataset, lambda block: _schemas.plain(block.schema))
    schema = _schemas.common(schemas or [_schemas.plain(_frames.arrow_schema(dataset))])
    staging = (*name[:-1], f"rayrig_staging_{uuid.uuid4().hex}")
    target, source, columns = server.quoted(*name), server.quoted(*staging), ", ".join(map(server.quoted, schema.names))
    # A column of nothing but nulls is staged as text, which the table's own type might refuse.
    typed = {field.name for each in schemas for field in each if str(field.type) != "null"}
    selected = ", ".join(server.quoted(column) if column in typed else "NULL" for column in schema.names)
    move = f"INSERT INTO {target} ({columns}) SELECT {selected} FROM {source}"
    with contextlib.ExitStack() as unless_done:
        if exists:
            try:
                server.rows(f"SELECT {columns} FROM {target} WHERE 1 = 0")  # a wrong column fails before the work
            except RayrigError as error:
                raise RayrigError(error.message, _indexes.advice(schema.names)) from None
        else:
            server.run(server.create_table(name, schema))
            unless_done.callback(_drop, server, name)
        with _temporary(server, staging, schema):
            sent = sum(_frames.for_each_block(dataset, _copy, server, staging, schema))
            arrived = server.rows(f"SELECT SUM(CAST(1 AS BIGINT)) FROM {source}")[0][0] or 0
            if arrived != sent:
                raise RayrigError(
                    f"{sent} rows were sent and {arrived} arrived, probably since Ray ran a task twice",
                    "The table is as it was. Write again.",
                )
            if exists:
                _checking.check(server, staging, name, [field for field in schema if field.name in typed])
            server.run_together([f"DELETE FROM {target}", move] if mode == "overwrite" else [move])
            unless_done.pop_all()
    return sent


def _copy(block: Any, server: Server, staging: Name, schema: Any) -> int:
    if len(block):
        with server.cursor() as cursor:
            server.bulk_copy(cursor, staging, _fitting.fitted(block, schema))
    return len(block)


@contextlib.contextmanager
def _temporary(server: Server, name: Name, schema: Any) -> Iterator[None]:
    server.run(server.create_table(name, schema))
    try:
        yield
    finally:
        _drop(server, name)


def _drop(server: Server, name: Name) -> None:
    try:
        server.run(f"DROP TABLE {server.quoted(*name)}")
    except RayrigError as error:
        warn(f"the table {'.'.join(name)} is left behind: {error}")
