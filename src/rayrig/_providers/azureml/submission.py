"""One job, from the settings to its submission. All that can be checked is checked before anything is sent."""

import contextlib
import copy
import dataclasses
import io
import math
import os
import re
import shlex
import sys
import time
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from rayrig._base.errors import USAGE_STATUS, RayrigError
from rayrig._base.say import progress
from rayrig._base.settings import Settings, options_of
from rayrig._base.settings.azureml import MOST_MOUNTS, AzureMLSettings, object_behind
from rayrig._base.units import GIB, MIB, count, format_duration, format_size
from rayrig._providers.azureml import extras, mounts, recipe, sdk, upload, vetting, workspace
from rayrig._providers.azureml.compute import Compute
from rayrig._providers.azureml.keys import KeyPair, seal
from rayrig._providers.azureml.manifest import (
    ENV_TAG,
    FOLDER,
    GAVE_UP_TAG,
    KIND_TAG,
    PRIVATE_KEY,
    Manifest,
    Notice,
    notice_in,
)
from rayrig._providers.azureml.run import Run, route_to
from rayrig._providers.azureml.usual_ports import SPARE_CLIENT
from rayrig._providers.protocol import Submission
from rayrig._ray import environment
from rayrig._run.job import JobState
from rayrig._run.launch import Launch

DEFAULT_NODES = 5
DEFAULT_BATCH_TIME = 24 * 3600
_DEFAULT_SHM = 48 * GIB
_SPARE_SECONDS = 300  # Azure ML's limit comes after ours, which ends a job in good order
_TYPED_PATH = re.compile(r"(?:(uri_file|uri_folder|mltable):)?(.*)")
_REMOTE_PATH = re.compile(r"azureml:.+|\w+://.+")


class AzureJob(Submission):
    """One Azure ML command job, checked and ready to be submitted."""

    def __init__(self, launch: Launch, head: Settings | None = None) -> None:
        """`head`: the head's settings, where they differ from the workers'."""
        self.launch, self.name = launch, launch.name
        self.nodes = launch.settings.nodes or DEFAULT_NODES
        self.has_head = not (launch.joins or launch.settings.head_here)
        self.is_batch = bool(launch.command) and self.has_head
        limit = float(launch.seconds_allowed or DEFAULT_BATCH_TIME)
        settings = self.settings = dataclasses.replace(launch.settings, time=limit)
        self.head_settings = dataclasses.replace(head or self._head_by_default(), time=limit)
        self.timeout = math.ceil(limit + 2 * settings.start_timeout + _SPARE_SECONDS)
        self.queue_seconds, self.parting_seconds = settings.queue_timeout, 300 if settings.outputs else 5
        self.keys, self._env_key, self._env_sent_to = KeyPair(), os.urandom(32), ""
        self.outside_head: Notice | None = None
        self._check()
        self._inputs = {name: _input(name, given) for name, given in settings.inputs.items()}
        self._outputs = {name: _output(name, given) for name, given in settings.outputs.items()}
        for name, mount in (self._inputs | self._outputs).items():
            _keep_secrets_out(name, str(mount.path or ""))
        self._folder = Path(settings.code) if settings.code else Path.cwd() if launch.command else None
        ignoring = self._folder and sdk.get_ignore_file(self._folder)
        self._files = upload.chosen_files(self._folder, ignoring.is_file_excluded) if self._folder and ignoring else []
        self._workspace = workspace.from_settings(settings)
        self._compute = Compute(self._workspace, settings, self.nodes)
        self._vendor = recipe.vendor_of(self._compute.vm_size)
        self._recipe = None if settings.environment else self._new_recipe()
        self._environment = self._chosen_environment()
        self.run = Run.of(self._workspace, f"rayrig-{self.name.replace('.', '-')[:50]}-{launch.id[-8:]}")
        self.route = route_to(self._workspace, None, **self._route_details())

    def describe(self) -> str:
        head = "the job's first node" if self.has_head else self.name if self.launch.joins else "this machine"
        built, size = self._recipe, sum(path.stat().st_size for path in self._files)
        code = f"{self._folder} ({count(len(self._files), 'file')}, {format_size(size)}) and " if self._folder else ""
        rows = [
            ("cluster", f"{self.name}, whose head is {head}"),
            ("workspace", f"{self._workspace.address.name}, experiment {self.settings.experiment}"),
            ("compute", self._compute.describe()),
            ("image", built.image if built else getattr(self._environment, "name", self._environment)),
            *([("conda", shlex.join(built.conda)), ("pip", shlex.join(built.pip))] if built else []),
            ("upload", f"{code}rayrig"),
            *(
                ("mount", f"{name}={it.path or '(a new folder)'}")
                for name, it in (self._inputs | self._outputs).items()
            ),
            ("limits", f"shm_size {self._shm_size}; Azure ML ends the job after {format_duration(self.timeout)}"),
            ("then", shlex.join(self.launch.command) or "stay"),
        ]
        return "\n".join(f"{label + ':':<11} {text}" for label, text in rows)

    def submit(self) -> str:
        self._compute.create_if_missing()
        progress("uploading")
        with upload.staged(self._folder, self._files, self._manifest()) as code:
            unsent, self.route = self.route, replace(self.route, job_id=self.run.name)
            try:
                self.run.job = self._workspace.call("submit the job", self._submit, code)
            except RayrigError as error:
                self.route = self.route if isinstance(error, workspace.UnavailableError) else unsent
                raise
            except BaseException:
                time.sleep(1)  # a request that was interrupted may still be on its way
                raise
        size, limit = f"{count(self.nodes, 'node')} of {self._compute.name}", format_duration(self.settings.time or 0)
        return f"submitted {self.name}: {size}, for {limit} at most\n{self.run.portal}"

    def tend(self) -> bool:
        """What fails for a passing reason is tried again at the next look, since an error would cancel the job."""
        run, head = self.run, notice_in(self.run.tags)
        has_env = bool(self.settings.env and self.has_head)
        with contextlib.suppress(workspace.SignInError, workspace.UnavailableError):
            if has_env and head and head.public_key != self._env_sent_to and not run.is_ending:
                run.set_tag(ENV_TAG, seal(self.keys.shared_with(head.public_key, "env"), self._env_key))
                self._env_sent_to = head.public_key
            # Ranks that the head never met do not hear of its end, and are paid for while they wait.
            if run.tags.get(GAVE_UP_TAG) and not run.is_ending:
                run.cancel()
        return has_env and not self._env_sent_to

    def explain(self, job: JobState, *, has_shown_output: bool) -> str:
        return self.run.explain(without_rank_0=has_shown_output)

    def _route_details(self) -> dict[str, str]:
        if not self.has_head:
            return {}
        is_client_spare = not (self.is_batch or self.head_settings.client)
        return {PRIVATE_KEY: self.keys.private, **({SPARE_CLIENT: "yes"} if is_client_spare else {})}

    def _head_by_default(self) -> Settings:
        """The sizes are those of the job's nodes, which this machine need not have."""
        if self.has_head:
            return self.settings
        return dataclasses.replace(self.settings, cpus=None, gpus=None, memory=None, object_store=None, resources={})

    def _check(self) -> None:
        settings = self.settings
        if (settings.min_nodes or 0) > self.nodes:
            raise _refusal(f"--min-nodes {settings.min_nodes} is more than the job's {self.nodes} nodes")
        if settings.object_store and settings.object_store > (settings.shm_size or _DEFAULT_SHM):
            raise _refusal(f"--object-store does not fit into /dev/shm ({self._shm_size})", "Raise --shm-size.")
        built = [name for name in recipe.BUILD_SETTINGS if getattr(settings, name)]
        if settings.environment and built:
            raise _refusal(f"--environment is used as it is, so --{built[0].replace('_', '-')} cannot change it")
        if len(self._mounts) > MOST_MOUNTS:
            raise _refusal(f"a job can have {MOST_MOUNTS} inputs and outputs at most")
        if twice := settings.inputs.keys() & settings.outputs.keys():
            raise _refusal(f"{min(twice)} names both an input and an output")
        used = {name for word in self.launch.command for name in mounts.PLACEHOLDER.findall(word)}
        if unknown := used - {*self._mounts}:
            raise _refusal(f"the command uses ${{{{{min(unknown)}}}}}, which is not among --inputs and --outputs")

    @property
    def _mounts(self) -> tuple[str, ...]:
        return tuple(f"{kind}.{name}" for kind in ("inputs", "outputs") for name in getattr(self.settings, kind))

    @property
    def _shm_size(self) -> str:
        size = self.settings.shm_size or _DEFAULT_SHM
        return f"{size // GIB}g" if size % GIB == 0 else f"{math.ceil(size / MIB)}m"

    def _new_recipe(self) -> recipe.Recipe:
        made = recipe.recipe(self.settings, self._vendor, connects=not self.is_batch)
        return vetting.vetted(made) if self.settings.check_packages else made

    def _chosen_environment(self) -> Any:
        if self._recipe:
            return sdk.Environment(image=self._recipe.image, conda_file=self._recipe.conda_file)
        given = object_behind(self.settings.environment)
        if isinstance(given, sdk.Environment):
            return given
        # One of SDK v1 can be used only by the name that it is registered under.
        text = f"{given.name}:{given.version or ''}" if given else self.settings.environment or ""
        return registered_environment(self._workspace, text)

    def _manifest(self) -> Manifest:
        env = self.settings.env if self.has_head else {}  # else the token server is ours, and hands them out
        serves_client = self.head_settings.client or not self.is_batch
        ours = {"Ray": environment.ray_version(), "Python": "{}.{}".format(*sys.version_info)}
        command = self.launch.command if self.has_head else ()
        return Manifest(
            launch=replace(self.launch, settings=_for_nodes(self.settings), command=command),
            head_settings=_for_nodes(dataclasses.replace(self.head_settings, client=serves_client)),
            job=self.run.name,
            nodes=self.nodes,
            public_key=self.keys.public,
            outside_head=self.outside_head,
            sealed_env=seal(self._env_key, msgspec.json.encode(env)) if env else None,
            mounts=self._mounts,
            versions={} if self.is_batch else ours,
            requirements=tuple(line for line in extras.requirements(ours["Ray"]) if ";" not in line),
            prefix=None if self.is_batch else sys.prefix,
        )

    def _submit(self, code: Path) -> Any:
        """None of the user's text is in the command, where a shell and Azure ML would both rewrite it."""
        definition = sdk.command(
            name=self.run.name,
            display_name=self.name,
            experiment_name=self.settings.experiment,
            tags={self._workspace.owner_tag: workspace.this_login(), KIND_TAG: self._kind},
            code=str(code),
            command=" ".join([f"python {FOLDER}/boot.py", *(f'"${{{{{name}}}}}"' for name in self._mounts)]),
            environment=self._environment,
            environment_variables={"PYTHONUNBUFFERED": "1"},
            inputs=copy.deepcopy(self._inputs),  # the SDK rewrites their paths
            outputs=copy.deepcopy(self._outputs),
            compute=self._compute.name,
            instance_count=self.nodes,
            distribution={"type": "pytorch", "process_count_per_instance": 1} if self.nodes > 1 else None,
            shm_size=self._shm_size,
            docker_args="--device=/dev/kfd --device=/dev/dri" if self._vendor == "amd" else None,
            timeout=self.timeout,
        )
        with contextlib.redirect_stderr(io.StringIO()):  # it prints a colour code and blank lines for each upload
            return self._workspace.client.jobs.create_or_update(definition)

    @property
    def _kind(self) -> str:
        return "batch" if self.launch.command else "interactive" if self.launch.owned else "staying"


def registered_environment(place: workspace.Workspace, text: str) -> str:
    """With its version. Raises NotFoundError."""
    if "/" in text or text.removeprefix("azureml:").startswith("AzureML-"):  # a registry's, or a curated one
        return text
    name, version = re.split("[:@]", text.removeprefix("azureml:") + ":")[:2]
    which = {"version": version} if version not in ("", "latest") else {"label": "latest"}
    found = place.call(f"find the environment {name}", place.client.environments.get, name, **which)
    return f"{name}:{found.version}"


def _for_nodes(settings: Settings) -> Settings:
    submitters = {name: option.default for name, option in options_of(AzureMLSettings).items()}
    return dataclasses.replace(settings, **submitters, env={})


def _input(name: str, given: str) -> Any:
    if made := object_behind(given):
        return made
    kind, path = _typed(given)
    if not _REMOTE_PATH.fullmatch(path):
        if not (path and os.path.exists(path := os.path.expanduser(path))):
            raise _refusal(f"the input {name} is {path!r}, which is neither here nor an address such as azureml:NAME:1")
        kind, path = kind or ("uri_file" if os.path.isfile(path) else None), os.path.abspath(path)
    return sdk.Input(type=kind or "uri_folder", path=path, mode="ro_mount")


def _output(name: str, given: str) -> Any:
    if made := object_behind(given):
        return made
    kind, path = _typed(given)
    if path and not _REMOTE_PATH.fullmatch(path):
        raise _refusal(f"the output {name} is {path!r}, and not an address such as azureml://datastores/NAME/paths/DIR")
    return sdk.Output(type=kind or "uri_folder", path=path or None, mode="rw_mount")


def _typed(given: str) -> tuple[str | None, str]:
    match = _TYPED_PATH.fullmatch(given)
    assert match
    return match[1], match[2]


def _keep_secrets_out(name: str, path: str) -> None:
    if recipe.SECRET_IN_URL.search(path):
        problem = f"the address of {name} holds a signature or password, and the whole workspace can read a job"
        raise _refusal(problem, "Use a datastore.")
    if os.path.exists(path):
        upload.check_input_itself(name, Path(os.path.abspath(path)))
    if os.path.isdir(path):
        folder = Path(path).resolve()
        upload.check_input(name, folder, sdk.get_ignore_file(folder).is_file_excluded)


def _refusal(message: str, remedy: str = "") -> RayrigError:
    return RayrigError(message, remedy, status=USAGE_STATUS)
