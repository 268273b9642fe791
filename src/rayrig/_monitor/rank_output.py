"""`rayrig logs --rank`: one rank's output, from its worker's own files, since Ray drops repeats from the driver's."""

import re
from collections.abc import Iterator
from pathlib import Path

from rayrig._base.errors import USAGE_STATUS, RayrigError
from rayrig._base.host import files
from rayrig._base.host.output import Outlet
from rayrig._base.say import say
from rayrig._base.units import listed
from rayrig._monitor.follow import gather_logs
from rayrig._monitor.run_status import RunStatus
from rayrig._ray import salvage
from rayrig._run import records, run_log
from rayrig._run.record import ClusterRecord


def show_rank(seen: RunStatus, rank: int, attempt: int | None) -> None:
    record = seen.record
    told = [it.details for it in run_log.read(record.name) if it.kind == "Ranks"]
    known = [(it["attempt"], *worker) for it in told if attempt in (None, it["attempt"]) for worker in it["workers"]]
    if not (workers := list(dict.fromkeys(it for it in known if it[1] == rank))):
        ranks = [str(it) for it in sorted({it[1] for it in known})]
        remedy = f"It has had {listed(ranks)}." if ranks else "Ranks are those of PyTorch's process groups."
        raise RayrigError(f"{record.name} has had no rank {rank} that is known here", remedy, status=USAGE_STATUS)
    gather_logs(seen)
    for number, _, host, pid in workers:
        say(f"rank {rank} of attempt {number} is pid {pid} on {host}")
        for stream, line in _lines_of(record, files.file_name(host), pid):
            Outlet(stream).write(line)


def _lines_of(record: ClusterRecord, host: str, pid: int) -> Iterator[tuple[int, bytes]]:
    """The whole output is kept once the run has ended. Until then its end is among the gathered logs."""
    is_found = False
    for path in filter(Path.exists, (Path(it.partition(":")[2], host, "tasks.log") for it in record.files)):
        with path.open("rb") as lines:
            stream = 0
            for line in lines:
                if heading := re.fullmatch(rb"==> pid (\d+), std(out|err) <==\n", line):
                    stream = (int(heading[1]) == pid) * (1 + (heading[2] == b"err"))
                elif stream:
                    is_found = True
                    yield stream, line
    named = (it.removeprefix("--logs=") for it in record.settings if it.startswith("--logs="))
    logs = Path(record.logs or next(named, None) or records.folder_of(record.name) / "logs")
    for path in () if is_found else sorted(logs.glob(f"**/{host}/worker-*-{pid}.*"), reverse=True):
        with path.open("rb") as lines:
            yield from ((1 + (path.suffix == ".err"), it) for it in lines if not salvage.MARKER.match(it))
