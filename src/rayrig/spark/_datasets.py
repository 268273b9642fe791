"""Keeps `Dataset.to_spark` exact. RayDP goes through pandas, which makes floats of an integer column that has nulls."""

from collections.abc import Callable
from typing import Any

import ray


class _ExactBlock:
    """Stands for an Arrow block, on which RayDP calls `to_pandas` in an executor."""

    def __init__(self, reference: Any) -> None:
        self._reference = reference

    def to_pandas(self) -> Any:
        return ray.get(self._reference).to_pandas(integer_object_nulls=True)


def exact(convert: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap RayDP's function that makes a DataFrame of Arrow blocks."""

    def convert_exactly(spark: Any, blocks: list[Any], *rest: Any) -> Any:
        return convert(spark, [ray.put(_ExactBlock(block)) for block in blocks], *rest)

    return convert_exactly
