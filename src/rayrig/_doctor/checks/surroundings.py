"""What a job inherits from whoever starts it, and other Ray clusters nearby."""

import os
import re
import shlex
import stat
from collections.abc import Iterator
from pathlib import Path

import psutil

from rayrig._base.errors import RayrigError
from rayrig._doctor.finding import Finding, listed
from rayrig._doctor.machine import Machine, text_of
from rayrig._providers.allocation import detect
from rayrig._providers.variables import RANK_VARIABLES
from rayrig._ray.hooks import this_node

_RAYS_PORTS = (6379, 8265, 10001, 52365)
_LISTENING = "0A"
_OF_JOBS = "SLURM|PBS|LSB|PE_|JOB_|FLUX|_CONDOR|OMPI|PMI|PALS|AZ|RANK|WORLD"
_A_RANK = re.compile(r"(?!.*_MCA_)(.*_)?(RANK|RANKID|PROCID|PROCNO)")


def allocation(machine: Machine) -> Iterator[Finding]:
    try:
        detect(machine.environ)
    except RayrigError as error:
        yield Finding(
            id="allocation-unclear",
            level="error",
            evidence=f"The scheduler's variables make no whole: {error.message}.",
            consequence=f"rayrig will not guess which nodes are yours. {error.remedy}".strip(),
            fix=f"env | grep -E '^({_OF_JOBS})' | cut -d= -f1  # unset what is left over",
        )


def ranks(machine: Machine) -> Iterator[Finding]:
    names = sorted(filter(RANK_VARIABLES.fullmatch, machine.environ))
    if any(map(_A_RANK.fullmatch, names)):  # the others may be a site's settings for MPI
        yield Finding(
            id="rank-variables",
            level="note",
            evidence=f"This process is a rank of a parallel job: {listed(names)}.",
            consequence="Under plain Ray all workers inherit that, and libraries take each of them for this one rank.",
            fix=f"unset {' '.join(names)}",
            handled=True,
        )


def uv_run(machine: Machine) -> Iterator[Finding]:
    if machine.environ.get("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "1").lower() in ("0", "false"):
        return
    for ancestor in psutil.Process().parents():
        try:
            words = ancestor.cmdline()
        except psutil.Error:
            continue
        if words[1:2] == ["run"] and os.path.basename(words[0]) == "uv":
            yield Finding(
                id="uv-run",
                level="note",
                evidence=f"This process descends from `uv run` (pid {ancestor.pid}).",
                consequence="Plain Ray then uploads the working folder, and starts every worker through uv.",
                fix="export RAY_ENABLE_UV_RUN_RUNTIME_ENV=0",
                handled=True,
            )
            return


def other_clusters(machine: Machine) -> Iterator[Finding]:
    tables = (text_of(machine.root / "proc/net" / name).splitlines()[1:] for name in ("tcp", "tcp6"))
    sockets = (line.split() for table in tables for line in table)
    listening = {int(words[1].rpartition(":")[2], 16) for words in sockets if words[3] == _LISTENING}
    if taken := [port for port in _RAYS_PORTS if port in listening]:
        yield Finding(
            id="ports-taken",
            level="note",
            evidence=f"Something already listens on Ray's usual ports: {listed(taken)}.",
            consequence="Plain Ray may join that cluster or fail to start, and `ray stop` ends all of yours here.",
            fix=f"ss -ltnp 'sport = :{taken[0]}'  # shows whose it is",
            handled=True,
        )
    if machine.environ.get("RAY_ADDRESS") and this_node.VARIABLE not in machine.environ:
        yield Finding(
            id="ray-address",
            level="note",
            evidence="RAY_ADDRESS is set.",
            consequence="A plain `ray.init()` joins that cluster, or waits for one that is gone.",
            fix="unset RAY_ADDRESS",
            handled=True,
        )


def open_token(machine: Machine) -> Iterator[Finding]:
    token = Path(os.path.expanduser("~/.ray/auth_token"))
    if not os.path.exists(token):
        return
    if token.stat().st_mode & stat.S_IROTH and all(folder.stat().st_mode & stat.S_IXOTH for folder in token.parents):
        yield Finding(
            id="token-readable",
            evidence=f"Every user of this machine can read {token}.",
            consequence="With it they can run code as you on your plain Ray clusters.",
            fix=f"chmod 600 {shlex.quote(str(token))}",
            handled=True,
        )


CHECKS = (allocation, ranks, uv_run, other_clusters, open_token)
