"""Slurm's own commands, and what their output means."""

import re
import subprocess
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rayrig._allocation.hostlist import expand_hosts
from rayrig._errors import RayrigError

_ANSWER_SECONDS = 60
_ACTIVE = ("PENDING", "CONFIGURING", "RUNNING", "SUSPENDED", "STOPPED", "RESIZING", "SIGNALING", "REQUEUE")


class JobState(NamedTuple):
    state: str
    reason: str = ""
    exit_code: int = 0

    @property
    def is_active(self) -> bool:
        return self.state.startswith(_ACTIVE)


def run(argv: Sequence[str], script: str = "", environ: Mapping[str, str] | None = None) -> str:
    try:
        done = subprocess.run(
            argv,
            input=script,
            env=environ,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_ANSWER_SECONDS,
            start_new_session=True,  # Ctrl-C must not hide from us that a job was submitted
            check=False,
        )
    except FileNotFoundError:
        raise RayrigError(f"there is no {argv[0]} command here", "Run this on a Slurm login node.") from None
    except subprocess.TimeoutExpired:
        raise RayrigError(f"Slurm did not answer {argv[0]} within {_ANSWER_SECONDS} s") from None
    if done.returncode:
        raise RayrigError(f"{argv[0]} failed: {done.stderr.strip().replace(f'{argv[0]}: error: ', '')}")
    return done.stdout.strip()


def job_state(job_id: str) -> JobState:
    try:
        line = run(["scontrol", "--oneliner", "show", "job", job_id])
    except RayrigError as error:
        if "Invalid job id" in error.message:
            return JobState("FORGOTTEN")
        raise
    fields = dict(reversed(re.findall(r"\b(JobState|Reason|ExitCode)=(\S+)", line)))
    status, _, signal = fields.get("ExitCode", "0:0").partition(":")
    exit_code = int(status) or (int(signal) and 128 + int(signal))
    return JobState(fields.get("JobState", "UNKNOWN"), fields.get("Reason", ""), exit_code)


def gpus_by_host(job_id: str) -> dict[str, int]:
    """Nothing if Slurm will not say."""
    try:
        return parse_gpus(run(["scontrol", "--details", "show", "job", job_id]))
    except RayrigError:
        return {}


def parse_gpus(details: str) -> dict[str, int]:
    counts: dict[str, int] = {}
    for hosts, gres in re.findall(r"^\s+Nodes=(\S+) .*\bGRES(?:_IDX)?=(\S*)", details, re.MULTILINE):
        indices = re.findall(r"(?:^|,)gpu[^(,]*\(IDX:([0-9,-]+)\)", gres)
        counts |= dict.fromkeys(expand_hosts(hosts), sum(len(expand_hosts(f"[{spans}]")) for spans in indices))
    return counts


def ask_end_time(job_id: str) -> tuple[str, ...]:
    return ("env", "SLURM_TIME_FORMAT=%s", "squeue", "--noheader", "--format=%e", f"--jobs={job_id}")


def requeue(job_id: str) -> tuple[str, ...]:
    return ("scontrol", "requeue", job_id)
