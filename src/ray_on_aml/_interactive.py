"""A cluster for a notebook: from the script's arguments to a session."""

import dataclasses
from collections.abc import Mapping
from importlib import import_module
from typing import Any

from ray_on_aml import _ray_init, _translation
from rayrig._base.errors import RayrigError
from rayrig._base.host.threads import Apart
from rayrig._base.say import warn
from rayrig._base.settings import Settings, resolve
from rayrig._launchers import azureml
from rayrig._providers.azureml import submission, usual_ports, workspace
from rayrig._providers.azureml.recipe import BUILD_SETTINGS
from rayrig._providers.azureml.vetting import UninstallableError
from rayrig._run.launch import Launch
from rayrig._session import session as sessions


class Planned:
    def __init__(self, given: Mapping[str, Any], *, is_newer: bool) -> None:
        """All that can be refused is refused here, before an earlier cluster is ended or anything is sent."""
        for name in {"master_ip_env_name", "world_rank_env_name"} & given.keys():
            warn(f"{name} has no effect outside a job")
        ours = _with_one_environment(_translation.for_interactive(given, is_newer=is_newer), given)
        workers, head = (
            resolve(ours | _translation.from_ray_start(given.get(argument, ""), argument), "up")
            for argument in ("ray_start_worker_args", "ray_start_head_args")
        )
        self._workers = workers
        self._leaves_dialling_to_the_script = is_newer and not workers.head_here
        try:
            self._job = submission.AzureJob(Launch.new(workers, owned=True), head)
        except UninstallableError as error:
            lines = [f"In the script, write {line}" for line in _translation.corrected_arguments(given, error.fixes)]
            raise RayrigError(error.message, "\n".join([*lines, error.remedy]), status=error.status) from None

    def start(self, ray_options: dict[str, Any]) -> sessions.Session:
        settings = self._workers
        if settings.head_here:  # only now, when the earlier cluster has given up its port
            head = dataclasses.replace(self._job.head_settings, client=True)
            self._job.head_settings = usual_ports.with_dashboard(head)
        started = azureml.plan_of(self._job, None).start()
        options = None if self._leaves_dialling_to_the_script else ray_options
        session = sessions.connected(started, settings, options, owner=True)
        try:
            self._answer_on_the_usual_port(session)
        except BaseException:
            session.close()
            raise
        return session

    def _answer_on_the_usual_port(self, session: sessions.Session) -> None:
        record, undo = session.record, session.undo
        assert record.ray_address
        host = record.ray_address.rpartition(":")[0]
        undo.enter_context(_ray_init.redirected(import_module("ray"), host, session.address))
        if self._workers.head_here and record.client_port and not self._workers.ports:
            serving = Apart(usual_ports.serve_client(host, record.client_port))
            undo.callback(serving.cancel)


def _with_one_environment(ours: dict[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """As in 0.2.4, an environment that exists wins over packages, and for one that does not they are used."""
    if "environment" not in ours:
        return ours
    if isinstance(ours["environment"], str) and not _is_registered(resolve(ours)):
        warn(f"there is no environment {ours['environment']}, so an unnamed one is built")
        return {name: value for name, value in ours.items() if name != "environment"}
    if unused := [name for name in given if name.endswith(("_packages", "_dep", "_image", "_support")) and given[name]]:
        warn(f"{', '.join(unused)}: no effect beside environment")
    return {name: value for name, value in ours.items() if name not in BUILD_SETTINGS}


def _is_registered(settings: Settings) -> bool:
    try:
        submission.registered_environment(workspace.from_settings(settings), settings.environment or "")
    except workspace.NotFoundError:
        return False
    return True
