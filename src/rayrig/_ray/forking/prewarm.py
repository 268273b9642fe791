"""After a restart, fork servers import what the last attempt's workers have inherited, before any worker asks.

Otherwise the imports come one after another: the driver's, then those of Train's controller, then its workers'.

The head notes how the first job's workers were started, and its agent keeps that. In the next attempt the head puts it
into the GCS, so that a spare learns it too. Each node then asks its servers as such a worker would. That is only a
guess, and a real worker is checked against what they have imported, as always.
It is also made when a program's `ray.init()` has Ray restarted.
"""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from typing import Any

from rayrig._base.model.node import WarmWorkers
from rayrig._ray.forking.imports import FIRST_JOB
from rayrig._ray.hooks.job import EARLIER_JOB, EARLIER_VARIABLES
from rayrig._ray.hooks.startup import INHERITED
from rayrig._ray.hooks.this_node import BOOT, JOBS, NAMESPACE

_KEY = b"prewarm"
_MOST_KINDS = 4  # of workers, by their variables
_GCS_SECONDS = 300


class Notes:
    """Tells the agent of each new kind of worker that inherits a library."""

    def __init__(self, gcs_client: Any, send: Callable[[WarmWorkers], None]) -> None:
        self._gcs, self._send, self._kinds = gcs_client, send, list[dict[str, str]]()

    def hear_worker(self, job: str, variables: dict[str, str]) -> None:
        """Ray sets PYTHONPATH for a `working_dir`, which the next attempt will have in another place."""
        is_wanted = job == FIRST_JOB and variables.get(INHERITED) and "PYTHONPATH" not in variables
        if is_wanted and variables not in self._kinds and len(self._kinds) < _MOST_KINDS:
            self._kinds.append(variables)
            if told := self._gcs.internal_kv_get(JOBS + job.encode(), NAMESPACE, _GCS_SECONDS):
                self._send(WarmWorkers(told.decode(), self._kinds))


def publish(gcs_client: Any, earlier: WarmWorkers) -> None:
    for key, value in ((JOBS + EARLIER_JOB.encode(), earlier.told), (_KEY, json.dumps(earlier.variables))):
        gcs_client.internal_kv_put(key, value.encode(), True, NAMESPACE, _GCS_SECONDS)


def start(gcs_client: Any, raylet: int) -> None:
    for variables in json.loads(gcs_client.internal_kv_get(_KEY, NAMESPACE, _GCS_SECONDS) or "[]"):
        of_a_worker = {"RAY_JOB_ID": FIRST_JOB, "RAY_RAYLET_PID": str(raylet), EARLIER_VARIABLES: json.dumps(variables)}
        subprocess.Popen([sys.executable, os.path.join(BOOT, "_rayrig_prewarm.py")], env=os.environ | of_a_worker)
