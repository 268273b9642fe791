"""Inside a Grid Engine job."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from rayrig._base.errors import RayrigError
from rayrig._base.host import commands, files
from rayrig._base.host.network import host_name
from rayrig._base.model.placement import Grant, Placement, RemoteStart
from rayrig._providers import hostfiles
from rayrig._providers.variables import optional_number, required


def in_job(environ: Mapping[str, str]) -> bool:
    """Other programs have a JOB_ID too."""
    return "PE_HOSTFILE" in environ or ("JOB_ID" in environ and ("NSLOTS" in environ or "NHOSTS" in environ))


def detect(environ: Mapping[str, str]) -> Placement:
    if "QRSH_PORT" in environ and "PE_HOSTFILE" not in environ and (optional_number(environ, "NHOSTS") or 1) > 1:
        raise hostfiles.one_of_many("qrsh -inherit")
    job_id, task, slots = required(environ, "JOB_ID", "PE_HOSTFILE"), environ.get("SGE_TASK_ID", ""), _slots(environ)
    starts = {host: RemoteStart(("qrsh", "-inherit", host), "line") for host in slots}
    return hostfiles.placement(
        "sge",
        f"{job_id}.{task}" if task.isdecimal() else job_id,
        {host: Grant(cpus=count) for host, count in slots.items()},
        environ,
        scheduler=None if task.isdecimal() else "sge",  # we follow no arrays
        site=site(environ),
        remote_starts=starts if len(slots) > 1 and _starts_tasks(environ) else {},
    )


def site(environ: Mapping[str, str]) -> str | None:
    path = Path(environ.get("SGE_ROOT", "/var/lib/gridengine"), environ.get("SGE_CELL", "default"))
    return files.tail(path / "common/cluster_name", 256).decode(errors="replace").strip() or None


def parallel_environment(name: str, environ: Mapping[str, str]) -> dict[str, str]:
    rows = (line.split(None, 1) for line in commands.run(["qconf", "-sp", name], environ=environ).splitlines())
    return {words[0]: words[1].strip() for words in rows if words[1:]}


def _slots(environ: Mapping[str, str]) -> Counter[str]:
    if "PE_HOSTFILE" not in environ and (optional_number(environ, "NHOSTS") or 1) == 1:
        return Counter({host_name(): optional_number(environ, "NSLOTS") or 1})
    rows = hostfiles.read_rows(path := required(environ, "PE_HOSTFILE", "NHOSTS"))  # one for each host and queue
    if bad := next((row for row in rows if not (row[1:] and row[1].isdecimal() and len(row[1]) < 9)), None):
        raise RayrigError(f"the job's host file {path} has {' '.join(bad)[:80]!r}, where a host and its slots belong")
    return hostfiles.added_up((row[0], int(row[1])) for row in rows)


def _starts_tasks(environ: Mapping[str, str]) -> bool:
    """`qrsh -inherit` is refused in a parallel environment that does not control its other hosts."""
    try:
        return parallel_environment(environ.get("PE", ""), environ).get("control_slaves", "").upper() != "FALSE"
    except RayrigError:  # a node need not be allowed to ask
        return hostfiles.has_command("qrsh", environ)
