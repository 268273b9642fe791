"""How much of this machine a process may really use."""

import contextlib
import math
import os
import resource
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple


class Limits(NamedTuple):
    """The CPUs, memory and threads that this process may use."""

    cpus: int
    memory: int
    shared_memory: int | None = None  # free in /dev/shm
    threads: int | None = None


def read_limits(root: Path = Path("/")) -> Limits:
    """The tightest of the machine's size, our affinity, and each cgroup from ours up to the root."""
    thread_limits = [*_numbers(root, "pids", "pids.max")]
    if (soft := resource.getrlimit(resource.RLIMIT_NPROC)[0]) != resource.RLIM_INFINITY:
        thread_limits.append(soft)
    return Limits(
        cpus=min([len(allowed_cores()), *_cpu_quotas(root)]),
        memory=min([_physical_memory(), *_numbers(root, "memory", "memory.max", "memory.limit_in_bytes")]),
        shared_memory=_free_bytes(root / "dev/shm"),
        threads=min(thread_limits, default=None),
    )


def inner_memory_cgroup(root: Path = Path("/")) -> tuple[Path, int] | None:
    """The folder and size of our tightest limit, if that is below the top one, which is all that Ray looks at."""
    names = ("memory.max", "memory.limit_in_bytes")
    texts = [(folder, _text(folder / name)) for folder in _cgroup_folders(root, "memory") for name in names]
    found = [(folder, int(text)) for folder, text in reversed(texts) if text.isdigit()]
    folder, size = min(found, key=lambda it: it[1], default=(root, _physical_memory()))
    is_top = folder in (root / "sys/fs/cgroup", root / "sys/fs/cgroup/memory")
    return None if is_top or size >= _physical_memory() else (folder, size)


def memory_in_use(cgroup: Path) -> int:
    """Without cached files, which the kernel gives up first."""
    used = int(_text(cgroup / "memory.current") or _text(cgroup / "memory.usage_in_bytes") or 0)
    counts = dict(line.split() for line in _text(cgroup / "memory.stat").splitlines())
    return used - sum(int(counts.get(f"total_{it}", counts.get(it, 0))) for it in ("inactive_file", "active_file"))


def _physical_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def allowed_cores() -> frozenset[int]:
    if hasattr(os, "sched_getaffinity"):
        return frozenset(os.sched_getaffinity(0))
    return frozenset(range(os.cpu_count() or 1))


def widen_cores(cores: frozenset[int]) -> None:
    """The kernel keeps us inside our cpuset, whatever is asked."""
    with contextlib.suppress(OSError, AttributeError):
        os.sched_setaffinity(0, cores | allowed_cores())


def cores_near(numa_node: int, root: Path = Path("/")) -> frozenset[int]:
    cores: set[int] = set()
    for span in filter(None, _text(root / f"sys/devices/system/node/node{numa_node}/cpulist").split(",")):
        first, _, last = span.partition("-")
        cores.update(range(int(first), int(last or first) + 1))
    return frozenset(cores)


def raise_soft_limits() -> None:
    for limit, enough in ((resource.RLIMIT_NOFILE, 65536), (resource.RLIMIT_NPROC, 1 << 20)):
        soft, hard = resource.getrlimit(limit)
        wanted = enough if hard == resource.RLIM_INFINITY else min(hard, enough)
        if soft != resource.RLIM_INFINITY and soft < wanted:
            with contextlib.suppress(OSError, ValueError):
                resource.setrlimit(limit, (wanted, hard))


def _cpu_quotas(root: Path) -> Iterator[int]:
    for folder in _cgroup_folders(root, "cpu"):
        words = _text(folder / "cpu.max").split()
        words = words or [_text(folder / "cpu.cfs_quota_us"), _text(folder / "cpu.cfs_period_us")]
        if len(words) == 2 and all(word.isdigit() and int(word) for word in words):
            yield max(1, math.floor(int(words[0]) / int(words[1])))


def _numbers(root: Path, controller: str, *names: str) -> Iterator[int]:
    texts = (_text(folder / name) for folder in _cgroup_folders(root, controller) for name in names)
    return (int(text) for text in texts if text.isdigit())


def _cgroup_folders(root: Path, controller: str) -> Iterator[Path]:
    """Our cgroup and its ancestors, in the v1 hierarchy of that controller and in the v2 one."""
    ours = {}
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            ours["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in _text(root / "proc/self/mountinfo").splitlines():
        mount, _, about = line.partition(" - ")
        kind, *_, options = about.split()
        if kind not in ours or (kind == "cgroup" and controller not in options.split(",")):
            continue
        mounted, place = mount.split()[3:5]
        # In a container the mount starts at the container's own cgroup.
        inside = ours[kind].relative_to(mounted) if ours[kind].is_relative_to(mounted) else PurePosixPath()
        for level in (inside, *inside.parents):
            yield root / place.lstrip("/") / level


def _free_bytes(folder: Path) -> int | None:
    try:
        usage = os.statvfs(folder)
    except OSError:
        return None
    return usage.f_bavail * usage.f_frsize


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""
