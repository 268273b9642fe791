"""Parquet as Spark, Hive and Synapse write it. Ray Data reads it, once we have settled the files and their types."""

import contextlib
import functools
import os
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rayrig._base.errors import RayrigError
from rayrig.data import _frames, _hive, _julian, _listing, _survey
from rayrig.data._listing import File
from rayrig.data._place import Place, for_all

_ENDINGS = (".parquet", ".parq", ".pq")
_INT96_UNIT = "coerce_int96_timestamp_unit"
_FOOTER_ACTORS = "RAY_DATA_PARQUET_FOOTER_NUM_ACTORS"
_FOOTERS_PER_ACTOR = 1000


@dataclass(frozen=True)
class Plan:
    paths: list[str]
    schema: pa.Schema | None  # None where any one file's will do
    int96_unit: str | None
    partition_types: dict[str, pa.DataType]
    columns: set[str]  # those that every file has
    partitioning: Any


@dataclass(frozen=True)
class _Footer:
    schemas: dict[str, pa.Schema]  # by the unit that INT96 is read in
    may_have_nanoseconds: bool
    maybe_julian: list[str]


def read(place: Place, options: dict[str, Any]) -> Any:
    data = _frames.ray_data()  # first, since it registers the tensor types that a footer may name
    found = plan(place, options)
    endings = set(map(_ending, found.paths))
    types = {} if "partitioning" in options else found.partition_types
    options = {**options, "partitioning": found.partitioning}
    options["file_extensions"] = None if "" in endings else sorted(endings)
    if found.schema is not None and options.get("schema") is None:
        options["schema"] = found.schema
    if found.int96_unit:
        options["dataset_kwargs"] = {**(options.get("dataset_kwargs") or {}), _INT96_UNIT: found.int96_unit}
    any_name = _taking_any_name(data) if "" in endings else contextlib.nullcontext()
    with warnings.catch_warnings(), any_name, _with_few_actors(len(found.paths)):
        warnings.filterwarnings("ignore", "`dataset_kwargs`")  # Ray passes the unit on in no other way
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
    _check_calendar(place, footers, options.get("columns"))
    paths = [file.path for file in footers]
    types = _hive.noted_types(footer.schemas["us"] for footer in footers.values())
    columns = set.intersection(*(set(footer.schemas["us"].names) for footer in footers.values()))
    partitioning = options.get("partitioning", _hive.partitioning(paths, columns))
    if "partitioning" not in options:
        _check_folders(place, footers, partitioning)
    if any(footer.schemas["us"] != footer.schemas["ns"] for footer in footers.values()):
        unit = (options.get("dataset_kwargs") or {}).get(_INT96_UNIT) or _int96_unit(place, footers)
    else:
        unit = None
    if options.get("schema") is not None or unit not in (None, "us", "ns"):
        return Plan(paths, None, unit, types, columns, partitioning)
    schemas = {file.path: footer.schemas[unit or "us"] for file, footer in footers.items()}
    first = _without_shapes(schemas[paths[0]])
    if unit is None and all(_without_shapes(schema) == first for schema in schemas.values()):
        return Plan(paths, None, unit, types, columns, partitioning)
    # Ray 2.48 wants only the chosen columns in it, while a filter may need the others.
    chosen = options.get("columns") if options.get("filter") is None else None
    merged = _merged({path: _only(chosen, schema) for path, schema in schemas.items()})
    return Plan(paths, _only(chosen, merged), unit, types, columns, partitioning)


def _ending(path: str) -> str:
    """As Ray sees it, which takes a ? for the start of a URL's query."""
    _, dot, ending = path.rpartition("/")[2].rpartition(".")
    return ending if dot and "?" not in path else ""


@contextlib.contextmanager
def _taking_any_name(data: Any) -> Iterator[None]:
    """Hive's files have no ending. Ray's second Parquet reader always drops those, and its first does not."""
    context = data.DataContext.get_current()
    before = getattr(context, "use_datasource_v2", False)
    context.use_datasource_v2 = False
    try:
        yield
    finally:
        context.use_datasource_v2 = before


@contextlib.contextmanager
def _with_few_actors(files: int) -> Iterator[None]:
    """Ray's second Parquet reader starts 32 processes to read footers, however few there are, unless told otherwise."""
    if _FOOTER_ACTORS in os.environ:
        yield
        return
    os.environ[_FOOTER_ACTORS] = str(min(1 + files // _FOOTERS_PER_ACTOR, 32))
    try:
        yield
    finally:
        os.environ.pop(_FOOTER_ACTORS, None)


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
    is_sparks = b"org.apache.spark.version" in (metadata.metadata or {})  # it counts in microseconds
    return _Footer(schemas, schemas["us"] != schemas["ns"] and not is_sparks, _julian.doubtful_columns(metadata))


def _check_calendar(place: Place, footers: dict[File, _Footer], chosen: list[str] | None) -> None:
    starts = tuple(f"{name}." for name in chosen) if chosen else ""
    doubtful = {
        file.path: [it for it in footer.maybe_julian if f"{it}.".startswith(starts)] for file, footer in footers.items()
    }
    files = [file for file in footers if doubtful[file.path]]
    for error in filter(None, _survey.of_each(files, functools.partial(_julian.check, place, doubtful))):
        raise error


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

    files = [file for file, footer in footers.items() if named[file.path].keys() & footer.schemas["us"].names]
    for error in filter(None, _survey.of_each(files, check)):
        raise error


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


def _int96_unit(place: Place, footers: dict[File, _Footer]) -> str:
    """INT96 holds any year to the nanosecond. Arrow's nanoseconds end in 2262, and beyond it wraps without a word."""

    def misfits(some: list[File]) -> dict[str, str]:
        found: dict[str, str] = {}
        for outcome in _survey.of_each(some, functools.partial(_int96_misfits, place)):
            if isinstance(outcome, RayrigError):
                raise outcome
            found = outcome | found
        return found

    found = misfits([file for file, footer in footers.items() if footer.may_have_nanoseconds])
    if "us" not in found:
        return "us"
    found |= misfits([file for file, footer in footers.items() if not footer.may_have_nanoseconds])
    if "ns" not in found:
        return "ns"
    raise RayrigError(
        f"no timestamp type holds both the nanoseconds in {found['us']} and the year in {found['ns']}",
        f'To drop the nanoseconds, pass dataset_kwargs={{"{_INT96_UNIT}": "us"}}.',
    )


def _int96_misfits(place: Place, file: File) -> dict[str, str]:
    """For each unit, a value that it would change."""
    path = file.path
    found: dict[str, str] = {}
    with place.at(path).explaining("read", pa.ArrowException), place.filesystem().open_input_file(path) as it:
        coarse, fine = (pq.ParquetFile(it, coerce_int96_timestamp_unit=unit) for unit in ("us", "ns"))
        names = [one.name for one, other in zip(coarse.schema_arrow, fine.schema_arrow, strict=True) if one != other]
        for batches in zip(coarse.iter_batches(columns=names), fine.iter_batches(columns=names), strict=True):
            for name in names:
                for micros, nanos in zip(*(_julian.times_in(batch[name]) for batch in batches), strict=True):
                    if micros.type == nanos.type:
                        continue
                    # Both sides wrap alike, so their difference is what lies below a microsecond.
                    counted = micros.cast(pa.int64())
                    is_finer = pc.not_equal(pc.multiply(counted, 1000), nanos.cast(pa.int64()))
                    is_far = pc.greater_equal(pc.abs(counted), 2**63 // 1000)
                    for unit, wrong in (("us", micros.filter(is_finer)), ("ns", micros.filter(is_far))):
                        if len(wrong):
                            found.setdefault(unit, f"{path} (column {name!r}, {wrong[0].cast(pa.string())})")
    return found
