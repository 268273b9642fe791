"""What the jobs of all batch schedulers share: a script that holds the launch, and what travels with it."""

import dataclasses
import os
import re
import shlex
import signal
from abc import abstractmethod
from collections.abc import Iterable

from msgspec.structs import replace

from rayrig._base.errors import RayrigError
from rayrig._base.host import entered, files, origin
from rayrig._providers.protocol import Submission
from rayrig._providers.variables import RANK_VARIABLES
from rayrig._run import records
from rayrig._run.job import JobState
from rayrig._run.launch import Launch
from rayrig._run.outcome import ENDING_SIGNALS
from rayrig._run.record import Route
from rayrig._transport.stdio import shells

_OF_THIS_HOST = re.compile(r"[A-Z]+_VISIBLE_DEVICES|_RAYRIG.*")


class BatchJob(Submission):
    """A submission that is a shell script. Each scheduler adds its heading and its way of sending it."""

    title: str  # the scheduler's
    of_an_outer_job: re.Pattern[str]  # variables that would mislead the new one
    outlives_rayrig = False  # the script, which then has the last word

    def __init__(self, launch: Launch, record_name: str) -> None:
        self.launch, self.outputs = launch, records.outputs_of(record_name)
        self.route = Route(launcher=launch.settings.on, scheduler=launch.settings.on)

    @abstractmethod
    def heading(self) -> Iterable[str]:
        """The script's directives, and any lines that must come before the user's."""

    @abstractmethod
    def send(self, script: str, environ: dict[str, str]) -> Route:
        """Returns the route with the job's id."""

    def nodes_to_check(self) -> int | None:
        """--nodes, where the scheduler has not been asked for just that many."""
        return None

    def describe(self) -> str:
        settings = self.launch.settings
        # The values of `env` travel in the environment, and the scheduler has chosen the nodes.
        env = dict.fromkeys(settings.env, "")
        inside = dataclasses.replace(settings, env=env, nodes=self.nodes_to_check())
        if not settings.max_nodes:  # or else it submits jobs like itself
            inside = dataclasses.replace(inside, setup=(), sbatch=(), qsub=())
        python = shlex.join(shells.our_python(after_setup=bool(settings.setup)))
        if settings.requirements and not settings.wrap:  # whose Python runs only inside the container
            python = shlex.join([*entered.prefix(settings.requirements), entered.PYTHON])
        lines = [
            "#!/bin/bash",
            *self.heading(),
            *shells.setting_up(settings.setup),
            f"{'' if self.outlives_rayrig else 'exec '}{python} -m rayrig._launchers <<'LAUNCH'",
            replace(self.launch, settings=inside).encode(),
            "LAUNCH",
        ]
        return "\n".join(lines)

    def submit(self) -> str:
        if not self.outputs[0].is_relative_to(home := files.state_folders()[0]):
            raise RayrigError(f"cannot write to {home}", "Name a folder that the nodes share in RAYRIG_HOME.")
        for path in self.outputs:
            path.touch(0o600)
        environ = _without(self.of_an_outer_job, _OF_THIS_HOST, RANK_VARIABLES) | origin.described()
        environ |= self.launch.settings.env
        before = signal.pthread_sigmask(signal.SIG_BLOCK, ENDING_SIGNALS)  # an interruption would lose the job's id
        try:
            self.route = self.send(self.describe() + "\n", environ)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)
        return f"submitted {self.launch.name} as {self.title} job {self.route.job_id}"

    def explain(self, job: JobState, *, has_shown_output: bool) -> str:
        return f"the {self.title} job {self.route.job_id} has ended as {job.news}"


def _without(*patterns: re.Pattern[str]) -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not any(it.fullmatch(name) for it in patterns)}
