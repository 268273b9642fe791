"""Who a process is and who started it, from /proc/PID/stat alone: its other files hang when it does."""

import os
import socket
from pathlib import Path
from typing import NamedTuple

from rayrig._base.model.process import Process

_HOSTS_PID_NAMESPACE = 0xEFFFFFFC  # PROC_PID_INIT_INO in the kernel
_DEEPEST = 32


class Living(NamedTuple):
    """What /proc says of a process that has not exited."""

    name: str
    parent: int
    started: int  # clock ticks after the boot


def living(pid: int) -> Living | None:
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            before, _, after = file.read(1024).rpartition(b") ")
        state, parent, *_, started = after.split(maxsplit=20)[:20]
    except (OSError, ValueError):
        return None
    name = before.partition(b"(")[2].decode(errors="replace")
    return None if state == b"Z" else Living(name, int(parent), int(started))


def ourselves() -> Process | None:
    if not (process := living(os.getpid())):
        return None
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return Process(socket.gethostname(), boot, os.stat("/proc/self/ns/pid").st_ino, os.getpid(), process.started)


def is_alive(process: Process | None) -> bool | None:
    """None where we cannot tell, as from another host or container."""
    here = process and ourselves()
    if not (process and here and process.host == here.host):
        return None
    if process.boot != here.boot:
        return False
    if process.namespace != here.namespace:
        return None
    found = living(process.pid)
    return found is not None and found.started == process.started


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
