import time
from typing import TYPE_CHECKING

import click

from rayrig._cli import common
from rayrig._cli.settings import GroupedHelp, with_settings
from rayrig._settings import Settings
from rayrig._units import format_duration

if TYPE_CHECKING:
    from rayrig._launchers.clusters import Sighting


@click.command("ls", cls=GroupedHelp)
@with_settings(only=common.WHERE_STRAYS_ARE)
@click.option("--all", "-a", "with_ended", is_flag=True, help="Also those that have ended and left logs.")
@common.as_json
def command(settings: Settings, with_ended: bool, as_json: bool) -> None:
    """List your clusters.

    With --on azureml, also your jobs in that workspace of which this machine has no record.
    """
    from rayrig._launchers import clusters

    clusters.adopt_strays(settings)
    listed = [_summary(seen) for seen in clusters.known(ended=with_ended)]
    if as_json:
        return common.print_json({"clusters": listed})
    headings = ("NAME", "STATE", "ON", "JOB", "HEAD", "NODES", "LEFT", "EXIT")
    keys = ("name", "state", "provider", "job_id", "head", "nodes")
    rows = ([*(entry[key] for key in keys), _left(entry["ends_at"]), entry["exit_status"]] for entry in listed)
    return common.print_table(headings, rows)


def _summary(seen: "Sighting") -> dict[str, object]:
    record = seen.record
    return {
        "name": record.name,
        "state": seen.state,
        "provider": record.provider,
        "job_id": record.route.job_id,
        "head": record.host,
        "nodes": record.nodes,
        "address": record.ray_address,
        "created_at": record.created_at,
        "ends_at": None if record.state == "ended" else record.ends_at,
        "exit_status": record.exit_status,
        "logs": record.logs,
    }


def _left(ends_at: object) -> str | None:
    return format_duration(max(0, ends_at - time.time())) if isinstance(ends_at, float) else None
