"""A requeue runs a user's batch script afresh. Each `rayrig run` in it then has to find the run that it was."""

import difflib
import hashlib
from collections.abc import Mapping, Sequence

from rayrig._providers.variables import RANK_VARIABLES
from rayrig._ray.hooks.variables import OF_ONE_HOST
from rayrig._run.record import ClusterRecord


def fingerprint(record: ClusterRecord, environ: Mapping[str, str]) -> str:
    """The turns of a loop may differ only in a variable."""
    of_the_job = (name for name in environ if name.startswith(("SLURM", "SRUN_")) or RANK_VARIABLES.fullmatch(name))
    names = sorted(environ.keys() - {*of_the_job, *filter(OF_ONE_HOST.fullmatch, environ)})
    facts = (record.command, record.folder, [(name, environ[name]) for name in names])
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]


def of_the_same_job(record: ClusterRecord, listed: Sequence[ClusterRecord]) -> list[ClusterRecord]:
    job = (record.route.job_id, record.route.site)
    return [it for it in listed if (it.route.job_id, it.route.site) == job and not (it.within or it.joins)]


def earlier_self(record: ClusterRecord, of_the_job: Sequence[ClusterRecord]) -> ClusterRecord | None:
    """Among equals the oldest, since the script goes in the same order.

    A command or a variable may hold the date. So until the run that was cut short is taken, the most alike counts.
    """
    untaken = [it for it in of_the_job if it.requeues < record.requeues or it.state == "queued"]
    alike = [it for it in untaken if bool(it.restarts) == bool(record.restarts)]
    if same := next((it for it in alike if it.fingerprint == record.fingerprint), None):
        return same
    if all(it.is_over and not it.is_owed_a_restart for it in untaken):
        return None
    return max(alike, key=lambda it: difflib.SequenceMatcher(None, it.command, record.command).ratio(), default=None)
