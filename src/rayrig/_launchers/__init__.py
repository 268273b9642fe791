"""What obtains nodes. A launcher makes a plan, and `--dry-run` prints the very plan that would start.

Each launcher is a module named after its `--on` value, with `plan(job)`. One whose nodes are held by a
scheduler also has `job_state(record)` and `cancel(record)`, and may have `strays(settings)`.
"""

from importlib import import_module
from types import ModuleType

from rayrig._launchers.job import Job, Plan, Started

__all__ = ["Job", "Plan", "Started", "launcher", "plan"]


def launcher(name: str) -> ModuleType:
    return import_module(f"{__name__}.{name}")


def plan(job: Job) -> Plan:
    made: Plan = launcher(job.settings.on).plan(job)
    return made
