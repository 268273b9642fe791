"""Dask on the Ray cluster that this program is connected to."""

from contextlib import AbstractContextManager

from rayrig._base.errors import need_extra
from rayrig._ray import connection

__all__ = ["enable"]


def enable() -> AbstractContextManager[object]:
    """Run all of Dask's work as Ray tasks, from now on or for a `with` block. Calls `rayrig.init()` if need be."""
    need_extra("dask", "dask")
    if not connection.is_connected():
        from rayrig._session.session import init

        init()
    import dask
    from ray.util.dask import ray_dask_get

    # Dask's default shuffle goes through files, and silently loses the rows that other nodes wrote.
    settings = {"scheduler": ray_dask_get, "dataframe.shuffle.method": "tasks"}
    enabled: AbstractContextManager[object] = dask.config.set(settings)
    return enabled
