"""What PBS and Grid Engine share. Both show a job's variables to all users, and may forget a job as it ends.

So the variables wait in a private file in the record's folder, and the script leaves its exit status beside that.
"""

import os
import re
import shlex
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from pathlib import Path

from msgspec.structs import replace

from rayrig._base.errors import USAGE_STATUS, RayrigError
from rayrig._base.host import commands, files
from rayrig._base.hostlist import expand_hosts
from rayrig._base.log import passed_over
from rayrig._base.model.failure import CLUSTER_FAILED
from rayrig._base.say import warn
from rayrig._providers.batch import BatchJob
from rayrig._providers.hostfiles import ENDS_AT
from rayrig._ray.hooks.variables import OF_ONE_HOST
from rayrig._run.job import JobState
from rayrig._run.launch import Launch
from rayrig._run.outcome import TERMINATED
from rayrig._run.record import Attempt, Route

_VARIABLES, _STATUS = "job.env", "job.status"
_PARTING_SECONDS = 15  # before the time limit, at which a job is killed
_NOT_TO_EXPORT = re.compile(
    r"(SHELL|BASH)OPTS|E?UID|PPID|BASH_VERSINFO"  # bash's own
    r"|SLURM(?!_CONF).*|PBS_JOBID|LSB_JOBID|PE_HOSTFILE|FLUX_(URI|JOB_ID)"  # of an outer job
)


class QsubJob(BatchJob):
    """A batch job that is submitted with qsub."""

    outlives_rayrig = True
    prefix: str  # of its directives
    ours_to_set: re.Pattern[str]
    qsub: tuple[str, ...]

    def __init__(self, launch: Launch, record_name: str) -> None:
        super().__init__(launch, record_name)
        settings, self._folder = launch.settings, self.outputs[0].parent
        self.hosts = expand_hosts(",".join(settings.hosts))
        self.nodes = settings.nodes + settings.spares if settings.nodes else len(self.hosts) or 1 + settings.spares
        if 0 < len(self.hosts) < self.nodes:
            raise RayrigError(f"--hosts names fewer than the {self.nodes} nodes asked for", status=USAGE_STATUS)
        users = list(map(self._users_option, settings.qsub))
        self.users_words = [word for option in users for word in option]
        name = launch.name if launch.name[0].isalpha() else f"ray-{launch.name}"
        common = {"-N": name, "-A": settings.account, "-q": settings.partition, "-S": "/bin/bash", "-r": "n"}
        common |= {"-o": os.devnull, "-e": os.devnull}
        self._options = [*([option, it] for option, it in common.items() if it), *self.requests(), *users]
        if settings.restarts:
            warn(f"--restarts runs the command again only within one {self.title} job, and not through the queue")

    @abstractmethod
    def requests(self) -> Iterator[list[str]]:
        """The options that ask for nodes and time."""

    def nodes_to_check(self) -> int | None:
        return self.launch.settings.nodes

    def heading(self) -> Iterator[str]:
        out, err, variables, status = (
            shlex.quote(str(path)) for path in (*self.outputs, self._folder / _VARIABLES, self._folder / _STATUS)
        )
        yield from (f"{self.prefix} {shlex.join(option)}" for option in self._options)
        # Grid Engine takes 99 and 100 for orders to run the job again.
        yield f"_leave() {{ echo $1 >>{status}; exit $(($1 == 99 || $1 == 100 ? 1 : $1)); }}"
        yield "trap '_leave $?' EXIT; trap : HUP INT TERM USR1 USR2 ALRM XCPU"
        yield f"exec >>{out} 2>>{err} && source {variables} && rm {variables} && cd {shlex.quote(os.getcwd())} || exit"
        if seconds := self.launch.seconds_allowed:
            yield f"export {ENDS_AT}=$(($(date +%s) + {int(seconds - min(_PARTING_SECONDS, seconds / 4))}))"

    def send(self, script: str, environ: dict[str, str]) -> Route:
        ours = {name: value for name, value in environ.items() if not _is_left_behind(name)}
        files.write_private(self._folder / _VARIABLES, os.fsencode(exports(ours | self.launch.settings.env)))
        # Without a prefix qsub reads no directives, and so takes none from the user's lines.
        argv = [*self.qsub, "-C", "", *(word for option in self._options for word in option)]
        answer = commands.run(argv, script)
        if not (found := re.findall(r"^[0-9]+(?:\.[\w.-]+)?$", answer, re.MULTILINE)):
            raise RayrigError(f"{self.title}'s qsub has given no job id, but {answer[:200]!r}", "See `qstat`.")
        return replace(self.route, job_id=found[-1], details={"folder": str(self._folder)})

    def _users_option(self, text: str) -> list[str]:
        try:
            words = shlex.split(text if text.startswith("-") else f"-{text}")
        except ValueError as error:
            raise RayrigError(f"bad --qsub {text!r}: {str(error).lower()}", status=USAGE_STATUS) from None
        if clashing := next(filter(self.ours_to_set.fullmatch, words), None):
            remedy = "rayrig follows one job and its output; use `rayrig logs`, or your own batch script."
            raise RayrigError(f"--qsub cannot take {clashing}", remedy, status=USAGE_STATUS)
        return words


def exports(environ: Mapping[str, str]) -> str:
    """For bash. Functions come too, since `module` is one."""
    lines = []
    for name, value in environ.items():
        if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            lines.append(f"export {name}={shlex.quote(value)}\n")
        elif (function := re.fullmatch(r"BASH_FUNC_(\w+)(%%|\(\))", name)) and value.startswith("() {"):
            lines.append(f"eval {shlex.quote(f'{function[1]} {value}')} && export -f {function[1]}\n")
    return "".join([*lines, "true\n"])


def note_cancellation(route: Route) -> None:
    if folder := route.details.get("folder"):
        with passed_over(OSError), Path(folder, _STATUS).open("a") as status:
            status.write("cancelled\n")
            Path(folder, _VARIABLES).unlink()


def after_the_end(route: Route, told: JobState) -> JobState:
    """Completes what the scheduler has told of a job that is over. Once a head has begun, its record says more."""
    if told.phase != "over" or not (folder := route.details.get("folder")):
        return told
    note, has_started = files.tail(Path(folder, _STATUS), 256).split(), True
    with passed_over(OSError):
        Path(folder, _VARIABLES).unlink()
        has_started = False
    if note[:1] == [b"cancelled"]:
        return JobState("over", "cancelled", outcome=Attempt(exit_status=TERMINATED, reason="cancelled"))
    if told.outcome.reason:
        return told
    if note and note[0].isdigit():
        return JobState(
            "over", f"one that exited with status {int(note[0])}", outcome=Attempt(exit_status=int(note[0]))
        )
    if has_started:
        return told
    news = f"one that was deleted from the queue, or whose node cannot write to {folder}"
    return JobState("over", news, outcome=Attempt(exit_status=CLUSTER_FAILED, reason="not-started"))


def _is_left_behind(name: str) -> bool:
    return bool(OF_ONE_HOST.fullmatch(name) or _NOT_TO_EXPORT.fullmatch(name))
