"""What comes before any plan is carried out: a look at the command, the job's packages, and its forwarded ports."""

import contextlib
import dataclasses
import os
import re
from collections.abc import Callable

from msgspec.structs import replace

from rayrig._base.errors import USAGE_STATUS, RayrigError, did_you_mean
from rayrig._base.host import entered
from rayrig._base.say import say, warn
from rayrig._base.settings.option import BATCH
from rayrig._launchers.plan import Plan, Started
from rayrig._run.launch import Launch


class Prepared:
    """A plan that is made once the environment for it has been built. A dry run builds nothing."""

    def __init__(self, launch: Launch, plan: Callable[[Launch], Plan]) -> None:
        self._launch, self._plan = launch, plan

    def describe(self) -> str:
        launch, settings = self._launch, self._launch.settings
        if settings.requirements:
            say(f"would first build an environment for {os.path.basename(settings.requirements)}, unless there is one")
            settings = dataclasses.replace(settings, requirements=f"ENVIRONMENT/{entered.SCRIPT}", python=None)
        return self._plan(replace(launch, settings=settings)).describe()

    def run(self) -> int:
        with contextlib.ExitStack() as held:
            if ports := self._launch.settings.forward:
                from rayrig._monitor import forwards

                held.enter_context(forwards.to_run(self._launch.name, self._launch.id, ports))
            return self._plan(prepared(self._launch)).run()

    def start(self, *, wait: bool = True) -> Started:
        warn_of_ports(self._launch)
        return self._plan(prepared(self._launch)).start(wait=wait)


def prepared(launch: Launch) -> Launch:
    _check_the_script(launch)
    if not launch.settings.requirements or launch.settings.on == "azureml":
        return launch
    from rayrig._packages.store import with_environment

    return replace(launch, settings=with_environment(launch.settings))


def warn_of_ports(launch: Launch) -> None:
    if ports := " ".join(launch.settings.forward):
        warn(f"nothing forwards ports for a detached job; `rayrig forward {launch.name} {ports}` does")


def _check_the_script(launch: Launch) -> None:
    """A typing error should not wait in a queue. Lines of setup and a container may have other files."""
    settings, (program, script, *_) = launch.settings, (*launch.command, "", "")
    may_change_folder = re.search(r"\b(cd|pushd|git|cp|ln|tar)\b", " ".join(settings.setup)) or re.search(
        r"--[pc]wd|docker|podman", settings.wrap or ""
    )
    is_a_script = re.fullmatch(r"(python[\d.]*|bash|sh)", os.path.basename(program)) and re.fullmatch(
        r"\w.*\.(py|sh)", script
    )
    if settings.on in BATCH and is_a_script and not may_change_folder and not os.path.lexists(script):
        folder, name = os.path.split(script)
        hint = did_you_mean(name, os.listdir(folder or ".")) if os.path.isdir(folder or ".") else ""
        raise RayrigError(f"there is no {script} in {os.getcwd()}", hint, status=USAGE_STATUS)
