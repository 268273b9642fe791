"""A frame's index as columns. Ray Data would drop it."""

from typing import Any

from rayrig._base.errors import RayrigError


def with_index(frame: Any) -> Any:
    """The pandas frame with each level of its index as a column, unless that only counts the rows from 0."""
    import pandas as pd

    index = frame.index
    is_counting = index.dtype.kind in "iu" and index.equals(pd.RangeIndex(len(index)))
    if list(index.names) == [None] and (is_counting or (index.empty and index.dtype == object)):
        return frame
    return _with_levels(frame)


def dask_with_index(frame: Any) -> Any:
    """The Dask frame with each level of its index as a column, unless that is an unnamed RangeIndex from 0."""
    import pandas as pd

    may_count = isinstance(frame._meta.index, pd.RangeIndex) and frame.divisions[0] in (None, 0)

    def with_its_index(part: Any) -> Any:
        # Each partition is asked, since `meta={...}` claims a RangeIndex even for the keys of a groupby.
        is_counting = may_count and list(part.index.names) == [None] and (part.index.dtype.kind in "iu" or part.empty)
        return part if is_counting else _with_levels(part)

    return frame.map_partitions(with_its_index, meta=with_its_index(frame._meta), enforce_metadata=False)


def advice(columns: list[str]) -> str:
    """What to say if a table refuses these columns and one may have been an unnamed index."""
    is_index = "index" in columns or "level_0" in columns
    return "A frame's index is written as a column. To leave it out, write frame.reset_index(drop=True)." * is_index


def _with_levels(frame: Any) -> Any:
    kept = [position for position in range(frame.index.nlevels) if not _is_a_column_too(frame, position)]
    try:
        return frame.reset_index(level=kept).reset_index(drop=True) if kept else frame
    except ValueError as error:
        raise RayrigError(
            f"the frame's index cannot become a column: {error}",
            "Give it another name with rename_axis, or leave it out with reset_index(drop=True).",
        ) from None


def _is_a_column_too(frame: Any, level: int) -> bool:
    """Whether a column repeats this level of the index, as after set_index(drop=False)."""
    import pandas as pd

    name = frame.index.names[level]
    return list(frame.columns).count(name) == 1 and bool(
        pd.Index(frame[name]).equals(frame.index.get_level_values(level))
    )
