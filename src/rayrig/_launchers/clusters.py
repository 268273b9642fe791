"""Clusters that have been started: finding one, learning whether it still lives, entering and ending it."""

import asyncio
import contextlib
import time
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from rayrig._adapter.hooks import this_node
from rayrig._errors import USAGE_STATUS, RayrigError, did_you_mean
from rayrig._host import records
from rayrig._launchers import launcher
from rayrig._model.record import ClusterRecord
from rayrig._model.status import ClusterStatus
from rayrig._model.ticket import Ticket
from rayrig._rendezvous import control
from rayrig._rendezvous.dial import UnreachableError
from rayrig._rendezvous.messages import AskStatus, Status, Stop
from rayrig._say import warn
from rayrig._settings import Settings

_DIAL_SECONDS = 3
_STOP_SECONDS = 60


class Sighting(NamedTuple):
    record: ClusterRecord
    status: ClusterStatus | None = None  # if its head answered
    trouble: str = ""  # why it did not

    @property
    def state(self) -> str:
        return "unreachable" if self.trouble else self.record.state


def look_at(listed: Sequence[ClusterRecord]) -> list[Sighting]:
    """Ask each head. One that is known to be gone has its record ended."""

    async def look_at_all() -> list[Sighting]:
        return list(await asyncio.gather(*map(_look_at, listed)))

    return control.wait_for(look_at_all())


def known(*, ended: bool = False) -> list[Sighting]:
    listed, problems = records.load_all()
    for problem in problems:
        warn(str(problem))
    return [seen for seen in look_at([it for it in listed if not it.joins]) if ended or seen.record.state != "ended"]


def adopt_strays(settings: Settings) -> None:
    """Make records for the user's jobs that a platform knows and this machine does not."""
    recorded = {record.route.job_id for record in records.load_all()[0] if record.state != "ended"}
    for stray in getattr(launcher(settings.on), "strays", lambda _: [])(settings):
        if stray.route.job_id not in recorded:
            claim_name(stray.name, None)
            records.save(stray)


def find(name: str | None, *, ended: bool = False) -> Sighting:
    """Without a name: the cluster that we are in, else the only one, else with `ended` the latest."""
    if name := name or ((node := this_node.read()) and node.cluster) or None:
        return _named(name, ended)
    sightings = known(ended=ended)
    living = [seen for seen in sightings if seen.record.state != "ended"]
    if len(living) > 1:
        names = ", ".join(seen.record.name for seen in living)
        raise RayrigError(f"there are several clusters: {names}", "Name one.", status=USAGE_STATUS)
    if not sightings:
        raise RayrigError("no cluster is running", "Start one with `rayrig up` or `rayrig run`.")
    return (living or sightings)[-1]


def find_running(name: str | None) -> Sighting:
    seen = find(name)
    if seen.trouble:
        raise RayrigError(f"cannot reach the cluster {seen.record.name} ({seen.trouble})")
    if seen.record.state != "running":
        raise RayrigError(
            f"the cluster {seen.record.name} is still {seen.record.state}", "`rayrig ls` shows when it is up."
        )
    if not seen.record.contact:
        raise RayrigError(f"this machine has no line to the head of {seen.record.name}", "`logs` and `down` work.")
    return seen


def claim(ticket: Ticket) -> None:
    if ticket.role == "head":
        claim_name(ticket.name, ticket.route.job_id)


def claim_name(name: str, job_id: str | None) -> None:
    record = records.load(name)
    if record is None or (job_id and record.route.job_id == job_id and record.route.launcher != "here"):
        return  # the latter is the record of our own job, from its submission or from before it was requeued
    record = look_at([record])[0].record
    if record.state != "ended":
        remedy = f"Choose another name, or end it: rayrig down {name}"
        raise RayrigError(f"there is already a cluster named {name}", remedy, status=USAGE_STATUS)
    records.set_aside(record)


def submitter_of(name: str | None, job_id: str | None) -> str | None:
    """The launcher that submitted this very job, and so may cancel it."""
    record = records.load(name) if name and job_id else None
    return record.route.launcher if record and record.route.job_id == job_id else None


def stop(record: ClusterRecord, *, force: bool = False) -> None:
    """Returns once it has ended. `force` forgets a cluster that can be neither reached nor cancelled."""
    if record.state == "ended":
        return
    trouble = ""
    if record.contact:
        try:
            control.wait_for(_ask_to_stop(record))
        except UnreachableError as error:
            trouble = "" if error.refused else str(error)
    if hasattr(holder := launcher(record.route.launcher), "cancel"):
        if not _job_ends(record, within=0 if trouble or not record.contact else 5):
            holder.cancel(record)
    elif trouble and not force:
        remedy = "Run this on its head. If that host is gone, --force forgets the cluster."
        raise RayrigError(f"cannot reach the cluster {record.name} ({trouble})", remedy)
    if (latest := records.load(record.name)) and latest.state != "ended":
        records.mark_ended(latest)
    for addition in records.load_all()[0]:
        if addition.joins == record.name:  # it may still be queued
            stop(addition)


def _named(name: str, ended: bool) -> Sighting:
    record = records.load(name)
    if record is None:
        names = [record.name for record in records.load_all()[0]]
        raise RayrigError(f"there is no cluster named {name}", did_you_mean(name, names) or "`rayrig ls` lists them.")
    seen = look_at([record])[0]
    if seen.record.state == "ended" and not ended:
        raise RayrigError(f"the cluster {name} has ended", str(seen.record.failure or ""))
    return seen


async def _look_at(record: ClusterRecord) -> Sighting:
    if record.state == "ended":
        return Sighting(record)
    trouble, is_gone = "", False
    if record.contact:
        try:
            if isinstance(answer := await control.ask(record, AskStatus(), _DIAL_SECONDS), Status):
                return Sighting(replace(record, nodes=len(answer.status.nodes)), answer.status)
            trouble = "it gave no answer that we can read; it is ending, or runs another release of rayrig"
        except UnreachableError as error:
            trouble, is_gone = str(error), error.refused
    if record.route.scheduler and not is_gone:
        with contextlib.suppress(RayrigError):
            is_gone = await asyncio.to_thread(launcher(record.route.scheduler).job_state, record) is None
    if not is_gone:
        latest = records.load(record.name) or record  # its launcher may have learnt more
        return Sighting(latest, trouble="" if latest.state == "ended" else trouble)
    last_word = records.load(record.name)  # the head may have said more as it went
    return Sighting(records.mark_ended(record) if last_word == record else last_word or replace(record, state="ended"))


async def _ask_to_stop(record: ClusterRecord) -> None:
    async with control.connected(record, _DIAL_SECONDS) as channel:
        channel.send(Stop())
        try:
            await asyncio.wait_for(channel.receive(), _STOP_SECONDS)  # the head closes it as it exits
        except asyncio.TimeoutError as error:
            raise UnreachableError({record.host or "the head": error}) from None


def _job_ends(record: ClusterRecord, within: float) -> bool:
    deadline = time.monotonic() + within
    while launcher(record.route.launcher).job_state(record):
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.2)
    return True
