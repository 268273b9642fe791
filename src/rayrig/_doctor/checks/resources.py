"""This process's limits, and the room in /dev/shm and the temp folder."""

import os
import resource
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path

from rayrig._base.errors import RayrigError
from rayrig._base.host import files
from rayrig._base.host.limits import read_limits
from rayrig._base.model.placement import Grant
from rayrig._base.units import GIB, count, format_size
from rayrig._doctor.finding import Finding
from rayrig._doctor.machine import Machine, text_of
from rayrig._providers import allocation

_THREADS_PER_WORKER, _THREADS_OF_DAEMONS = 25, 200
_FILES_PER_WORKER, _FEWEST_FILES = 32, 1024
_FILES_TO_START = 128
_STORE_PART, _LARGEST_STORE = 0.3, 200 * GIB
_LONGEST_SOCKET = 107
_RAYS_SOCKET = "/ray/session_2026-01-01_00-00-00_000000_1234567/sockets/plasma_store"
_FULL = 0.95  # where Ray stops spilling objects
_OWN_TEMP = "export RAY_TMPDIR=$(mktemp -d /tmp/ray.XXXXXX)"


def threads(machine: Machine) -> Iterator[Finding]:
    limits, cpus = read_limits(machine.root), _cpus(machine)
    needed = _THREADS_OF_DAEMONS + cpus * _THREADS_PER_WORKER
    if limits.threads is None or limits.threads >= needed:
        return
    soft, hard = resource.getrlimit(resource.RLIMIT_NPROC)
    is_ulimit = limits.threads == soft
    most = hard if is_ulimit else limits.threads
    can_raise = most == resource.RLIM_INFINITY or most >= needed
    by_admin = "ask for a higher nproc in /etc/security/limits.conf" if is_ulimit else "or raise TasksMax in systemd"
    setting = f"ulimit -u {4 * needed}" if is_ulimit else f"docker run --pids-limit {4 * needed} IMAGE"
    yield Finding(
        id="thread-limit",
        level="error" if not can_raise and most < _THREADS_OF_DAEMONS else "warning",
        evidence=f"{'`ulimit -u`' if is_ulimit else 'pids.max'} allows {limits.threads} processes and threads, "
        f"and a worker on each of {count(cpus, 'CPU')} needs about {needed}.",
        consequence="Workers die with `Resource temporarily unavailable`, and `ray.init()` seems to hang.",
        fix="ulimit -u hard" if can_raise else f"{setting}  # {by_admin}",
        handled=can_raise,
    )


def open_files(machine: Machine) -> Iterator[Finding]:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    cpus = _cpus(machine)
    needed = max(_FEWEST_FILES, cpus * _FILES_PER_WORKER)
    if soft < needed:
        yield Finding(
            id="file-limit",
            level="error" if hard < _FILES_TO_START else "warning",
            evidence=f"`ulimit -n` allows {soft} open files, and a node of {count(cpus, 'CPU')} should have {needed}.",
            consequence="The raylet keeps sockets for every worker and node, and dies with `Too many open files`.",
            fix="ulimit -n hard" if hard >= needed else "ulimit -n 65536  # ask for a higher nofile in limits.conf",
            handled=hard >= needed,
        )


def rays_counts(machine: Machine) -> Iterator[Finding]:
    probe, limits = machine.probes.get("ray"), read_limits(machine.root)
    if not (probe and probe.cpus and probe.memory):
        return
    cpus, memory = _cpus(machine), min(limits.memory, _grant(machine).memory or limits.memory)
    if probe.cpus > cpus or probe.memory > 1.1 * memory:
        store = int(memory * _STORE_PART)
        yield Finding(
            id="ray-miscounts",
            evidence=f"Ray counts {count(probe.cpus, 'CPU')} and {format_size(probe.memory)}, "
            f"and this process may use {cpus} and {format_size(memory)}.",
            consequence="Plain Ray starts more work than fits, which then crawls or is killed for memory.",
            fix=f"ray start --head --num-cpus {cpus} --memory {memory - store} --object-store-memory {store}",
            handled=True,
        )


def load(machine: Machine) -> Iterator[Finding]:
    waiting, cores = float(text_of(machine.root / "proc/loadavg").partition(" ")[0] or 0), os.cpu_count() or 1
    if waiting > 2 * cores:
        yield Finding(
            id="overloaded",
            level="note",
            evidence=f"The load is {waiting:.0f} on {count(cores, 'core')}.",
            consequence="Plain Ray's raylet gives its agent 15 s to start, and `ray.init()` then times out.",
            fix="ps -eo user,pid,pcpu,comm --sort=-pcpu | head  # shows who is busy",
            handled=True,
        )


def shared_memory(machine: Machine) -> Iterator[Finding]:
    limits = read_limits(machine.root)
    memory = machine.settings.memory or min(limits.memory, _grant(machine).memory or limits.memory)
    wanted = machine.settings.object_store or min(int(memory * _STORE_PART), _LARGEST_STORE)
    if limits.shared_memory is not None and limits.shared_memory < wanted / 2:
        size = f"{wanted // GIB + 1}g"
        on_host = f"ls -lS /dev/shm | head  # delete what is left over, or: sudo mount -o remount,size={size} /dev/shm"
        yield Finding(
            id="shm-small",
            evidence=f"/dev/shm has {format_size(limits.shared_memory)} free, "
            f"and the object store should get {format_size(wanted)}.",
            consequence="The store shrinks or moves to disk, and PyTorch's data loaders can die with `Bus error`.",
            fix=f"docker run --shm-size {size} IMAGE  # on the host" if machine.in_container else on_host,
        )


def rays_temp_folder(machine: Machine) -> Iterator[Finding]:
    variable = next((name for name in ("RAY_TMPDIR", "TMPDIR") if name in machine.environ), None)
    parent = Path(machine.environ[variable] if variable else "/tmp")
    if (length := len(os.fsencode(parent)) + len(_RAYS_SOCKET)) > _LONGEST_SOCKET:
        yield Finding(
            id="temp-too-long",
            evidence=f"Under {machine.shown(variable or '')}, the paths of Ray's sockets have up to {length} bytes.",
            consequence=f"Plain Ray fails with `AF_UNIX path length cannot exceed {_LONGEST_SOCKET} bytes`.",
            fix=_OWN_TEMP,
            handled=True,
        )
    folder = next(path for path in (parent / "ray", parent, *parent.absolute().parents) if os.path.exists(path))
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        yield Finding(
            id="temp-refused",
            evidence=f"Plain Ray keeps its files in {parent / 'ray'}, and you cannot write to {folder}.",
            consequence="It fails with `Permission denied`, as when another user was the first to run Ray here.",
            fix=_OWN_TEMP,
            handled=True,
        )


def our_temp_folder(machine: Machine) -> Iterator[Finding]:
    elsewhere = "export RAYRIG_TEMP_DIR=/path/on/a/local/disk"
    try:
        scratch = files.make_scratch(machine.settings.temp_dir)
    except RayrigError as error:
        evidence = f"rayrig {error.message}."
        yield Finding(
            id="temp-unusable", level="error", evidence=evidence, consequence="No node can start.", fix=elsewhere
        )
        return
    place, disk = scratch.resolve().parent, shutil.disk_usage(scratch)
    files.remove_scratch(scratch)
    if disk.free < GIB or disk.free < (1 - _FULL) * disk.total:
        yield Finding(
            id="temp-full",
            evidence=f"{shlex.quote(str(place))} has {format_size(disk.free)} free of {format_size(disk.total)}.",
            consequence="Ray's logs and spilled objects go there, and from 95% full it raises `OutOfDiskError`.",
            fix=elsewhere,
        )


def _cpus(machine: Machine) -> int:
    cpus = read_limits(machine.root).cpus
    return machine.settings.cpus or min(cpus, _grant(machine).cpus or cpus)


def _grant(machine: Machine) -> Grant:
    try:
        return allocation.detect(machine.environ).grant
    except RayrigError:  # it has a finding of its own
        return Grant()


CHECKS = (threads, open_files, load, shared_memory, rays_temp_folder, our_temp_folder)
AFTER_PROBES = (rays_counts,)
