"""Inside an LSF job."""

from collections import Counter
from collections.abc import Mapping

from rayrig._base.errors import RayrigError
from rayrig._base.model.placement import Grant, Placement, RemoteStart
from rayrig._providers import hostfiles
from rayrig._providers.variables import required


def in_job(environ: Mapping[str, str]) -> bool:
    return "LSB_JOBID" in environ


def detect(environ: Mapping[str, str]) -> Placement:
    if "LSF_PM_TASKID" in environ:
        raise hostfiles.one_of_many("blaunch")
    slots, index = _slots(environ), environ.get("LSB_JOBINDEX", "0")
    starts = {host: RemoteStart(("blaunch", host), "line", keeps_environ=True) for host in slots}
    return hostfiles.placement(
        "lsf",
        environ["LSB_JOBID"] + (f"[{index}]" if index != "0" else ""),
        {host: Grant(cpus=count) for host, count in slots.items()},
        environ,
        remote_starts=starts if hostfiles.has_command("blaunch", environ) else {},
    )


def _slots(environ: Mapping[str, str]) -> Counter[str]:
    if environ.get("LSB_DJOB_HOSTFILE"):
        return hostfiles.read_slots(environ["LSB_DJOB_HOSTFILE"])
    words = required(environ, "LSB_MCPU_HOSTS", "LSB_JOBID").split()
    if len(words) % 2 or not all(word.isdecimal() and len(word) < 9 for word in words[1::2]):
        raise RayrigError(f"LSB_MCPU_HOSTS is {' '.join(words)[:80]!r}, where pairs of host and count belong")
    return hostfiles.added_up(zip(words[::2], map(int, words[1::2]), strict=True))
