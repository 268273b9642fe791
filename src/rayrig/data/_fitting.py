"""Giving values a table's types, only where each one would come back equal."""

import pyarrow as pa
import pyarrow.compute as pc

from rayrig._base.errors import RayrigError, did_you_mean
from rayrig.data import _indexes

_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)
_FAMILIES = {
    "number": (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean),
    "text": (pa.types.is_string, pa.types.is_large_string, pa.types.is_string_view),
    "bytes": (pa.types.is_binary, pa.types.is_large_binary, pa.types.is_binary_view, pa.types.is_fixed_size_binary),
    "instant": (lambda kind: pa.types.is_timestamp(kind) and kind.tz,),
    "local time": (pa.types.is_timestamp, pa.types.is_date),
    "time of day": (pa.types.is_time,),
    "duration": (pa.types.is_duration,),
}


def fitted(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """A column or a struct's field that the data lacks is null."""
    for name in table.column_names:
        if name not in schema.names:
            raise RayrigError(
                f"the table has no column {name!r}", did_you_mean(name, schema.names) or _indexes.advice([name])
            )
        if table.column_names.count(name) > 1:
            raise RayrigError(f"the data has two columns named {name!r}")
    columns = []
    for field in schema:
        chunks = table[field.name].chunks if field.name in table.column_names else [pa.nulls(len(table))]
        columns.append(pa.chunked_array([_fit_field(chunk, field, field.name) for chunk in chunks], field.type))
    return pa.table(columns, schema=schema)


def are_comparable(one: pa.DataType, other: pa.DataType) -> bool:
    """Whether a value of one can equal a value of the other. "7" is not 7, and noon is not noon in UTC."""
    return _family(one) == _family(other)


def misfit(column: str, value: object, kind: object) -> RayrigError:
    return RayrigError(
        f"the column {column!r} holds {str(value)[:80]}, which does not fit the type {kind}",
        "Nothing was written. Cast or round the column first, if that change is what you want.",
    )


def _family(kind: pa.DataType) -> object:
    return next((name for name, tests in _FAMILIES.items() if any(test(kind) for test in tests)), kind)


def _fit_field(values: pa.Array, field: pa.Field, column: str, absent: int = 0) -> pa.Array:
    """`absent` of the nulls belong to a struct that is itself null."""
    result = _fit(values, field.type, column)
    if result.null_count > absent and not field.nullable:
        raise RayrigError(f"the column {column!r} has nulls, which the table forbids")
    return result


def _fit(values: pa.Array, kind: pa.DataType, column: str) -> pa.Array:
    if values.type == kind:
        return values.view(kind)  # equal lists may still name their items differently
    if isinstance(values.type, pa.BaseExtensionType):
        return _fit(values.storage, kind, column)
    if pa.types.is_dictionary(values.type):
        return _fit(values.dictionary_decode(), kind, column)
    if values.null_count == len(values):
        return pa.array([None], kind).take(pa.repeat(0, len(values)))
    if pa.types.is_struct(values.type) and pa.types.is_struct(kind):
        return _fit_structs(values, kind, column)
    if pa.types.is_map(values.type) and pa.types.is_map(kind):
        pairs = values.cast(pa.list_(values.type.field(0).type))
        keys, items = pairs.flatten().flatten()
        keys, items = _fit(keys, kind.key_type, column), _fit_field(items, kind.item_field, column)
        return pa.MapArray.from_arrays(_offsets(pairs), keys, items, kind, mask=values.is_null())
    if isinstance(values.type, _LISTS) and pa.types.is_list(kind):
        items = _fit_field(values.flatten(), kind.value_field, column)
        return pa.ListArray.from_arrays(_offsets(values), items, kind, mask=values.is_null())
    if (result := _cast_if_equal(values, kind)) is None:
        raise misfit(column, _shown(_first_misfit(values, kind)), kind)
    return result


def _fit_structs(values: pa.StructArray, kind: pa.StructType, column: str) -> pa.Array:
    given = dict(zip((field.name for field in values.type), values.flatten(), strict=True))
    names = [field.name for field in kind]
    for name in given:
        if name not in names:
            raise RayrigError(f"the table's column {column!r} has no field {name!r}", did_you_mean(name, names))
    children = []
    for field in kind:
        child = given.get(field.name, pa.nulls(len(values)))
        child = _fit_field(child, field, f"{column}.{field.name}", values.null_count)
        # Parquet wants a value in a required field, even below a null.
        children.append(child if field.nullable else child.fill_null(child.drop_null()[0]))
    return pa.StructArray.from_arrays(children, fields=list(kind), mask=values.is_null())


def _offsets(lists: pa.Array) -> pa.Array:
    lengths = pc.list_value_length(lists).fill_null(0).cast(pa.int32())
    return pa.concat_arrays([pa.array([0], pa.int32()), pc.cumulative_sum_checked(lengths)])


def _cast_if_equal(values: pa.Array, kind: pa.DataType) -> pa.Array | None:
    """Arrow's own safe cast rounds floats and cuts off times, so the test is the way back."""
    if values.null_count == len(values):
        return pa.nulls(len(values), kind)
    if not are_comparable(values.type, kind):
        return None
    if pa.types.is_float16(values.type):
        values = values.cast(pa.float32())  # Arrow computes nothing on halves
    try:
        result = _cast(values, kind)
        if _family(kind) in ("text", "bytes"):  # only the layout differs
            return result
        back = _cast(result, values.type)
        same = pc.equal(back, values)
    except pa.ArrowException:
        return None
    if pa.types.is_floating(values.type):
        same = pc.or_(same, pc.and_(pc.is_nan(back), pc.is_nan(values)))
    return result if pc.all(same).as_py() else None


def _cast(values: pa.Array, kind: pa.DataType) -> pa.Array:
    """Decimals go by way of their digits: the direct cast is inexact for floats, and judges integers by their type."""
    if pa.types.is_decimal(kind) and not pa.types.is_decimal(values.type):
        wide = values.cast(pa.float64()) if pa.types.is_floating(values.type) else values
        return wide.cast(pa.string()).cast(pa.decimal256(76, 38)).cast(kind)
    if pa.types.is_decimal(values.type) and pa.types.is_floating(kind):
        return values.cast(pa.string()).cast(pa.float64()).cast(kind)
    return values.cast(kind)


def _first_misfit(values: pa.Array, kind: pa.DataType) -> pa.Scalar:
    while len(values) > 1:
        first, second = values[: len(values) // 2], values[len(values) // 2 :]
        values = first if _cast_if_equal(first, kind) is None else second
    return values[0]


def _shown(value: pa.Scalar) -> str:
    if _family(value.type) == "text":
        return repr(value.as_py())
    # Python's dates end before Arrow's do.
    return f"{value.cast(pa.string()) if pa.types.is_temporal(value.type) else value} ({value.type})"
