"""Reading a query's result on the workers. Its ranges are read from one state of the database, or refused.

PostgreSQL lends the driver's snapshot to the tasks. Synapse has no such thing, so each range is read twice, and all
first readings end before a second begins. If the two agree, the result is what the database held between them.
"""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from rayrig._base.errors import RayrigError
from rayrig.data import _frames, _parts
from rayrig.sql import _digests, _ranges
from rayrig.sql._server import Server, execute


@dataclass(frozen=True)
class _Query:
    server: Server
    text: str
    values: list[Any]
    preamble: Sequence[str] = ()

    def __call__(self) -> Iterator[pa.Table]:
        with self.server.cursor() as cursor:
            for statement in self.preamble:
                execute(cursor, statement)
            execute(cursor, self.text, self.values)
            reader, is_empty = self.server.batches(cursor), True
            for batch in reader:
                is_empty = False
                yield _without_opaque_types(pa.Table.from_batches([batch]))
            if is_empty:
                yield _without_opaque_types(reader.schema.empty_table())


def whole(server: Server, query: str, values: list[Any]) -> Any:
    return _parts.dataset("SQL", [_Query(server, query, values)])


def in_ranges(server: Server, query: str, values: list[Any], partition_by: str, partitions: int) -> Any:
    """Read now, into Ray's object store: a snapshot that waited for the Dataset's use would hold its locks as long."""
    source = f"(\n{query}\n) AS source"  # on its own lines, in case it ends in a comment
    column = server.quoted(partition_by)
    with server.cursor() as cursor, _frames.plain_errors():
        joining = server.share_snapshot(cursor)
        execute(cursor, f"SELECT MIN({column}), MAX({column}) FROM {source}", values)
        [(lowest, highest)] = server.fetch(cursor)
        if not (cuts := _ranges.boundaries(partition_by, lowest, highest, partitions)):
            return _parts.dataset("SQL", [_Query(server, query, values, joining)]).materialize()
        conditions = _ranges.conditions(column, cuts, lambda position: server.placeholder(len(values) + position))
        ranges = [
            _Query(server, f"SELECT * FROM {source} WHERE {it}", values + ends, joining) for it, ends in conditions
        ]
        return _parts.dataset("SQL", ranges if joining else _checked(ranges)).materialize()


def _without_opaque_types(table: pa.Table) -> pa.Table:
    """Unwrap ADBC's opaque types, such as NUMERIC's, which Ray 2.48 cannot send between processes."""
    for position, field in enumerate(table.schema):
        if getattr(field.type, "extension_name", None) == "arrow.opaque":
            plain = pa.chunked_array([it.storage for it in table[position].chunks], field.type.storage_type)
            table = table.set_column(position, field.name, plain)
    return table


def _checked(ranges: list[_Query]) -> list[_parts.Part]:
    """Read each range once, and return parts that read it again and refuse a difference."""
    readings = [functools.partial(_first_reading, position, query) for position, query in enumerate(ranges)]
    digests = {row["range"]: int(row["digest"]) for row in _parts.dataset("SQL", readings).take_all()}
    return [functools.partial(_second_reading, query, digests[position]) for position, query in enumerate(ranges)]


def _first_reading(position: int, query: _Query) -> Iterator[pa.Table]:
    yield pa.table({"range": [position], "digest": [str(sum(map(_digests.of_rows, query())))]})


def _second_reading(query: _Query, expected: int) -> Iterator[pa.Table]:
    digest = 0
    for table in query():
        digest += _digests.of_rows(table)
        yield table
    if digest != expected:
        raise RayrigError(
            f"the query's result changed while its ranges were read from {query.server}",
            "Read it when nothing writes to it, or in one statement: without partition_by, or with export.",
        )
