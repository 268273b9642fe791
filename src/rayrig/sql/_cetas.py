"""CREATE EXTERNAL TABLE AS SELECT: Synapse itself writes a query's result to storage, in parallel."""

import re
import uuid
from collections.abc import Sequence
from typing import Any

from rayrig._base.errors import RayrigError
from rayrig._base.say import warn
from rayrig.sql._server import Server


def location(server: Server, data_source: str, folder: str) -> str:
    """The address of the folder."""
    if not re.fullmatch(r"[^\0*?]{1,900}", folder) or ".." in folder.split("/"):
        raise RayrigError(f"{folder[:80]!r} is not a folder below the data source")
    if not (found := server.rows("SELECT location FROM sys.external_data_sources WHERE name = ?", [data_source])):
        raise RayrigError(
            f"{server} has no external data source {data_source!r}", "Make one with CREATE EXTERNAL DATA SOURCE."
        )
    return f"{found[0][0].rstrip('/')}/{folder}"


def export(server: Server, query: str, values: Sequence[Any], data_source: str, folder: str) -> None:
    formats = server.rows("SELECT name FROM sys.external_file_formats WHERE format_type = 'PARQUET' ORDER BY name")
    if not formats:
        raise RayrigError(
            f"{server} has no external file format for Parquet",
            "Make one: CREATE EXTERNAL FILE FORMAT parquet_files WITH (FORMAT_TYPE = PARQUET)",
        )
    table = server.quoted(f"rayrig_export_{uuid.uuid4().hex}")
    literal = "'" + folder.replace("'", "''") + "/'"  # T-SQL takes no bound value here
    server.run(
        f"CREATE EXTERNAL TABLE {table} WITH (LOCATION = {literal}, DATA_SOURCE = {server.quoted(data_source)}, "
        f"FILE_FORMAT = {server.quoted(formats[0][0])}) AS\n{query}",
        values,
    )
    try:
        server.run(f"DROP EXTERNAL TABLE {table}")  # the files stay
    except RayrigError as error:
        warn(f"the external table {table} is left behind: {error}")
