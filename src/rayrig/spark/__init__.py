"""Spark on the Ray cluster that this program is connected to, through RayDP."""

import atexit
import os
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from rayrig._base.errors import RayrigError, need_extra
from rayrig._base.say import warn
from rayrig._ray import connection
from rayrig.data import _place
from rayrig.data._account import Credential
from rayrig.spark import _delta, _java, _ports, _secrets, _sizes

__all__ = ["read_delta", "start", "stop"]

_EXECUTORS_START_WITHIN = 300
_MASTER_NEEDS = "spark.ray.raydp_spark_master.actor.resource."
_running: ExitStack | None = None  # what stops the session


def start(
    *,
    num_executors: int | None = None,
    executor_cores: int | None = None,
    executor_memory: str | int | None = None,
    app_name: str | None = None,
    jars: Iterable[str | os.PathLike[str]] | str | os.PathLike[str] | None = None,
    configs: Mapping[str, Any] | None = None,
    placement_group_strategy: str | None = None,
) -> Any:
    """Start Spark, and return its SparkSession once the executors are up.

    By default each node runs one executor, with three quarters of its CPUs and half of its memory; the
    rest is for the Ray tasks that feed Spark. `jars`, such as JDBC drivers, are files that all nodes
    have at the same path. `configs` are Spark's own settings. Spark's ports ask for a secret
    that only this session has.
    """
    global _running
    need_extra("spark", "raydp", "pyspark")
    _java.check()
    given = {
        name: str(value).lower() if isinstance(value, bool) else str(value)
        for name, value in dict(configs or {}).items()
    }
    settings = _secrets.separate(_delta.with_delta(_java.arranged(_ports.closed(given), jars)))
    if _running:
        raise RayrigError("Spark is running already", "Call rayrig.spark.stop() first.")
    if not connection.is_connected():
        from rayrig._session.session import init

        init()
    import ray

    from rayrig.spark import _raydp

    if ray.util.client.ray.is_connected():
        raise RayrigError("Spark cannot start through Ray Client", "Run this program on the cluster, with rayrig exec.")
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    size = _sizes.choose(nodes, num_executors, executor_cores, executor_memory, placement_group_strategy)
    if size.executors * size.cores >= ray.cluster_resources()["CPU"]:
        warn("Spark's executors take every CPU, so Ray's tasks, those of rayrig.data too, will wait until it stops")
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    settings = settings._replace(public=_with_its_master_at(ray.util.get_node_ip_address(), settings.public))
    with ExitStack() as undo:
        session = _raydp.start(app_name or "rayrig", size, settings, undo)
        for name, value in settings.storage.items():
            session.conf.set(name, value)
            session._jsc.hadoopConfiguration().set(name, value)  # which RDDs read
        _wait_for_executors(session, size.executors)
        _running = undo.pop_all()
    atexit.register(stop)
    return session


def stop() -> None:
    """Stop Spark, and give its CPUs back to Ray. Safe to repeat."""
    global _running
    undo, _running = _running, None
    if undo:
        atexit.unregister(stop)
        undo.close()


def read_delta(
    address: str | os.PathLike[str],
    *,
    credential: Credential = None,
    version: int | None = None,
    columns: Sequence[str] | None = None,
    filter: Any = None,
) -> Any:
    """`rayrig.data.read_delta` as a Spark DataFrame. The executors read the files, and need no Delta JARs."""
    if not _running:
        raise RayrigError("Spark is not running", "Call rayrig.spark.start() first.")
    need_extra("spark", "deltalake")
    from pyspark.sql import SparkSession
    from pyspark.sql.pandas.types import from_arrow_schema

    from rayrig.data import _delta_read

    schema, parts = _delta_read.plan(_place.find(address, credential, must_exist=True), version, columns, filter)

    def read(numbers: Iterable[Any]) -> Iterator[Any]:
        for number in (number for batch in numbers for number in batch["id"].to_pylist()):
            for table in parts[number]():
                yield from table.to_batches()

    one_row_each = SparkSession.active().range(len(parts), numPartitions=len(parts))
    return one_row_each.mapInArrow(read, from_arrow_schema(schema, prefer_timestamp_ntz=True))


def _with_its_master_at(address: str, settings: Mapping[str, str]) -> dict[str, str]:
    """RayDP has the driver's Java join the raylet of its master's node, which it can only do on its own host."""
    return {f"{_MASTER_NEEDS}CPU": "0", f"{_MASTER_NEEDS}node:{address}": "0.001", **settings}


def _wait_for_executors(session: Any, wanted: int) -> None:
    """Without them, the first job would wait for ever."""
    deadline = time.monotonic() + _EXECUTORS_START_WITHIN
    while (up := session._jsc.sc().getExecutorIds().size()) < wanted:
        if time.monotonic() > deadline:
            raise RayrigError(
                f"{up} of Spark's {wanted} executors started within {_EXECUTORS_START_WITHIN} s",
                "Every node needs Java and rayrig[spark]. Run with --logs DIR, and see its java-worker logs.",
            )
        time.sleep(0.2)
