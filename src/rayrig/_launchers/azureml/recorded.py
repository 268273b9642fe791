"""Between jobs and the records by which `ls`, `logs`, `attach` and `down` know them."""

import asyncio
import contextlib
import json
import re
import time
from typing import Any

from msgspec.structs import replace

from rayrig._errors import RayrigError
from rayrig._host import records
from rayrig._launchers.azureml import config, logs, workspace
from rayrig._launchers.azureml.brief import KIND_TAG, contact_of, notice_in
from rayrig._launchers.azureml.keys import KeyPair
from rayrig._launchers.azureml.run import OVER, Run, state_of
from rayrig._model.record import ClusterRecord, Route
from rayrig._rendezvous import control
from rayrig._rendezvous.dial import UnreachableError
from rayrig._rendezvous.messages import Access, Message, Watch
from rayrig._settings import Settings
from rayrig._settings.fields import NAME_PATTERN

# In a route's details, while nobody follows the job.
PRIVATE_KEY = "private_key"  # until its head has been met
LOGS_READ = "logs_read"  # of a batch job
_DIAL_SECONDS = 3


def run_of(record: ClusterRecord) -> Run:
    address = config.from_id(record.route.details.get("workspace", ""))
    if not (address and record.route.job_id):
        raise RayrigError(f"the record of {record.name} names no Azure ML job")
    return Run(workspace.at(address), record.route.job_id)


def met(record: ClusterRecord, run: Run, keys: KeyPair) -> ClusterRecord | None:
    """The record as the job's head completes it; None until that is up. Raises UnreachableError."""
    if not (notice := notice_in(run.tags)):
        return None
    reachable = replace(record, host=notice.host, contact=contact_of(run.name, notice, keys, notice.public_key))
    try:
        access = control.wait_for(_access_to(reachable))
    except UnreachableError as error:
        if f"{notice.addresses[0]}:{notice.head_port}: connection refused" in str(error):  # its host is there
            return None
        raise
    if not isinstance(access, Access):
        return None
    route = replace(record.route, details={"workspace": record.route.details["workspace"]})
    return replace(access.record, name=record.name, route=route)


def catch_up(record: ClusterRecord) -> str | None:
    record = records.load(record.name) or record
    try:
        run = run_of(record).refresh_all()
    except workspace.NotFoundError:
        return None
    details = dict(record.route.details)
    if LOGS_READ in details:
        details[LOGS_READ] = _copy_output(record.name, run, details[LOGS_READ])
    if run.is_over:
        details.pop(PRIVATE_KEY, None)
        records.mark_ended(record, route=replace(record.route, details=details), exit_status=run.exit_status())
        return None
    latest = replace(record, route=replace(record.route, details=details))
    if PRIVATE_KEY in details:
        try:
            latest = met(latest, run, KeyPair(details[PRIVATE_KEY])) or latest
        except UnreachableError:
            latest = replace(latest, state="starting")
    elif run.state == "Running" and not record.contact:
        latest = replace(latest, state="running")
    if latest != record and record == records.load(record.name):  # else whoever follows it knows more
        records.save(latest)
    return run.state.lower()


def cancel_interactive(settings: Settings) -> None:
    """Our own jobs in this experiment that a program holds."""
    place = workspace.from_settings(settings)
    for job in _own_jobs(place):
        if job.experiment_name == settings.experiment and job.tags.get(KIND_TAG) == "interactive":
            Run(place, job.name).cancel()


def strays(settings: Settings) -> list[ClusterRecord]:
    place = workspace.from_settings(settings)
    taken = {record.name for record in records.load_all()[0] if record.state != "ended"}
    found = []
    for job in _own_jobs(place):
        if state_of(job) == "CancelRequested":
            continue
        is_usable = job.display_name not in taken and re.fullmatch(NAME_PATTERN, job.display_name or "")
        taken.add(name := job.display_name if is_usable else job.name[-64:].lstrip("-_"))
        created = getattr(job.creation_context, "created_at", None)
        details = {"workspace": place.address.id, LOGS_READ: "{}"}
        found.append(
            ClusterRecord(
                name=name,
                state="running" if state_of(job) == "Running" else "queued",
                provider="azureml",
                created_at=created.timestamp() if created else time.time(),
                nodes=getattr(job.resources, "instance_count", None) or 0,
                route=Route(launcher="azureml", scheduler="azureml", job_id=job.name, details=details),
            )
        )
    return found


async def _access_to(record: ClusterRecord) -> Message | None:
    """A head answers only once its cluster is up."""
    async with control.connected(record, _DIAL_SECONDS) as channel:
        channel.send(Watch(bystander=True))
        with contextlib.suppress(asyncio.TimeoutError):
            return await asyncio.wait_for(channel.receive(), _DIAL_SECONDS)
    return None


def _own_jobs(place: workspace.Workspace) -> list[Any]:
    """Those that we submitted and that are not over, from whichever machine."""
    tag = place.owner_tag
    listed = place.call("list the jobs", lambda: list(place.client.jobs.list(tag=tag)))
    return [job for job in listed if job and tag in (job.tags or {}) and state_of(job) not in OVER]


def _copy_output(name: str, run: Run, read: str) -> str:
    output, (out_path, err_path) = logs.Output(json.loads(read)), records.outputs_of(name)
    with out_path.open("ab") as out, err_path.open("ab") as err:
        for stream, line in output.new_lines(run.log_files, to_the_end=run.is_over):
            (out if stream == 1 else err).write(line)
    return json.dumps(output.read)
