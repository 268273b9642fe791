"""Parquet as Spark, Hive and Synapse write it. Ray Data reads it, once we have settled the files and their types."""

import contextlib
import functools
import os
import warnings
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from rayrig._base.errors import RayrigError
from rayrig.data import _frames, _hive, _legacy_times, _listing, _shares
from rayrig.data._legacy_times import INT96_UNIT, Doubts
from rayrig.data._listing import File
from rayrig.data._place import Place, for_all

_ENDINGS = (".parquet", ".parq", ".pq")
_FOOTER_ACTORS = "RAY_DATA_PARQUET_FOOTER_NUM_ACTORS"
_FOOTERS_PER_ACTOR = 1000


@dataclass(frozen=True)
class Plan:
    paths: list[str]
    schema: pa.Schema | None  # None where the user's, or any one file's, will do
    int96_unit: str | None
    partition_types: dict[str, pa.DataType]
    columns: set[str]  # those that every file has
    partitioning: Any


@dataclass(frozen=True)
class _Footer:
    schemas: dict[str, pa.Schema]  # by the unit that INT96 is read in
    times: Doubts


def read(place: Place, options: dict[str, Any]) -> Any:
    data = _frames.ray_data()  # first, since it registers the tensor types that a footer may name
    found = plan(place, options)
    endings = set(map(_ending, found.paths))
    types = {} if "partitioning" in options else found.partition_types
    options = {**options, "partitioning": found.partitioning}
    options["file_extensions"] = None if "" in endings else sorted(endings)
    if found.schema is not None:
        options["schema"] = found.schema
    if found.int96_unit:
        options["dataset_kwargs"] = {**(options.get("dataset_kwargs") or {}), INT96_UNIT: found.int96_unit}
    with warnings.catch_warnings(), contextlib.ExitStack() as undo:
        warnings.filterwarnings("ignore", "`dataset_kwargs`")  # Ray passes the unit on in no other way
        # Hive's files have no ending. Ray's second Parquet reader always drops those, and its first does not.
        if "" in endings and getattr(context := data.DataContext.get_current(), "use_datasource_v2", False):
            context.use_datasource_v2 = False
            undo.callback(setattr, context, "use_datasource_v2", True)
        # That reader starts 32 processes to read footers, however few there are, unless told otherwise.
        if _FOOTER_ACTORS not in os.environ:
            os.environ[_FOOTER_ACTORS] = str(min(1 + len(found.paths) // _FOOTERS_PER_ACTOR, 32))
            undo.callback(os.environ.pop, _FOOTER_ACTORS, None)
        dataset = data.read_parquet(found.paths, filesystem=place.filesystem(), **options)
    return _hive.restored(dataset, found.paths, found.columns, types)


def plan(place: Place, options: dict[str, Any]) -> Plan:
    listing = _listing.data_files(place, options)
    files = listing.files
    for table in filter(None, (listing.delta_table_of(file.path) for file in files)):
        raise _listing.delta_refusal(place, table)
    read_footers = for_all(functools.partial(_footer, place), files)
    footers = {file: footer for file, footer in zip(files, read_footers, strict=True) if footer}
    _listing.pass_over("that is not Parquet", [file.path for file in files if file not in footers])
    if not footers:
        raise RayrigError(f"there is no Parquet file at {place}")
    times = {file: footer.times for file, footer in footers.items()}
    _legacy_times.check_calendar(place, times, options.get("columns"))
    paths = [file.path for file in footers]
    types = _hive.noted_types(footer.schemas["us"] for footer in footers.values())
    columns = set.intersection(*(set(footer.schemas["us"].names) for footer in footers.values()))
    partitioning = options.get("partitioning", _hive.partitioning(paths, columns))
    if "partitioning" not in options:
        _check_folders(place, footers, partitioning)
    unit = None
    if any(footer.schemas["us"] != footer.schemas["ns"] for footer in footers.values()):
        unit = (options.get("dataset_kwargs") or {}).get(INT96_UNIT) or _legacy_times.int96_unit(place, times)
    return Plan(paths, _schema(footers, unit, options), unit, types, columns, partitioning)


def _schema(footers: dict[File, _Footer], unit: str | None, options: dict[str, Any]) -> pa.Schema | None:
    if options.get("schema") is not None or unit not in (None, "us", "ns"):
        return None
    schemas = {file.path: footer.schemas[unit or "us"] for file, footer in footers.items()}
    first, *others = map(_without_shapes, schemas.values())
    if unit is None and all(it == first for it in others):
        return None
    # Ray 2.48 wants only the chosen columns in it, while a filter may need the others.
    chosen = options.get("columns") if options.get("filter") is None else None
    return _only(chosen, _merged({path: _only(chosen, schema) for path, schema in schemas.items()}))


def _ending(path: str) -> str:
    """As Ray sees it, which takes a ? for the start of a URL's query."""
    _, dot, ending = path.rpartition("/")[2].rpartition(".")
    return ending if dot and "?" not in path else ""


def _footer(place: Place, file: File) -> _Footer | None:
    with place.at(file.path).explaining("read", pa.ArrowException), place.filesystem().open_input_file(file.path) as it:
        try:
            metadata = pq.read_metadata(it)
        except pa.ArrowInvalid:
            if file.path.lower().endswith(_ENDINGS) or it.read_at(4, 0) == b"PAR1":
                raise
            return None
        schemas = {
            unit: pq.ParquetFile(it, metadata=metadata, coerce_int96_timestamp_unit=unit).schema_arrow
            for unit in ("us", "ns")
        }
    return _Footer(schemas, _legacy_times.doubts(metadata, schemas))


def _check_folders(place: Place, footers: dict[File, _Footer], partitioning: Any) -> None:
    """Refuse a folder such as lr=0.1 above a file with other values of lr. Ray would replace them without a word."""
    named = {file.path: _hive.values_from(file.path, partitioning) for file in footers}

    def check(file: File) -> None:
        path = file.path
        with place.at(path).explaining("read", pa.ArrowException), place.filesystem().open_input_file(path) as it:
            own = pq.ParquetFile(it).read(columns=list(named[path]))
        for name, text in named[path].items():
            if name in own.column_names and not _hive.stands_for(text, own[name]):
                raise RayrigError(
                    f"the column {name!r} of {place.at(path)} has other values than its folder names",
                    "Pass partitioning=None to read only the columns that the files hold.",
                )

    _shares.results(check, [file for file, it in footers.items() if named[file.path].keys() & it.schemas["us"].names])


def _without_shapes(schema: pa.Schema) -> tuple[object, ...]:
    """Ray can merge its own tensors of different shapes, and Arrow cannot."""
    return tuple(it.name if getattr(it.type, "extension_name", "").startswith("ray.") else it for it in schema)


def _only(names: list[str] | None, schema: pa.Schema) -> pa.Schema:
    return pa.schema([schema.field(it) for it in names if it in schema.names], schema.metadata) if names else schema


def _merged(schemas: dict[str, pa.Schema]) -> pa.Schema:
    """Ray looks at the first few files only, and drops a column that only later ones have."""
    merged = next(iter(schemas.values()))
    for path, schema in schemas.items():
        try:
            merged = pa.unify_schemas([merged, schema], promote_options="permissive")
        except pa.ArrowException as error:
            raise RayrigError(
                f"{path} differs in its types from the files before it: {error}", "Read it apart, or pass schema=."
            ) from None
    return pa.schema([field.with_nullable(True) for field in merged], merged.metadata)
