"""Azure ML as a scheduler. Its jobs share no files with us, so their output and last word come through the service."""

import functools
import re
import time
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from rayrig._base.errors import RayrigError
from rayrig._base.host.output import Chunk
from rayrig._base.settings import Settings
from rayrig._base.settings.fields import NAME_PATTERN
from rayrig._providers.azureml import config, logs, workspace
from rayrig._providers.azureml.keys import KeyPair
from rayrig._providers.azureml.manifest import KIND_TAG, PRIVATE_KEY, contact_of, earlier_attempts_in, notice_in
from rayrig._providers.azureml.run import OVER, Run, route_to, state_of
from rayrig._providers.azureml.submission import AzureJob
from rayrig._providers.protocol import NewOutput, Scheduler, Submission
from rayrig._run import records
from rayrig._run.job import JobState
from rayrig._run.launch import Launch
from rayrig._run.record import ClusterRecord, Route


class AzureML(Scheduler):
    """Submits, reports on and cancels the jobs of an Azure ML workspace."""

    shares_our_files = False

    def prepare(self, launch: Launch, record_name: str) -> Submission:
        return AzureJob(launch)

    def states(self, routes: Sequence[Route]) -> list[JobState]:
        return list(map(_state_of, routes))

    def cancel(self, route: Route, signal: str | None = None) -> None:
        if signal:
            raise RayrigError(f"Azure ML cannot pass {signal} on to a job")
        run_of(route).cancel()

    def output(self, record: ClusterRecord) -> NewOutput | None:
        """The files here are those of a head on this machine, or the first release's copy of a job's output."""
        is_copied_in_part = "logs_read" in record.route.details and not record.is_over
        if records.outputs_of(record.name)[0].exists() and not is_copied_in_part:
            return None
        return functools.partial(_new_output, record.route, logs.Output())

    def meet(self, record: ClusterRecord) -> ClusterRecord | None:
        key, run = record.route.details.get(PRIVATE_KEY), run_of(record.route)
        if not (key and (head := notice_in(run.tags))):
            return None
        return replace(record, host=head.host, contact=contact_of(run.name, head, KeyPair(key), head.public_key))

    def strays(self, settings: Settings) -> list[ClusterRecord]:
        place = workspace.from_settings(settings)
        return [_record_of(job, place) for job in _own_jobs(place) if state_of(job) != "CancelRequested"]


def run_of(route: Route) -> Run:
    address = config.from_id(route.details.get("workspace", ""))
    if not (address and route.job_id):
        raise RayrigError("the record names no Azure ML job")
    return Run.of(workspace.at(address), route.job_id)


def cancel_interactive(settings: Settings) -> None:
    """Our own jobs in this experiment that a program holds."""
    place = workspace.from_settings(settings)
    for job in _own_jobs(place):
        if job.experiment_name == settings.experiment and job.tags.get(KIND_TAG) == "interactive":
            Run.of(place, job.name).cancel()


def _state_of(route: Route) -> JobState:
    try:
        run = run_of(route).refresh_all()
        if run.is_over:
            return JobState("over", outcome=run.outcome(), earlier=earlier_attempts_in(run.tags))
    except workspace.NotFoundError:
        return JobState("over")
    except RayrigError as error:  # our own network or sign-in may be down, and the job is fine
        return JobState("unknown", str(error))
    if run.is_ending:
        return JobState("ending")
    return JobState("running" if run.state == "Running" else "queued", f"the job is {run.state}")


def _new_output(route: Route, output: logs.Output) -> Iterator[Chunk]:
    run = run_of(route)
    return output.new_lines((run if run.job else run.refresh_all()).log_files, to_the_end=run.is_over)


def _own_jobs(place: workspace.Workspace) -> list[Any]:
    tag = place.owner_tag
    listed = place.call("list the jobs", lambda: list(place.client.jobs.list(tag=tag)))
    return [job for job in listed if job and tag in (job.tags or {}) and state_of(job) not in OVER]


def _record_of(job: Any, place: workspace.Workspace) -> ClusterRecord:
    created = getattr(job.creation_context, "created_at", None)
    return ClusterRecord(
        name=job.display_name if re.fullmatch(NAME_PATTERN, job.display_name or "") else job.name[-64:].lstrip("-_"),
        state="running" if state_of(job) == "Running" else "queued",
        provider="azureml",
        created_at=created.timestamp() if created else time.time(),
        nodes=getattr(job.resources, "instance_count", None) or 0,
        route=route_to(place, job.name),
    )
