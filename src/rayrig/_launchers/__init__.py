"""What obtains nodes. Either we start the agents ourselves, or a scheduler does. `--dry-run` prints the very plan."""

from msgspec.structs import replace

from rayrig._launchers.plan import Plan, Started
from rayrig._providers import schedulers
from rayrig._run.launch import Launch
from rayrig._run.record import ClusterRecord

__all__ = ["Plan", "Started", "plan_for"]


def plan_for(launch: Launch, cluster: ClusterRecord | None = None) -> Plan:
    """`cluster`: the one that the launch joins."""
    from rayrig._launchers import containers
    from rayrig._launchers.preparing import Prepared

    containers.check_command(launch.command)
    if launch.settings.on == "azureml":  # where the service builds the environment
        from rayrig._providers.azureml.requirements import as_packages

        return _plan_for(replace(launch, settings=as_packages(launch.settings)), cluster)
    return Prepared(launch, lambda launch: _plan_for(launch, cluster))


def _plan_for(launch: Launch, cluster: ClusterRecord | None) -> Plan:
    from rayrig._launchers import here, ssh, submitted

    if launch.settings.on == "azureml" and (cluster or launch.settings.head_here):
        from rayrig._launchers import azureml

        return azureml.plan(launch, cluster)
    if scheduler := schedulers.named(launch.settings.on):
        return submitted.Submitted(launch, scheduler)
    return (ssh.plan if launch.settings.on == "ssh" else here.plan)(launch, cluster)
