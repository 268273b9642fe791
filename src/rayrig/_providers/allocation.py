"""Where am I? In a scheduler's job or in none, and started once or as one of a launcher's ranks."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Protocol

from msgspec.structs import replace

from rayrig._base.errors import RayrigError
from rayrig._base.host.network import host_name
from rayrig._base.hostlist import same_host
from rayrig._base.model.placement import Grant, Placement
from rayrig._providers import azureml, flux, htcondor, lsf, pbs, ranks, sge, slurm
from rayrig._providers.descent import Descent
from rayrig._providers.variables import RANK_VARIABLES

Provider = Callable[[Mapping[str, str]], Placement | None]


class _Scheduler(Protocol):
    """What a module has to offer for its scheduler's jobs to be detected."""

    def in_job(self, environ: Mapping[str, str]) -> bool: ...
    def detect(self, environ: Mapping[str, str]) -> Placement | None: ...


# The likeliest to be innermost comes first. Flux removes Slurm's variables, so any that are there came later.
_SCHEDULERS: dict[str, _Scheduler] = dict(htcondor=htcondor, slurm=slurm, flux=flux, pbs=pbs, lsf=lsf, sge=sge)  # noqa: C408
# Each with the variables that it sets.
_MPI_LAUNCHERS: dict[Provider, str] = {
    ranks.open_mpi: r"OMPI_COMM_WORLD_.*|OMPI_MCA_ess_base_jobid|PMIX_NAMESPACE",
    ranks.pals: r"PALS_.*",
    ranks.pmi: r"PMI_.*",
    ranks.pmix: r"PMIX_(RANK|NAMESPACE)",
}
_OF_TORCHRUN = r"(LOCAL_|NODE_)?RANK|TORCHELASTIC_.*"


def detect(environ: Mapping[str, str], descent: Descent | None = None) -> Placement:
    """Raises when a provider's variables are only half there: one quiet node would waste the rest."""
    if on_azure := azureml.detect(environ):
        return _in_job(on_azure, slurm, environ) if slurm.in_job(environ) else on_azure
    descent = descent or Descent.ours()
    scheduler = _innermost(environ, descent)
    if rank := _launched(environ, descent):
        return _in_job(rank, scheduler, environ) if scheduler else rank
    try:
        job = scheduler and scheduler.detect(environ)
    except RayrigError:
        if scheduler is not slurm and (by_hand := ranks.torchrun(environ)):  # as the remedy may have been
            return by_hand
        raise
    if not (scheduler and job):
        return ranks.torchrun(environ) or ranks.indexed_job(environ) or Placement()
    if _may_be_a_rank(job, descent) and (by_hand := ranks.torchrun(environ)):
        return _in_job(by_hand, scheduler, environ)
    return job


def own_host(environ: Mapping[str, str]) -> tuple[str, Grant] | None:
    """What a scheduler calls this host and grants there, if it started the process."""
    name = slurm.this_node(environ)
    return (name, slurm.grant(environ)) if name and _innermost(environ, Descent.ours()) is slurm else None


def without_ranks(environ: Mapping[str, str]) -> dict[str, str | None]:
    """The changes that keep libraries in tasks from taking themselves for MPI or torchrun ranks."""
    names = [name for name in environ if RANK_VARIABLES.fullmatch(name)]
    if "RANK" in environ:
        names += ["MASTER_ADDR", "MASTER_PORT"]
    if pbs.has_set_threads(environ):
        names.append("OMP_NUM_THREADS")
    return dict.fromkeys(names)


def of_the_fabric(environ: Mapping[str, str]) -> dict[str, str]:
    """The variables with a step's key to a Slingshot network."""
    return {name: value for name, value in environ.items() if name.startswith("SLINGSHOT_")}


def _innermost(environ: Mapping[str, str], descent: Descent) -> _Scheduler | None:
    """A job inherits the variables of the one that it was submitted from, which is on other hosts as a rule."""

    def is_elsewhere(scheduler: _Scheduler) -> bool:
        with contextlib.suppress(RayrigError):
            if job := scheduler.detect(environ):
                return bool(job.hosts) and not any(same_host(host, host_name()) for host in job.hosts)
        return True

    present = {name: it for name, it in _SCHEDULERS.items() if it.in_job(environ)}
    if descent.scheduler in present:
        return present[descent.scheduler]
    return min(present.values(), key=is_elsewhere) if len(present) > 1 else next(iter(present.values()), None)


def _launched(environ: Mapping[str, str], descent: Descent) -> Placement | None:
    """Our rank, by the nearest launcher. With none between us and a scheduler's daemon, the variables are inherited."""
    heights = {it: descent.launcher_of(names) for it, names in {**_MPI_LAUNCHERS, ranks.torchrun: _OF_TORCHRUN}.items()}
    # MPICH hands on whatever it has inherited, so at its height the others' variables are not their launchers'.
    is_hydra = ranks.HYDRA_ADDRESS in environ
    seen = sorted((it for it in heights if heights[it]), key=lambda it: (heights[it], is_hydra and it is not ranks.pmi))
    seen += [ranks.pmi] * is_hydra
    if descent.may_hide_a_launcher or not (descent.scheduler and _SCHEDULERS[descent.scheduler].in_job(environ)):
        seen += [ranks.torchrun] * ("TORCHELASTIC_RUN_ID" in environ) + [*_MPI_LAUNCHERS]
    for launcher in seen:
        if placement := launcher(environ):
            # A wrapper may restate its rank, so that the ranks meet at MASTER_ADDR.
            is_restated = (environ.get("RANK"), environ.get("WORLD_SIZE")) == (str(placement.rank), str(placement.size))
            is_restated &= "MASTER_ADDR" in environ and not descent.had(heights[launcher], "RANK")
            return ranks.torchrun(environ) if is_restated else placement
    return None


def _may_be_a_rank(job: Placement, descent: Descent) -> bool:
    """Whether RANK, which no launcher has set, can be meant for us. A job's script exports it for other tools."""
    if job.rank is not None:
        return job.size == 1
    is_on_first = same_host(job.hosts[0], host_name())
    return not descent.scheduler and (descent.is_over_ssh or (not is_on_first and job.provider != "slurm"))


def _in_job(rank: Placement, scheduler: _Scheduler, environ: Mapping[str, str]) -> Placement:
    """A launcher's rank, with what its job has. Outside Slurm only the head asks, and it tells the others."""
    job = None
    if scheduler is slurm:
        # Without the launcher's hint of the head: a Slurm job has a shared home, which is the safer way to meet.
        job = slurm.whole_job(environ)
        rank = replace(rank, key=f"{job.key}/{rank.key}", head_hint=None)
    elif rank.rank == 0:
        with contextlib.suppress(RayrigError):  # its host file may be on another host
            job = scheduler.detect(environ)
    if not job:
        return rank
    return replace(
        job,
        provider=rank.provider,
        key=rank.key,
        rank=rank.rank,
        size=rank.size,
        hosts=rank.hosts,
        head_hint=rank.head_hint,
        grant=replace(job.grant, unbind=rank.grant.unbind),
        notices=rank.notices or job.notices,
    )
