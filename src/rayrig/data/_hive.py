"""Folders named COLUMN=VALUE: their name for a null, and the types that their text stands for."""

import base64
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any
from urllib.parse import quote, unquote

import pyarrow as pa
import pyarrow.compute as pc

from rayrig._base.errors import RayrigError, did_you_mean

NULL = "__HIVE_DEFAULT_PARTITION__"
_FOLDER = re.compile(r"(?<=/)([^/=]+)=([^/=]*)/")
_TYPES_KEY = b"rayrig.partition_types.v1"  # in a Parquet file's footer


def texts_of(block: pa.Table, name: str) -> Any:
    """The column as its folders will name it. A column that they cannot stand for is refused."""
    if name not in block.column_names:
        raise RayrigError(f"there is no column {name!r} to partition by", did_you_mean(name, block.column_names))
    try:
        texts = block[name].cast(pa.string())
    except pa.ArrowException as error:
        raise RayrigError(f"cannot partition by {name!r}, whose values are no text: {error}") from None
    if texts.index(NULL).as_py() >= 0:
        raise RayrigError(f"the column {name!r} holds {NULL!r}, which as a partition stands for null")
    return texts


def check_rest(block: pa.Table, names: list[str]) -> None:
    if names and set(names) >= set(block.column_names):
        raise RayrigError("cannot partition by every column: a file with no columns keeps no rows")


def with_types_noted(block: pa.Table, names: list[str]) -> pa.Table:
    """Put the types of the partition columns into the metadata, which the block's Parquet files will carry."""
    check_rest(block, names)
    fields = []
    for name in names:
        texts, kind = texts_of(block, name).unique(), block[name].type
        kind = kind.value_type if pa.types.is_dictionary(kind) else kind
        if not name or name.startswith("."):
            raise RayrigError(f"cannot partition by {name!r}: readers would pass over its folders", "Rename it.")
        try:
            _typed(texts, kind)
        except pa.ArrowException:
            raise RayrigError(f"cannot partition by {name!r}: a folder's name cannot hold its {kind}") from None
        fields.append(pa.field(name, kind))
    noted = base64.b64encode(pa.schema(fields).serialize().to_pybytes())
    return block.replace_schema_metadata({**(block.schema.metadata or {}), _TYPES_KEY: noted})


def noted_types(schemas: Iterable[pa.Schema]) -> dict[str, pa.DataType]:
    """The partition columns' types, if all files note them and agree. Otherwise they stay text."""
    if b"" in (notes := {(schema.metadata or {}).get(_TYPES_KEY, b"") for schema in schemas}):
        return {}
    try:
        noted = [pa.ipc.read_schema(pa.py_buffer(base64.b64decode(note))) for note in notes]
        merged = pa.unify_schemas(noted, promote_options="permissive")
    except pa.ArrowException:
        return {}
    texts = (pa.string(), pa.large_string(), pa.null())
    return {it.name: it.type for it in merged if it.type not in texts or quote(it.name, safe="") != it.name}


def partitioning(paths: Sequence[str], columns: Iterable[str]) -> Any:
    """Ray's `partitioning` for files with these columns. Its default lets a folder such as lr=0.1 replace values."""
    from ray.data.datasource import Partitioning

    own, base = set(columns), ""
    if {name for path in paths for name, _ in _FOLDER.findall(path)} <= own:
        return None
    shared = os.path.commonpath(paths) + "/"
    for match in _FOLDER.finditer(shared):
        base = shared[: match.end()] if match[1] in own else base
    return Partitioning("hive", base_dir=base or None)


def values_from(path: str, scheme: Any) -> dict[str, str | None]:
    """The text that Ray will put into each column of this file, with `scheme` as its `partitioning`."""
    folders = _FOLDER.findall("/" + path.removeprefix(scheme.base_dir or "")) if scheme else []
    return {name: None if text == NULL else unquote(text) for name, text in folders}


def stands_for(text: str | None, column: pa.ChunkedArray) -> bool:
    """Whether a folder's text is the value that the column has in every row."""
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    try:
        return bool(_typed(pa.array([text], pa.string()), kind).equals(column.cast(kind).unique()) or not len(column))
    except pa.ArrowException:
        return False


def restored(dataset: Any, paths: Iterable[str], columns: Iterable[str], types: Mapping[str, pa.DataType]) -> Any:
    """Give the partition columns their names, nulls and types. `columns` are those that the files hold themselves."""
    from ray.data.datasource import PathPartitionParser

    is_escaped = PathPartitionParser.of()("/a=%20/b") == {"a": "%20"}  # Ray 2.48 leaves a value so
    folders = {found for path in paths for found in _FOLDER.findall(path)}
    names = {name: name for name, text in folders if text == NULL or (is_escaped and "%" in text)}
    names |= {spelling: name for name in types for spelling in (name, quote(name, safe=""))}
    if not (names := {spelling: names[spelling] for spelling in names.keys() - columns}):
        return dataset

    def restore_partitions(block: pa.Table) -> pa.Table:
        for position, field in enumerate(block.schema):
            if (name := names.get(field.name)) and pa.types.is_string(field.type):
                found = block[position].unique()
                texts = [it and (unquote(it) if is_escaped else it) for it in found.to_pylist()]
                values = pa.array([None if it == NULL else it for it in texts], pa.string())
                values = _typed(values, types.get(name, field.type)).take(pc.index_in(block[position], found))
                block = block.set_column(position, name, values)
        return block

    return dataset.map_batches(restore_partitions, batch_format="pyarrow", batch_size=None, zero_copy_batch=True)


def _typed(texts: Any, kind: pa.DataType) -> Any:
    if pa.types.is_null(kind):
        return pa.nulls(len(texts))
    if pa.types.is_time(kind):  # Arrow parses a time only as part of a timestamp
        texts = pc.binary_join_element_wise("1970-01-01", texts, " ").cast(pa.timestamp(kind.unit))
    return texts.cast(pa.int64() if pa.types.is_duration(kind) else kind).cast(kind)
