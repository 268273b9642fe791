"""A run as plain data: what `rayrig ls --json` prints of it."""

from typing import Any

from msgspec.structs import asdict

from rayrig._monitor.run_status import RunStatus
from rayrig._run.outcome import Reason

Summary = dict[str, Any]
_FIRST_REASONS: dict[int | None, Reason] = {0: "finished", 124: "time-limit", 125: "unknown", None: "unknown"}


def summary(seen: RunStatus) -> Summary:
    record = seen.record
    attempts = [{**asdict(attempt), "job_id": record.route.job_id} for attempt in record.attempts]
    for attempt in attempts:
        del attempt["output_from"]
    if (
        seen.status and attempts and not record.within and not (record.restarts and record.earlier)
    ):  # a head counts all of its attempts
        attempts[-1]["gpu_hours"] = seen.status.gpu_hours.held
    hours = [attempt["gpu_hours"] for attempt in attempts if attempt["gpu_hours"] is not None]
    reason = record.reason
    if record.state == "ended" and not reason:  # the first release noted only the status
        reason = _FIRST_REASONS.get(record.exit_status, "failed")
    return {
        "name": record.name,
        "state": seen.state,
        "provider": record.provider,
        "job_id": record.route.job_id,
        "head": record.host,
        "nodes": record.nodes,
        "address": record.ray_address,
        "command": record.command,
        "folder": record.folder,
        "cluster": record.within or record.joins,
        "created_at": record.created_at,
        "started_at": next((attempt["started_at"] for attempt in attempts if attempt["started_at"]), None),
        "ends_at": None if record.state == "ended" else record.ends_at,
        "ended_at": record.ended_at,
        "exit_status": record.exit_status,
        "reason": reason,
        "gpu_hours": sum(hours) if hours else None,
        "hours": record.hours and asdict(record.hours),
        "account": record.account,
        "attempts": attempts,
        "logs": record.logs,
        "files": (*record.copies, *record.files),
        "via": None,  # the login host that it is behind
    }
