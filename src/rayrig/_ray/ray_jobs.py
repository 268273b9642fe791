"""Run after a command that has submitted Ray jobs: wait for those that it has left running, and show their output.

The exit status is that of the first job that did not succeed, unless the command has seen that for itself.
"""

import sys

if __name__ == "__main__":
    del sys.path[0]  # the user's folder may hold a `random.py`

import asyncio
import os
import signal
import time
from typing import Any

from rayrig._base.say import say
from rayrig._ray.hooks.clients import SEEN_JOBS
from rayrig._ray.hooks.this_node import NAMESPACE


def main() -> int:
    from ray._raylet import GcsClient
    from ray.job_submission import JobSubmissionClient

    client, gcs = JobSubmissionClient(os.environ["RAY_DASHBOARD_ADDRESS"]), GcsClient(address=os.environ["RAY_ADDRESS"])
    seen = {key.removeprefix(SEEN_JOBS).decode() for key in gcs.internal_kv_keys(SEEN_JOBS, NAMESPACE, 60)}
    shown = set[str]()
    while True:  # a job may submit others; the run's own time limit ends the wait
        jobs = sorted((it for it in client.list_jobs() if it.submission_id), key=lambda it: it.start_time or 0)
        if not (running := {it.submission_id for it in jobs if not it.status.is_terminal()}):
            break
        if running <= shown:
            time.sleep(0.5)
            continue
        say(f"waiting for the Ray job{'s' * (len(running - shown) > 1)} {', '.join(sorted(running - shown))}")
        asyncio.run(_show_output(client, running - shown))
        shown |= running
    for job in (it for it in jobs if it.status != "SUCCEEDED" and it.submission_id not in seen):
        say(f"error: the Ray job {job.submission_id} has {str(job.status).lower()}: {job.message or ''}".strip())
        code = job.driver_exit_code or (-signal.SIGTERM if job.status == "STOPPED" else 1)
        return int(code if code > 0 else 128 - code)
    return 0


async def _show_output(client: Any, jobs: set[str]) -> None:
    async def show(job: str) -> None:
        async for text in client.tail_job_logs(job):
            print(text, end="", flush=True)

    await asyncio.gather(*map(show, jobs), return_exceptions=True)  # their output is kept in any case


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(main())
