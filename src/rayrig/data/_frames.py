"""Whatever kind of table the user has, as a Ray Dataset."""

import contextlib
import pickle
import sys
from collections.abc import Callable, Iterator
from importlib import import_module
from importlib.util import find_spec
from typing import Any, TypeVar

from rayrig._base.errors import RayrigError, need_extra
from rayrig._ray import connection
from rayrig.data import _indexes

T = TypeVar("T")
_MODES = ("create", "append", "overwrite")


def ray_data() -> Any:
    """`ray.data`, connected. Left to itself it would start a Ray that knows nothing of the allocation."""
    need_extra("data", "pyarrow", "pandas")
    if not connection.is_connected():
        from rayrig._session.session import init

        init()
    if find_spec("dask"):
        # A Dataset's to_dask() sends all of Dask's work to Ray, but leaves its shuffle on files: see rayrig.dask.
        config = import_module("dask").config
        if config.get("dataframe.shuffle.method", None) is None:
            config.set({"dataframe.shuffle.method": "tasks"})
    return import_module("ray.data")


def as_dataset(data: Any) -> Any:
    if _is(data, "ray.data", "Dataset"):
        return data
    if _is(data, "dask.dataframe", "DataFrame"):
        import dask

        with dask.config.set({"dataframe.shuffle.method": "tasks"}), plain_errors():  # see rayrig.dask
            return ray_data().from_dask(_indexes.dask_with_index(data))
    if _is(data, "pandas", "DataFrame"):
        return ray_data().from_pandas(_as_ray_takes_it(_indexes.with_index(data)))
    if _is(data, "pyspark.sql", "DataFrame"):
        return ray_data().from_spark(data)
    if _is(data, "pyarrow", "Table"):
        return ray_data().from_arrow(data)
    raise RayrigError(f"expected a Ray Dataset, or a Dask, Spark, pandas or Arrow table, not a {type(data).__name__}")


def for_each_block(dataset: Any, function: Callable[..., T], *arguments: Any) -> list[T]:
    """Call `function` on the workers with each block, as an Arrow table. Only its small results come back."""
    import pyarrow as pa

    def write(block: pa.Table) -> pa.Table:
        try:
            outcome: object = function(block, *arguments)
        except RayrigError as error:
            outcome = error  # raised, it would come back inside a page of Ray's traceback
        return pa.table({"outcome": [pickle.dumps(outcome)]})

    results = []
    outcomes = dataset.map_batches(write, batch_format="pyarrow", batch_size=None, zero_copy_batch=True)
    with contextlib.closing(iter(outcomes.iter_rows())) as rows:
        for row in rows:
            if isinstance(outcome := pickle.loads(row["outcome"]), RayrigError):
                raise outcome
            results.append(outcome)
    return results


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    """Raise a task's RayrigError as itself, and not inside a page of Ray's traceback."""
    try:
        yield
    except Exception as error:
        cause: BaseException | None = error
        while cause is not None and type(cause) is not RayrigError:
            cause = getattr(cause, "cause", None) or cause.__cause__
        if cause is None:
            raise
        raise RayrigError(cause.message, cause.remedy) from None  # Ray has added advice on retries to its text


def known_schema(dataset: Any, *, may_run: bool = True) -> Any:
    """The Arrow schema of the first block. It has no columns if Ray does not know it."""
    import pyarrow as pa

    if (schema := dataset.schema(fetch_if_missing=may_run)) is None:
        return pa.schema([])
    kinds = [kind if isinstance(kind, pa.DataType) else pa.null() for kind in schema.types]
    return pa.schema(list(zip(map(str, schema.names), kinds, strict=True)))


def arrow_schema(dataset: Any) -> Any:
    """The Arrow schema of the first block, which must have a column."""
    if not (schema := known_schema(dataset)).names:
        raise RayrigError("there is nothing to write: the data has no rows and no columns")
    return schema


def check_mode(mode: str) -> None:
    if mode not in _MODES:
        raise RayrigError(f"mode must be one of {', '.join(_MODES)}, not {mode!r}")


def _as_ray_takes_it(frame: Any) -> Any:
    import pandas as pd

    for name in frame.columns:
        if not isinstance(name, str):
            raise RayrigError(
                f"a stored column's name is text, and {name!r} is not", "Use frame.set_axis([...], axis=1)."
            )
    for name in frame.columns[frame.columns.duplicated()]:
        raise RayrigError(f"the data has two columns named {name!r}")
    # Ray cannot send categories of intervals, which pd.cut makes, from one task to another.
    kinds = {name: it.categories.dtype for name, it in frame.dtypes.items() if isinstance(it, pd.CategoricalDtype)}
    bins = {name: kind for name, kind in kinds.items() if isinstance(kind, pd.IntervalDtype)}
    return frame.astype(bins) if bins else frame


def _is(data: object, module: str, name: str) -> bool:
    return module in sys.modules and isinstance(data, getattr(sys.modules[module], name))
