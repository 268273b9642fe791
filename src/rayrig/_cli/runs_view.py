"""Runs as `rayrig ls` and `rayrig show` show them."""

import shlex
import shutil
import time
from collections.abc import Sequence
from typing import Any

import click

from rayrig._base.text import printable
from rayrig._base.units import format_duration, listed
from rayrig._cli.common import print_table
from rayrig._monitor.summary import Summary

_LEAST_FOR_THE_COMMAND = 12


def print_living(runs: Sequence[Summary]) -> None:
    headings = ["NAME", "STATE", "ON", "JOB", "HEAD", "NODES", "LEFT", "EXIT"]
    keys = ("name", "state", "provider", "job_id", "head", "nodes")
    rows = [[*(run[key] for key in keys), _left(run["ends_at"]), run["exit_status"]] for run in runs]
    _add_via(headings, rows, runs, len(headings))
    print_table(headings, rows)


def print_history(runs: Sequence[Summary]) -> None:
    """The command gets the width that is left. A name is never cut, since it is there to be typed."""
    headings = ["NAME", "STARTED", "TOOK", "OUTCOME", "GPU-H", "WHAT"]
    rows = [[run["name"], _when(run), _took(run), _outcome(run), _hours(run["gpu_hours"]), _what(run)] for run in runs]
    _add_via(headings, rows, runs, -1)
    *widths, _ = (max(map(len, column)) for column in zip(headings, *rows, strict=True))
    room = max(80, shutil.get_terminal_size().columns) - sum(widths) - 2 * (len(headings) - 1)
    print_table(headings, ([*rest, _cut(what, max(room, _LEAST_FOR_THE_COMMAND))] for *rest, what in rows))


def print_story(run: Summary) -> None:
    """Of one run, whose summary also has its settings, commit and events."""
    facts = {
        "name": run["name"],
        "outcome": _outcome(run),
        "command": shlex.join(run["command"]),
        "folder": run["folder"],
        "commit": run["commit"],
        "settings": shlex.join(run["settings"]),
        "job": run["job_id"],
        "logs": run["logs"],
        "files": ", ".join(run["files"]),
    }
    click.echo("".join(f"{name:10}{printable(value)}\n" for name, value in facts.items() if value))
    attempts = (
        [
            number,
            _moment(it["started_at"]),
            _moment(it["ended_at"]),
            it["reason"],
            it["exit_status"],
            listed(it["hosts"]) if it["hosts"] else None,
        ]
        for number, it in enumerate(run["attempts"], start=1)
    )
    print_table(["ATTEMPT", "STARTED", "ENDED", "OUTCOME", "STATUS", "HOSTS"], attempts)
    if told := [it for it in run["events"] if it["text"]]:
        click.echo()
        print_table(
            ["WHEN", "SEEN ON", "WHAT"], ([_moment(it["time"]), it["host"], printable(it["text"])] for it in told)
        )


def _moment(seconds: float | None) -> str | None:
    return time.strftime("%m-%d %H:%M:%S", time.localtime(seconds)) if seconds else None


def _add_via(headings: list[str], rows: list[list[Any]], runs: Sequence[Summary], place: int) -> None:
    """The column is there only if some run is behind a login host."""
    if any(run["via"] for run in runs):
        for row, cell in zip([headings, *rows], ["VIA", *(run["via"] or "-" for run in runs)], strict=True):
            row.insert(place, cell)


def _left(ends_at: float | None) -> str | None:
    return format_duration(max(0, ends_at - time.time())) if ends_at else None


def _when(run: Summary) -> str:
    return time.strftime("%m-%d %H:%M", time.localtime(run["started_at"] or run["created_at"]))


def _took(run: Summary) -> str:
    """Without the time in a queue."""
    now = None if run["state"] == "ended" else time.time()
    spans = [(it["ended_at"] or (now if it["reason"] is None else None), it["started_at"]) for it in run["attempts"]]
    seconds = [end - start for end, start in spans if end and start]
    return format_duration(max(0, sum(seconds))) if seconds else "-"


def _outcome(run: Summary) -> str:
    if run["state"] != "ended":
        return str(run["state"])
    return f"failed {run['exit_status']}" if run["reason"] == "failed" else str(run["reason"])


def _hours(hours: float | None) -> str:
    return "-" if hours is None else f"{hours:.2f}" if 0 < hours < 100 else f"{hours:.0f}"


def _what(run: Summary) -> str:
    if run["command"]:
        return printable(shlex.join(run["command"])[:500])
    return "join" if run["cluster"] else "up" if run["folder"] else "-"


def _cut(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 3]}..."
