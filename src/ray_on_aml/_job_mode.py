"""A script that Azure ML has started on every node."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from typing import Any

from rayrig._base.environ import apply
from rayrig._base.errors import RayrigError

_RANKS = ("OMPI_COMM_WORLD_RANK", "RANK", "NODE_RANK")
_HEADS = ("AZ_BATCHAI_MPI_MASTER_NODE", "AZ_BATCH_MASTER_NODE", "MASTER_ADDR")
_SIZES = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "AZUREML_NODE_COUNT")


def rank(given: Mapping[str, Any]) -> str | None:
    own_name = given.get("world_rank_env_name")
    return _first_set(*([own_name] if own_name not in (None, *_RANKS) else []), *_RANKS)


@contextlib.contextmanager
def under_usual_names(given: Mapping[str, Any]) -> Iterator[None]:
    """A script can name the variables that hold its rank and its head. rayrig finds the usual ones by itself."""
    changes: dict[str, str | None] = {}
    rank_name, head_name = given.get("world_rank_env_name", _RANKS[0]), given.get("master_ip_env_name", _HEADS[0])
    if own_names := [name for name in (rank_name, head_name) if name not in _RANKS + _HEADS]:
        if unset := [name for name in own_names if not _first_set(name)]:
            raise RayrigError(f"{unset[0]} was named to Ray_On_AML(), and is not set in this job")
        head = _first_set(head_name, *_HEADS)
        changes = {"RANK": rank(given), "WORLD_SIZE": _first_set(*_SIZES), "MASTER_ADDR": head and head.split(":")[0]}
    before = apply(os.environ, changes)
    try:
        yield
    finally:
        # Ray's tasks are to see no rank, so what rayrig has removed stays away.
        apply(os.environ, {name: value for name, value in before.items() if name in os.environ})


def _first_set(*names: str) -> str | None:
    return next((value for name in names if (value := os.environ.get(name, "").strip())), None)
