"""Workers write Parquet files, and the driver then adds them all to the table in one commit.

Ray's own `write_delta` is too new for the releases we support, and adds columns in a commit of their own.
"""

import contextlib
import json
import re
import time
import uuid
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.dataset
from deltalake import DeltaTable, Schema
from deltalake.exceptions import DeltaError
from deltalake.transaction import AddAction, create_table_with_add_actions

from rayrig._base.errors import RayrigError
from rayrig.data import _fitting, _frames, _hive, _listing, _records, _schemas
from rayrig.data._delta_read import open_table
from rayrig.data._place import Place, parents

_OUR_FILE = re.compile(r"part-[0-9a-f]{32}-[0-9a-f]{12}-\d+\.parquet")  # a write that was cut off leaves some
_RULES = (
    "delta.constraints.",
    "delta.invariants",
    "delta.generationExpression",
    "delta.identity.",
    "delta.columnMapping.id",
)


def write(data: Any, place: Place, mode: str, partition_by: list[str] | None) -> None:
    table = open_table(place)
    if table is not None:
        partition_by = _check_existing(table, place, mode, partition_by)
    else:
        _check_no_plain_files(place)
    kept = pa.schema(table.schema().to_arrow()) if table is not None and mode == "append" else None
    dataset, tag = _frames.as_dataset(data), uuid.uuid4().hex
    marker = place.at(f"{_records.folder_of(place.path)}/{tag}{_listing.NEW_TABLE}")
    try:
        if table is None:  # until there is a log, only this keeps our files from being read as plain Parquet
            with place.explaining("write to"):
                marker.put(b"")
        written = _frames.for_each_block(dataset, _write_block, place, tag, kept, partition_by or [])
        schema = kept or _schemas.common(
            [schema for schema, _ in written] or [_schemas.plain(_frames.arrow_schema(dataset))]
        )
        with place.explaining("write these types to", Exception):  # deltalake raises no narrower kind
            delta_schema = table.schema() if table is not None and kept else Schema.from_arrow(schema)
    except BaseException as error:
        if _remove_files(place, tag) and table is None:
            _unmark(marker)
        if isinstance(error, RayrigError) and str(place) not in error.message:
            raise RayrigError(f"cannot write to {place}: {error.message}", error.remedy) from None
        raise
    # From here on the files stay: a commit that reports a failure may still have landed.
    with place.explaining("commit to", DeltaError):
        _commit(table, place, mode, delta_schema, partition_by, [file for _, files in written for file in files])
    if table is None:
        _unmark(marker)


def _commit(
    table: DeltaTable | None,
    place: Place,
    mode: str,
    schema: Schema,
    partition_by: list[str] | None,
    added: list[AddAction],
) -> None:
    reach = place.for_deltalake()  # with a fresh token
    anew = {**reach, "schema": schema, "add_actions": added, "partition_by": partition_by}
    if table is None:
        if place.account is None:
            place.filesystem().create_dir(place.path)
        create_table_with_add_actions(**anew)
    elif '"timestamp_ntz"' in schema.to_json() and "timestampNtz" not in (table.protocol().writer_features or []):
        # Only replacing the table can raise its protocol in the same commit.
        about = table.metadata()
        kept = {"name": about.name, "description": about.description, "configuration": about.configuration}
        create_table_with_add_actions(**anew, **kept, mode="overwrite")
    elif added or mode == "overwrite":
        # As of our start, so that a conflicting commit since then is noticed.
        DeltaTable(**reach, version=table.version()).create_write_transaction(added, mode, schema, partition_by)


def _check_existing(table: DeltaTable, place: Place, mode: str, partition_by: list[str] | None) -> list[str]:
    if mode == "create":
        raise RayrigError(f"there is a Delta table at {place} already", 'Pass mode="append" or mode="overwrite".')
    existing = list(table.metadata().partition_columns)
    if partition_by not in (None, existing):
        raise RayrigError(f"{place} is partitioned by {existing}, not by {partition_by}")
    keys = [*table.metadata().configuration, *(key for field in table.schema().fields for key in field.metadata)]
    for key in keys:
        if key.startswith(_RULES):
            raise RayrigError(f"{place} uses {key}, which this writer cannot honour")
    return existing


def _write_block(
    block: pa.Table, place: Place, tag: str, kept: pa.Schema | None, partition_by: list[str]
) -> tuple[pa.Schema, list[AddAction]]:
    block = _fitting.fitted(block, kept or _schemas.plain(block.schema))
    _hive.check_rest(block, partition_by)
    for name in partition_by:
        _check_partition(block, name)
    added = []

    def note(file: Any) -> None:
        path = file.path[len(place.path) + 1 :]
        texts = [unquote(folder.rpartition("=")[2]) for folder in path.split("/")[:-1]]
        values = {name: None if text == _hive.NULL else text for name, text in zip(partition_by, texts, strict=True)}
        stats = json.dumps({"numRecords": file.metadata.num_rows})
        added.append(AddAction(path, file.size, values, int(time.time() * 1000), True, stats))

    # A column of nulls has no type yet, and readers take a missing one as null.
    typed = [field.name for field in block.schema if field.name in partition_by or not pa.types.is_null(field.type)]
    try:
        pyarrow.dataset.write_dataset(
            block.select(typed),
            place.path,
            filesystem=place.filesystem(),
            format="parquet",
            partitioning=partition_by or None,
            partitioning_flavor="hive" if partition_by else None,
            basename_template=f"part-{tag}-{uuid.uuid4().hex[:12]}-{{i}}.parquet",
            existing_data_behavior="overwrite_or_ignore",
            max_partitions=max(len(block), 1),
            min_rows_per_group=1 << 17,
            create_dir=place.account is None,
            file_visitor=note,
        )
    except pa.ArrowNotImplementedError as error:
        raise RayrigError(f"Parquet cannot hold this data: {error}") from None
    return block.schema, added


def _check_partition(block: pa.Table, name: str) -> None:
    if _hive.texts_of(block, name).index("").as_py() >= 0:
        raise RayrigError(
            f"the column {name!r} holds an empty text, which Delta reads as null in a partition",
            "Replace it with null, or with a word of your own.",
        )


def _check_no_plain_files(place: Place) -> None:
    """Refuse a folder with Parquet files: in a table they could no longer be read, and VACUUM would delete them."""
    with place.explaining("list"):
        found = _listing.below(place.filesystem(), place.path)
    inner_tables = _listing.delta_tables(found) - {place.path}
    for file in found:
        is_left_over = _OUR_FILE.fullmatch(file.base_name) and inner_tables.isdisjoint(parents(file.path))
        if file.is_file and file.base_name.endswith(".parquet") and not is_left_over:
            raise RayrigError(
                f"{place} is no Delta table, and holds Parquet files such as {file.path}", "Write to a new folder."
            )


def _remove_files(place: Place, tag: str) -> bool:
    """Remove the files of a failed write, and say whether that worked. VACUUM removes those that stay."""
    with contextlib.suppress(Exception):
        for file in _listing.below(place.filesystem(), place.path):
            if file.base_name.startswith(f"part-{tag}"):
                place.at(file.path).remove()
        return True
    return False


def _unmark(marker: Place) -> None:
    with contextlib.suppress(Exception):  # a SAS may not allow it, and the marker does no harm
        marker.remove()
        marker.at(next(parents(marker.path))).remove_if_empty()
