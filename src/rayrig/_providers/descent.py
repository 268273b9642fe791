"""Who has started this process. Variables are inherited, so they alone cannot say which job or launcher is ours."""

import contextlib
import os
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import psutil

from rayrig._base.host.lineage import ancestry
from rayrig._base.host.processes import SHELLS

# What is right above a job's processes. Slurm's name for a batch script shows even where root's processes are hidden.
_DAEMONS = {
    "slurm": r"slurmstepd.*|slurm_script|salloc",
    "pbs": r"pbs_mom",
    "lsf": r"res|sbatchd",
    "sge": r"sge_shepherd.*",
    "flux": r"flux-(shell|broker.*)",
    "htcondor": r"condor_starter",
}


class Ancestor(NamedTuple):
    """One of the processes above ours."""

    name: str
    environ: Mapping[str, str] | None = None  # the one it started with; None for another user's
    is_shell: bool = False


class Descent:
    """The processes above ours, which show the scheduler and the launcher that have started it."""

    def __init__(self, line: Sequence[Ancestor]) -> None:
        """The line runs from ourselves upwards."""
        self.scheduler: str | None = None  # whose daemon is the nearest
        self.is_over_ssh = False
        self.may_hide_a_launcher = False  # from a container, we cannot read the variables of those outside
        self._line: list[tuple[Mapping[str, str], bool]] = []
        for name, environ, is_shell in line:
            self.is_over_ssh |= name.startswith("sshd")
            self.scheduler = next((it for it, daemon in _DAEMONS.items() if re.fullmatch(daemon, name)), None)
            if self.scheduler:
                break
            if environ is None:
                self.may_hide_a_launcher = True
            else:
                self._line.append((environ, is_shell))

    @classmethod
    def ours(cls) -> "Descent":
        line: list[Ancestor] = []
        with contextlib.suppress(psutil.Error):  # as far as we may see
            line += (_ancestor(psutil.Process(pid)) for pid in ancestry(os.getpid()))
        return cls(line)

    def launcher_of(self, variables: str) -> int | None:
        """How far above us a program has set some of these for its child. What a shell exports is no launch."""
        values = [{name: it for name, it in own.items() if re.fullmatch(variables, name)} for own, _ in self._line]
        changes = (height for height in range(1, len(values)) if values[height - 1] != values[height])
        return next((height for height in changes if values[height - 1] and not self._line[height][1]), None)

    def had(self, height: int | None, name: str) -> bool:
        return bool(height and name in self._line[height][0])


def _ancestor(process: psutil.Process) -> Ancestor:
    try:
        return Ancestor(process.name(), process.environ(), os.path.basename(process.exe()) in SHELLS)
    except psutil.AccessDenied:
        return Ancestor(process.name())
