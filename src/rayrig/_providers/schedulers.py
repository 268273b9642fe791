"""Schedulers as seen from outside a job. Inside one, `allocation` knows them."""

from rayrig._providers.protocol import Scheduler


def named(name: str | None) -> Scheduler | None:
    """By its value for --on. Each is imported late: the Azure SDK alone takes two seconds."""
    if name == "slurm":
        from rayrig._providers.slurm.scheduler import Slurm

        return Slurm()
    if name == "pbs":
        from rayrig._providers.pbs.scheduler import Pbs

        return Pbs()
    if name == "sge":
        from rayrig._providers.sge.scheduler import GridEngine

        return GridEngine()
    if name == "azureml":
        from rayrig._providers.azureml.scheduler import AzureML

        return AzureML()
    return None
