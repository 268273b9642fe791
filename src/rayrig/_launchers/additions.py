"""The jobs that add nodes to a cluster. A running one ends with its head; a queued one has to be cancelled."""

import contextlib
from collections.abc import Collection, Iterator

from rayrig._base.errors import RayrigError
from rayrig._base.say import warn
from rayrig._providers import schedulers
from rayrig._run import records, transitions
from rayrig._run.launch import Launch
from rayrig._run.outcome import TERMINATED, Outcome
from rayrig._run.record import ClusterRecord


def of(cluster: str, launches: Collection[str] = ()) -> list[ClusterRecord]:
    """Those of these launches, or all."""
    found = (it for it in records.load_all()[0] if it.joins == cluster and it.route.is_submitted)
    return [it for it in found if it.id in launches or not launches]


def cancel_queued(cluster: str, launches: Collection[str] = ()) -> None:
    troubles = []
    for record in of(cluster, launches):
        if record.state == "queued" and (scheduler := schedulers.named(record.route.scheduler)):
            try:
                scheduler.cancel(record.route)
            except RayrigError as error:
                troubles.append(f"the job {record.route.job_id} may still be queued: {error.message}")
            else:
                transitions.end(record, Outcome(TERMINATED, "cancelled"))
    if troubles:
        raise RayrigError("; ".join(troubles))


@contextlib.contextmanager
def cancelled_afterwards(launch: Launch) -> Iterator[None]:
    """For a head that was killed before it could."""
    try:
        yield
    finally:
        try:
            cancel_queued(launch.name) if launch.settings.max_nodes else None
        except RayrigError as error:
            warn(error.message)
