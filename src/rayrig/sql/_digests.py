"""Telling whether two results hold the same rows, in whatever order and batches they came."""

from typing import Any

import pyarrow as pa
from pandas.util import hash_array


def of_rows(table: pa.Table) -> int:
    """The sum of the rows' hashes, so that the digests of a result's batches add up to its own."""
    hashes = hash_array(pa.repeat(1, len(table)).to_numpy())
    for column in table.columns:
        values = column.combine_chunks()
        for part in (_plain(values), values.is_null().to_numpy(zero_copy_only=False)):
            hashes = hash_array(hashes + hash_array(part, categorize=False))
    return (int((hashes >> 32).sum()) << 32) + int((hashes & 0xFFFFFFFF).sum())  # in halves, which cannot overflow


def _plain(values: pa.Array) -> Any:
    """The values as numbers or bytes, with no null, which would make NumPy round the integers beside it."""
    if isinstance(values, pa.ExtensionArray):
        return _plain(values.storage)
    kind = values.type
    if pa.types.is_primitive(kind) and not pa.types.is_null(kind) and kind.bit_width >= 8:
        return values.view(pa.type_for_alias(f"int{kind.bit_width}")).fill_null(0).to_numpy()
    is_bytes = pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_fixed_size_binary(kind)
    as_bytes = (values if is_bytes else values.cast(pa.large_string())).cast(pa.large_binary())
    return as_bytes.fill_null(b"").to_numpy(zero_copy_only=False)
