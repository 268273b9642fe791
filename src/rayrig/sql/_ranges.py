"""Dividing a column's values into ranges, so that each row is in exactly one."""

import datetime
import math
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from rayrig._base.errors import RayrigError


def boundaries(column: str, lowest: Any, highest: Any, partitions: int) -> list[Any]:
    """Up to `partitions` - 1 rising values, evenly spaced."""
    if lowest is None:
        return []
    if isinstance(lowest, bool) or not isinstance(lowest, int | float | Decimal | datetime.date):
        raise RayrigError(f"cannot partition by {column!r}: it must hold numbers, dates or timestamps")
    steps = range(1, partitions)
    if isinstance(lowest, int):
        cuts = [lowest + (highest - lowest + 1) * step // partitions for step in steps]
    elif isinstance(lowest, float):
        cuts = [lowest + (highest / partitions - lowest / partitions) * step for step in steps]
        cuts = [cut for cut in cuts if math.isfinite(cut)]
    elif isinstance(lowest, Decimal):  # at the column's scale, which the server can surely take
        cuts = [lowest + (highest - lowest) / partitions * step for step in steps]
        cuts = [type(lowest)(f"{cut:.{max(0, -int(lowest.as_tuple().exponent))}f}") for cut in cuts]
    else:
        cuts = [lowest + (highest - lowest) / partitions * step for step in steps]
    return sorted({cut for cut in cuts if lowest < cut <= highest})


def conditions(column: str, cuts: list[Any], placeholder: Callable[[int], str]) -> list[tuple[str, list[Any]]]:
    """Each with its values. The outer two are open, and the first takes the nulls."""
    first, second = placeholder(1), placeholder(2)
    return [
        (f"{column} < {first} OR {column} IS NULL", cuts[:1]),
        *((f"{column} >= {first} AND {column} < {second}", cuts[at : at + 2]) for at in range(len(cuts) - 1)),
        (f"{column} >= {first}", cuts[-1:]),
    ]
