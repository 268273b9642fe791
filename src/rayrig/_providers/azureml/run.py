"""A job that the workspace has: its state, its tags and logs, why it ended, and ending it."""

import contextlib
import functools
import re
from typing import Any

import msgspec
from msgspec.structs import replace

from rayrig._base.errors import RayrigError
from rayrig._base.host.threads import pauses
from rayrig._base.model.failure import CLUSTER_FAILED, TIME_LIMIT_REACHED
from rayrig._providers.azureml import logs
from rayrig._providers.azureml.manifest import ENDED_TAG, EXIT_TAG, GAVE_UP_TAG
from rayrig._providers.azureml.tracking import Tracking
from rayrig._providers.azureml.workspace import NotFoundError, UnavailableError, Workspace
from rayrig._run.outcome import Outcome
from rayrig._run.record import Attempt, Route

OVER = ("Completed", "Failed", "Canceled")
_ENDING = (*OVER, "CancelRequested", "Finalizing")  # the last is storing the outputs
_CANCEL_SECONDS = 60
_TAG_SECONDS = 5
_TIMED_OUT = re.compile(r"\b(job|run)\b.*(timed out|time ?out limit|maximum allowed (run )?duration)", re.IGNORECASE)


class Run:
    """One job, as its workspace last described it."""

    def __init__(self, workspace: Workspace, name: str) -> None:
        self.workspace, self.name = workspace, name
        self._jobs = workspace.client.jobs
        self.job: Any = None  # the SDK's, as last seen
        self.tags: dict[str, str] = {}
        self.log_files: dict[str, str] = {}
        self._error = ""

    @staticmethod
    @functools.cache
    def of(workspace: Workspace, name: str) -> "Run":
        """One for each job, so that all who ask share the last look at it."""
        return Run(workspace, name)

    @property
    def state(self) -> str:
        return state_of(self.job)

    @property
    def is_over(self) -> bool:
        return self.state in OVER

    @property
    def is_ending(self) -> bool:
        return self.state in _ENDING

    @property
    def portal(self) -> str:
        return str(self.job.studio_url or "")

    def refresh(self) -> "Run":
        self.job = self.workspace.call(f"look up the job {self.name}", self._jobs.get, self.name)
        return self

    def refresh_all(self) -> "Run":
        """The state comes first, so that the logs of a job that is over are whole."""
        self.refresh()
        try:
            # The SDK has no public way to a running job's logs. This also has the tags that nodes have set.
            details = self.workspace.call(
                f"read the job {self.name}", lambda: self._jobs._runs_operations.get_run_details(self.name)
            )
        except NotFoundError:  # too young
            return self
        self.tags = {**(self.job.tags or {}), **(details.tags or {})}
        self.log_files = dict(details.log_files or {})
        self._error = getattr(getattr(details.error, "error", None), "message", None) or ""
        return self

    def tracking(self) -> Tracking:
        """For trying the credentials that nodes show."""
        service = (self.job.services or {}).get("Tracking")
        if not (service and service.endpoint):
            raise RayrigError(f"the job {self.name} has no tracking service, by which we would know its nodes")
        return Tracking(service.endpoint, self.name, "")

    def set_tag(self, key: str, value: str) -> None:
        """`create_or_update` would swallow a failure, and try to submit the job again."""
        self.workspace.call(f"tag the job {self.name}", self._jobs.update, self.name, tags={key: value})

    def cancel(self) -> None:
        """Returns once Azure ML shows that the job is ending."""
        try:
            if self.refresh().is_ending:
                return
            self.workspace.call(f"cancel the job {self.name}", self._jobs.begin_cancel, self.name, polling=False)
        except NotFoundError:
            return
        except UnavailableError:
            raise
        except RayrigError:
            if not self.refresh().is_ending:  # else it has just ended by itself
                raise
        if not any(self.refresh().is_ending for _ in pauses(_CANCEL_SECONDS)):
            raise RayrigError(f"the job {self.name} is still {self.state} after it was cancelled", self.portal)

    def outcome(self) -> Attempt:
        """Of a job that is over. Azure ML itself knows only success and failure, so rank 0's word counts."""
        for _ in pauses(_TAG_SECONDS):
            if self.state != "Failed" or self._reported_status is not None:
                break
            self.refresh_all()
        status, told = self._reported_status, Attempt()
        with contextlib.suppress(msgspec.DecodeError):
            told = msgspec.json.decode(self.tags.get(ENDED_TAG, "") if status is not None else "", type=Attempt)
        if self.state != "Completed" and status not in range(1, 128):  # which a signal does not cause
            if _TIMED_OUT.search(self._error):
                return replace(told, exit_status=TIME_LIMIT_REACHED, reason="time-limit")
            if self.state == "Canceled" and status != 0:
                return replace(told, exit_status=status or CLUSTER_FAILED, reason="cancelled")
            if self.state == "Failed" and not status:
                return replace(told, exit_status=CLUSTER_FAILED, reason="unknown")
        return replace(told, exit_status=status or 0, reason=told.reason or Outcome.of_command(status or 0).reason)

    def explain(self, *, without_rank_0: bool) -> str:
        how = {"Failed": "has failed", "Canceled": "was cancelled"}.get(self.state, "has ended")
        how = "has failed" if GAVE_UP_TAG in self.tags else how  # and then we cancelled it
        said = f"the Azure ML job {self.name} {how}" + (f": {self._error.strip()[:1000]}" if self._error else "")
        return "\n".join(filter(None, [said, logs.tails(self.log_files, without_rank_0=without_rank_0), self.portal]))

    @property
    def _reported_status(self) -> int | None:
        status = self.tags.get(GAVE_UP_TAG) or self.tags.get(EXIT_TAG, "")
        return int(status) if re.fullmatch(r"[0-9]{1,3}", status) else None


def route_to(workspace: Workspace, job: str | None, **details: str) -> Route:
    details["workspace"] = workspace.address.id
    return Route(launcher="azureml", scheduler="azureml", job_id=job, details=details)


def state_of(job: Any) -> str:
    """Some releases of the SDK give text, and others a member of an enum."""
    return str(getattr(job.status, "value", job.status) or "Unknown")
