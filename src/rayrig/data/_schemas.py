"""Arrow's types, reduced to the fewer types that Delta Lake and SQL have."""

from collections.abc import Iterable

import pyarrow as pa

from rayrig._base.errors import RayrigError

# Without its extension type, a period is a bare count, and an object is its pickle.
_UNFIT = {
    "pandas.period": ("periods", "Convert them with to_timestamp()."),
    "ray.data.arrow_pickled_object": ("values of several types, or Python objects", "Give it one type, such as text."),
}
_PLAIN = {
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.int64(),  # the cast refuses what does not fit
    pa.float16(): pa.float32(),
    pa.date64(): pa.date32(),
    pa.large_string(): pa.string(),
    pa.string_view(): pa.string(),
    pa.large_binary(): pa.binary(),
    pa.binary_view(): pa.binary(),
}


def plain(schema: pa.Schema) -> pa.Schema:
    for field in schema:
        if unfit := _UNFIT.get(getattr(field.type, "extension_name", "")):
            raise RayrigError(f"the column {field.name!r} holds {unfit[0]}", unfit[1])
    return pa.schema([(field.name, _plain_type(field.type)) for field in schema])


def common(schemas: Iterable[pa.Schema]) -> pa.Schema:
    """One schema for all blocks. A column with nothing but nulls is text."""
    try:
        unified = pa.unify_schemas(list(schemas))
    except pa.ArrowException as error:
        raise RayrigError(f"the data's blocks differ in their types: {error}", "Cast the column to one type.") from None
    return pa.schema([(it.name, pa.string() if pa.types.is_null(it.type) else it.type) for it in unified])


def _plain_type(kind: pa.DataType) -> pa.DataType:
    if isinstance(kind, pa.BaseExtensionType):
        return _plain_type(kind.storage_type)
    if pa.types.is_dictionary(kind):
        return _plain_type(kind.value_type)
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", "UTC" if kind.tz else None)
    if pa.types.is_time(kind):
        return pa.time64("us")
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        return pa.list_(_plain_type(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _plain_type(field.type)) for field in kind])
    if pa.types.is_map(kind):
        return pa.map_(_plain_type(kind.key_type), _plain_type(kind.item_type))
    return _PLAIN.get(kind, kind)
