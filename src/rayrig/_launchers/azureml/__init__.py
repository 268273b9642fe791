"""`--on azureml`: a command job whose nodes form a cluster, or join a head that is outside the job.

`boot` and `node` run on the job's nodes, and never import the Azure SDK. So this file imports it late.
"""

from rayrig._launchers.job import Job, Plan
from rayrig._model.record import ClusterRecord
from rayrig._settings import Settings


def plan(job: Job, head: Settings | None = None) -> Plan:
    """`head`: the head's settings, where they differ from the workers'."""
    from rayrig._launchers.azureml.head_in_job import HeadInJob
    from rayrig._launchers.azureml.head_outside import HeadHere, Joining
    from rayrig._launchers.azureml.submission import Submission

    kind = Joining if job.joins else HeadHere if job.settings.head_here else HeadInJob
    return kind(Submission(job, head))


def job_state(record: ClusterRecord) -> str | None:
    """Azure ML's word for it; None once the job is over. A record that nobody follows is brought up to date."""
    from rayrig._launchers.azureml import recorded

    return recorded.catch_up(record)


def cancel(record: ClusterRecord) -> None:
    from rayrig._launchers.azureml import recorded

    recorded.run_of(record).cancel()


def strays(settings: Settings) -> list[ClusterRecord]:
    from rayrig._launchers.azureml import recorded

    return recorded.strays(settings)
