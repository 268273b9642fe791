"""Carries out what a head asks of its scheduler about more nodes. `_run/calls.py` runs this as a command."""

import dataclasses
import os
import re
import shlex
import signal
from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import replace

from rayrig._base.settings import Settings
from rayrig._launchers import additions
from rayrig._launchers.submitted import Submitted
from rayrig._monitor.run_status import look_at
from rayrig._providers import schedulers, slurm
from rayrig._ray.hooks.variables import OF_ONE_HOST
from rayrig._ray.interpreter import CHOSEN_BY_SETUP
from rayrig._run import calls
from rayrig._run.launch import Launch

# These options say when the first job starts, or on which nodes.
_FIRST_SBATCH = re.compile(r"--(dependency|begin|nodelist|nodefile|nodes|hold)\b|-[dbwFNH]")
_FIRST_QSUB = re.compile(r"-(hold_jid\w*|a|h)\b|-W ?depend=")


def for_another_job(settings: Settings, environ: Mapping[str, str]) -> Settings:
    """It inherits what --setup has done here, and so cannot tell for itself which Python that has chosen."""
    return dataclasses.replace(
        settings,
        sbatch=tuple(_without(_FIRST_SBATCH, (it if it.startswith("-") else f"--{it}" for it in settings.sbatch))),
        qsub=tuple(_without(_FIRST_QSUB, (it if it.startswith("-") else f"-{it}" for it in settings.qsub))),
        python=settings.python or (None if settings.wrap else environ.get(CHOSEN_BY_SETUP)),
    )


def _without(unwanted: re.Pattern[str], texts: Iterable[str]) -> Iterator[str]:
    options: list[list[str]] = []
    for word in (word for text in texts for word in shlex.split(text)):
        options.append([word]) if word.startswith("-") else options[-1].append(word)
    return (shlex.join(option) for option in options if not unwanted.match(" ".join(option)))


def _add(launch: Launch, folder: str) -> dict[str, str]:
    settings = for_another_job(launch.settings, os.environ)
    if settings.on == "here":
        settings = dataclasses.replace(settings, on="slurm", **slurm.settings_like_this_job(os.environ))
    os.chdir(folder)
    for name in [it for it in os.environ if OF_ONE_HOST.fullmatch(it) and it != "KRB5CCNAME"]:
        del os.environ[name]
    scheduler = schedulers.named(settings.on)
    assert scheduler
    job = Submitted(replace(launch, settings=settings), scheduler)
    job.start(wait=False)
    return {launch.id: job.record.route.job_id or ""}


def _over(cluster: str, launches: tuple[str, ...]) -> dict[str, str]:
    """Why each has ended, of those that have."""
    ended = (seen.record for seen in look_at(additions.of(cluster, launches)) if seen.has_ended)
    return {it.id: f"the job {it.route.job_id} has ended: {it.failure or it.reason}" for it in ended}


def _carry_out(call: calls.ForMoreNodes) -> calls.Done | None:
    match call:
        case calls.AddNodes(launch, folder):
            return calls.Done(jobs=_add(Launch.decode(launch), folder))
        case calls.EndedJobs(cluster, launches):
            return calls.Done(jobs=_over(cluster, launches))
        case calls.CancelJobs(cluster, launches):
            additions.cancel_queued(cluster, launches)
    return None


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # the end of the head's job sends it to us too
    calls.serve(_carry_out)
