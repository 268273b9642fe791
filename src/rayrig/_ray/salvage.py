"""Saving what a program has left in Ray's temp folder, before that folder is removed.

Tune runs each trial in there, a task with a `working_dir` writes there, and the output of tasks and Ray jobs is in no
other place. So we name what Ray makes for itself, and everything else is moved to a folder that lasts. A file that a
new release of Ray adds is then kept without need, which is the harmless mistake.

The process that runs Ray may be the last one alive, so this needs only the standard library.
"""

import itertools
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from rayrig._base.host import files
from rayrig._ray.hooks.packages import UNPACKED

EARLIER = "earlier-"  # begins the name of the temp folder of a Ray that has been restarted
_DESTINATION = "keep-in"
_SESSION = re.compile(r"session_[\d_-]+/")
_RAYS_OWN = re.compile(
    r"""
    session_latest | ray_current_cluster | (tmp_)?prom_metrics_service_discovery\.json
    | sockets | metrics/(grafana|prometheus) | ray_spilled_objects\w* | \w+_port_[0-9a-f]+
    | (node_ip_address|ports_by_node)\.json(\.lock)? | runtime_resources/working_dir_files/.*/\.venv  # made by `uv run`
    | runtime_resources/(?!working_dir_files$)[^/]+ | runtime_resources/working_dir_files/[^/]+\.\w+ | .*/__pycache__
    | logs/(events|export_events|jobs|serve|train|ray-data)
    | logs/(old/)?(dashboard|gcs_server|raylet|(log_)?monitor|runtime_env|(python|java)-core|io-worker|debug_state
                  |ray_client_server|ray_process_exit|agent-|reaper|slf4j)[^/]*
    | libcore_worker_library_java\.so | file_lock | app-\d+  # Ray's Java, and the shuffle files of Spark's executors
    """,
    re.VERBOSE,
)
_OF_A_WORKER = re.compile(r"logs/(old/)?worker-[^/]*-(?P<pid>\d+)\.(?P<stream>out|err)(\.\d+)?")
_OF_A_JOB = re.compile(r"logs/(old/)?job-driver-([^/]+)")
_PACKAGE = re.compile(r"runtime_resources/working_dir_files/[^/]+")
MARKER = re.compile(rb":(job_id|task_name|actor_name|task_attempt_\w+):")  # Ray's, among a worker's output


def keep_in(scratch: Path, destination: Path) -> None:
    """Whichever of our processes removes the scratch folder will know."""
    (scratch / _DESTINATION).unlink(missing_ok=True)
    (scratch / _DESTINATION).symlink_to(destination)


def has_files(scratch: Path) -> bool:
    return any(_found(scratch))


def move_files(scratch: Path) -> Path | None:
    """Move the program's files, and return their new folder if there were any.

    Output goes first, since a scheduler may allow only seconds. Raises OSError; what is not moved then stays.
    """
    if not (found := sorted(_found(scratch), key=lambda it: (not it[0].startswith("logs/"), it[0]))):
        return None
    files.make_private_folders(destination := Path(os.readlink(scratch / _DESTINATION)))
    for name, path in found:
        if worker := _OF_A_WORKER.fullmatch(name):
            with (destination / "tasks.log").open("ab") as log:
                log.write(f"==> pid {worker['pid']}, std{worker['stream']} <==\n".encode())
                _copy_output(path, log)
            path.unlink()
        else:
            move(path, destination / _OF_A_JOB.sub(r"jobs/\2", name).removeprefix("runtime_resources/"))
    return destination


def clear_away(scratch: Path) -> str | None:
    """Remove the scratch folder, but no file of the program's. Returns what its user has yet to be told."""
    try:
        destination = move_files(scratch)
    except OSError as error:
        (scratch / "start.json").unlink(missing_ok=True)  # it has the command's variables
        places = ", ".join(map(str, _temp_folders(scratch)))
        return f"warning: cannot move the run's files ({error}), so they stay in {places}"
    files.remove_scratch(scratch)
    return f"the run's files are in {destination}" if destination else None


def move(path: Path, to: Path) -> None:
    """Never over another file, and never so that half a file has the whole one's name."""
    to.parent.mkdir(parents=True, exist_ok=True)
    names = itertools.chain([to], (to.with_name(f"{to.name}.{number}") for number in itertools.count(2)))
    free, part = next(it for it in names if not os.path.lexists(it)), to.with_name(f".{os.urandom(4).hex()}.part")
    if not os.access(path.parent, os.W_OK):  # the program has made its folder read-only
        path.parent.chmod(0o700)
    try:
        path.rename(free)
    except OSError:  # to another file system
        try:
            shutil.copy2(path, part, follow_symlinks=False)
            part.rename(free)
        finally:
            part.unlink(missing_ok=True)
        path.unlink()


def _temp_folders(scratch: Path) -> list[Path]:
    """Those that go with the scratch folder. One that the program has named in `_temp_dir` stays where it is."""
    places = (folder / name for folder in files.removed_with(scratch) for name in ("ray", "own"))
    return [it for it in (*scratch.glob(f"{EARLIER}*"), *places) if it.is_dir() and not it.is_symlink()]


def _found(scratch: Path) -> Iterator[tuple[str, Path]]:
    """The program's files, each with its name inside Ray's session."""
    for temp in _temp_folders(scratch):
        yield from _below(temp, "", 0)


def _below(folder: Path, prefix: str, unpacked_at: int) -> Iterator[tuple[str, Path]]:
    for path in folder.iterdir():
        if _RAYS_OWN.fullmatch(name := prefix + path.name):
            continue
        if path.is_dir() and not path.is_symlink():
            since = _unpacked_at(path) if _PACKAGE.fullmatch(name) else unpacked_at
            yield from _below(path, "" if _SESSION.fullmatch(f"{name}/") else f"{name}/", since)
        elif _OF_A_WORKER.fullmatch(name):
            yield from [(name, path)] if _has_output(path) else []
        elif (path.is_symlink() or path.is_file()) and path.lstat().st_ctime_ns > unpacked_at:
            yield name, path


def _unpacked_at(package: Path) -> int:
    try:
        return os.stat(f"{package}{UNPACKED}").st_ctime_ns
    except OSError:
        return 0


def _has_output(log: Path) -> bool:
    with log.open("rb") as lines:
        return not all(map(MARKER.match, lines))


def _copy_output(log: Path, to: IO[bytes]) -> None:
    with log.open("rb") as lines:
        to.writelines(line.removesuffix(b"\n") + b"\n" for line in lines if not MARKER.match(line))
