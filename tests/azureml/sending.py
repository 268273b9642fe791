"""For tests in which no rank runs: the stand-in's jobs do as each test says."""

from types import SimpleNamespace

from azure.core.credentials import AccessToken
from azureml.standin.service import token_of

from rayrig._base.settings import resolve
from rayrig._launchers import plan_for
from rayrig._run.launch import Launch


def planned(command=("true",), **settings):
    return plan_for(Launch.new(resolve({"on": "azureml", "compute": "cpu", **settings}), command=command))


def sent(azure, **settings):
    return azure.jobs[planned(**settings).start(wait=False).record.route.job_id]


def ending(status, log="", error=None, exit_status=None):
    def play(job):
        job.log().write_text(log)
        if exit_status is not None:
            job.set_tag("rayrig.exit", str(exit_status))
        job.end(status, error)

    return play


def credential(user):
    return SimpleNamespace(get_token=lambda *_, **__: AccessToken(token_of(user), 4102444800))
