"""Who a process is and who started it, from /proc/PID/stat alone: its other files hang when it does."""

import os
from typing import NamedTuple

_HOSTS_PID_NAMESPACE = 0xEFFFFFFC  # PROC_PID_INIT_INO in the kernel
_DEEPEST = 32


class Living(NamedTuple):
    name: str
    parent: int


def living(pid: int) -> Living | None:
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            before, _, after = file.read(256).rpartition(b") ")
        state, parent = after.split(maxsplit=2)[:2]
    except (OSError, ValueError):
        return None
    return None if state == b"Z" else Living(before.partition(b"(")[2].decode(errors="replace"), int(parent))


def ancestry(pid: int) -> tuple[int, ...]:
    """The process itself, its parent and so on, as far as we may see."""
    line: list[int] = []
    while len(line) < _DEEPEST and (process := living(pid)):
        line.append(pid)
        pid = process.parent
    return tuple(line)


def has_hosts_pids() -> bool:
    """GPU drivers name processes by the host's pids, which a container does not share."""
    try:
        return os.stat("/proc/self/ns/pid").st_ino == _HOSTS_PID_NAMESPACE
    except OSError:
        return False
