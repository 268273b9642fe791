"""One node of a job that we submitted: it gets the token, and then is an agent like any other."""

import asyncio
import contextlib
import dataclasses
import os
import platform
import shutil
import sys
from collections.abc import Callable, Coroutine, Iterator, Sequence
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from rayrig._agent import supervisor
from rayrig._agent.process.console import Console
from rayrig._base.errors import RayrigError
from rayrig._base.host import network
from rayrig._base.host.threads import pauses
from rayrig._base.log import passed_over
from rayrig._base.model.failure import CLUSTER_FAILED
from rayrig._base.settings import Settings
from rayrig._providers import allocation
from rayrig._providers.azureml import mounts, token_server, usual_ports
from rayrig._providers.azureml.keys import KeyPair, unseal
from rayrig._providers.azureml.manifest import (
    ENV_TAG,
    EXIT_TAG,
    GAVE_UP_TAG,
    HEAD_TAG,
    Manifest,
    Notice,
    contact_of,
    notice_in,
    tags_for,
)
from rayrig._providers.azureml.tracking import Tracking
from rayrig._ray import environment
from rayrig._run import records
from rayrig._run.agent_spec import AgentSpec
from rayrig._run.launch import Launch
from rayrig._run.record import Attempt, Route
from rayrig._transport.stdio.messages import Event, Listening, Ready

Found = TypeVar("Found")
KEPT_LOGS = "logs/rayrig"  # Azure ML stores a job's `logs` folder
_PARTING_SECONDS = 15


class JobConsole(Console):
    """The console of an agent in an Azure ML job. That joins stdout and stderr, so our lines carry a mark."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._serving: list[asyncio.Task[None]] = []
        self.on_listening: Callable[[], None] = lambda: None

    def say(self, text: str) -> None:
        first, *rest = text.splitlines() or [""]
        for line in (first, *(f"  {line}" for line in rest)):
            super().say(line)

    def emit(self, event: Event) -> None:
        if isinstance(event, Listening):
            self.on_listening()
        record = event.record if isinstance(event, Ready) else None
        if record and record.ray_address and record.client_port and not self._settings.ports:
            host = record.ray_address.rpartition(":")[0]
            self.serve(usual_ports.serve_client(host, record.client_port))

    def serve(self, work: Coroutine[Any, Any, None]) -> None:
        """On the agent's loop."""
        self._serving.append(asyncio.create_task(work))


def main(manifest_json: bytes, paths: Sequence[str]) -> int:
    manifest = msgspec.json.decode(manifest_json, type=Manifest)
    try:
        with _python_also_at(manifest.prefix), mounts.linked(manifest.job, manifest.mounts, paths) as links:
            return _Node(manifest, links).run()
    except RayrigError as error:
        return _failed(manifest, error)


@contextlib.contextmanager
def _python_also_at(prefix: str | None) -> Iterator[None]:
    """Spark's executors look for Python and their JARs where the driver has them."""
    with contextlib.ExitStack() as undo:
        if prefix:
            with passed_over(OSError):  # the image has that path, or we may not make it
                os.makedirs(os.path.dirname(prefix), exist_ok=True)
                os.symlink(sys.prefix, prefix)
                undo.callback(os.unlink, prefix)
        yield


def _failed(manifest: Manifest, error: RayrigError) -> int:
    JobConsole(manifest.launch.settings).say(f"error: {network.host_name()}: {error}")
    return CLUSTER_FAILED


class _Node:
    """Gets this node's part and the cluster's token from the job, and then runs an agent."""

    def __init__(self, manifest: Manifest, links: dict[str, str]) -> None:
        self._manifest, self._links = manifest, links
        self._tracking = Tracking.of_this_job(os.environ)
        self._console = JobConsole(manifest.launch.settings)
        self._placement = replace(allocation.detect(os.environ), notices=())
        if self._placement.size != manifest.nodes:
            raise RayrigError(f"the job has {self._placement.size} ranks, and {manifest.nodes} were asked for")
        self._common = AgentSpec.of(
            manifest.launch, "worker", placement=self._placement, environ=mounts.as_variables(links)
        )

    def run(self) -> int:
        if self._placement.rank or self._manifest.outside_head:
            return self._work()
        try:
            status, record = self._lead(), records.load(self._common.name)
        except RayrigError as error:
            status, record = _failed(self._manifest, error), None
        with passed_over(OSError):
            shutil.copytree(records.folder_of(self._common.name) / "logs", KEPT_LOGS, dirs_exist_ok=True)
            self._console.say(f"Ray's logs are stored with the job, in {KEPT_LOGS}")
        attempts = record.attempts if record else [Attempt(reason="not-started" if status == CLUSTER_FAILED else None)]
        gave_up = attempts[-1].reason == "not-started"
        with passed_over(RayrigError):  # the status matters more
            for key, value in tags_for(attempts).items():
                self._tracking.set_tag(key, value)
        with passed_over(RayrigError):
            self._tracking.set_tag(GAVE_UP_TAG if gave_up else EXIT_TAG, str(status))
        return status

    def _lead(self) -> int:
        manifest, settings, keys = self._manifest, self._manifest.head_settings, KeyPair()
        self._check_versions()
        if self._tracking.tags().get(HEAD_TAG):
            if not manifest.launch.command:  # nobody would know the new token, and the nodes would idle
                raise RayrigError("Azure ML has restarted the job, and a cluster cannot be resumed")
            self._tracking.set_tag(EXIT_TAG, "restarted")
        server = token_server.TokenServer(keys, settings)
        self._tracking.set_tag(HEAD_TAG, msgspec.json.encode(server.notice).decode())
        contact, env = contact_of(manifest.job, server.notice, keys, manifest.public_key), self._receive_env(keys)
        invitation = token_server.Invitation(contact=contact, env=env)
        self._console.on_listening = lambda: self._console.serve(server.serve(invitation, self._tracking))
        settings = dataclasses.replace(settings, env=env, logs=settings.logs and os.path.abspath(KEPT_LOGS))
        if manifest.launch.owned:  # the notebook's tunnel takes the same number
            settings = usual_ports.with_dashboard(settings)
        command = mounts.filled_in(manifest.launch.command, self._links)
        launch = Launch.new(settings, manifest.launch.name, command=command, owned=manifest.launch.owned)
        record = records.new(launch, "azureml", route=Route(job_id=manifest.job), mounts=mounts.by_name(self._links))
        spec = AgentSpec.of(launch, placement=self._placement, environ=self._common.environ)
        return supervisor.supervise(replace(spec, contact=contact, record=record), self._console)

    def _work(self) -> int:
        manifest, settings = self._manifest, self._common.settings
        calling = token_server.call(self._find_head, self._tracking.credential, self._links, settings.start_timeout)
        invitation = asyncio.run(calling)
        settings = dataclasses.replace(settings, env=invitation.env)
        spec = replace(self._common, settings=settings, contact=invitation.contact, command=())
        status = supervisor.supervise(spec, self._console)
        if manifest.launch.command:  # our exit may make Azure ML kill rank 0, which has yet to report
            with passed_over(RayrigError):
                _poll(self._has_head_reported, _PARTING_SECONDS)
        return status

    def _has_head_reported(self) -> bool:
        tags = self._tracking.tags()
        return GAVE_UP_TAG in tags or tags.get(EXIT_TAG, "").isdecimal()

    def _find_head(self) -> Notice | None:
        """It takes its time, since all nodes ask one service."""
        return self._manifest.outside_head or _poll(self._notice, min(10, self._common.settings.start_timeout))

    def _notice(self) -> Notice | None:
        tags = self._tracking.tags()
        if GAVE_UP_TAG in tags:
            raise RayrigError("the head has ended", "The log of rank 0 says why.")
        return notice_in(tags)

    def _receive_env(self, keys: KeyPair) -> dict[str, str]:
        """The values may be secrets, so the submitter sends their key only once it knows ours."""
        if not (sealed := self._manifest.sealed_env):
            return {}

        def opened() -> bytes | None:
            try:
                key = unseal(keys.shared_with(self._manifest.public_key, "env"), self._tracking.tags().get(ENV_TAG, ""))
                return unseal(key, sealed)
            except ValueError:  # not there yet, or from before a restart
                return None

        if not (env := _poll(opened, self._manifest.launch.settings.start_timeout)):
            raise RayrigError("the values of --env never came", "The submitter must stay until the job has started.")
        return msgspec.json.decode(env, type=dict[str, str])

    def _check_versions(self) -> None:
        here = {"Ray": environment.ray_version(), "Python": "{}.{}".format(*sys.version_info)}
        if any(here[name] != version for name, version in self._manifest.versions.items()):
            theirs = " and ".join(f"{name} {version}" for name, version in self._manifest.versions.items())
            raise RayrigError(
                f"this environment has Ray {here['Ray']} and Python {platform.python_version()}, "
                f"and the program that wants to connect has {theirs}",
                "Make them equal, or leave out --environment.",
            )


def _poll(look: Callable[[], Found], seconds: float) -> Found | None:
    return next((found for _ in pauses(seconds) if (found := look())), None)
