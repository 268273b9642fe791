"""Ending what we started, all of it and nothing else: by descent, never by name."""

import contextlib
import ctypes
import os
import re
import signal
import sys
import time
from collections.abc import Collection, Iterable, Iterator
from typing import Protocol

import psutil

_libc = ctypes.CDLL(None)
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_PATIENCE = 10
SHELLS = ("sh", "bash", "dash", "zsh", "ksh", "tcsh", "csh", "busybox")


class HasFileno(Protocol):
    """An open file or socket."""

    def fileno(self) -> int: ...


_lifelines: list[HasFileno] = []


def adopt_orphans() -> None:
    """Make daemons that detach below us our children, so that they can still be found."""
    if sys.platform == "linux":
        _libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def die_with_parent() -> None:
    """The last resort, for when all who would clean up are killed at once. The parent's thread must outlive us."""
    if sys.platform == "linux":
        _libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)


def descendants(pid: int | None = None) -> list[psutil.Process]:
    try:
        return [child for child in psutil.Process(pid).children(recursive=True) if _is_running(child)]
    except psutil.Error:
        return []


def command_lines_above() -> Iterator[list[str]]:
    """Those of our ancestors, nearest first."""
    with contextlib.suppress(psutil.Error):
        yield from (parent.cmdline() for parent in psutil.Process().parents())


def send_signal(processes: Iterable[psutil.Process], number: int) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.send_signal(number)


def handles(pid: int, number: int) -> bool:
    """Whether it has a handler for that signal, or has blocked it in order to wait for it."""
    return _is_in_mask(pid, number, b"Cgt|Blk")


def handlers_below(process: psutil.Process, number: int) -> list[psutil.Process]:
    """The topmost that handle a signal, which would kill the others."""
    try:
        program = os.path.basename(process.as_dict(["exe"])["exe"] or "")
        children = process.children()
    except psutil.Error:
        return []

    def below(some: Iterable[psutil.Process]) -> list[psutil.Process]:
        return [handler for child in some for handler in handlers_below(child, number)]

    if program not in SHELLS:
        return [process] if handles(process.pid, number) else below(children)
    if not _is_in_mask(process.pid, number, b"Cgt"):  # a shell blocks a signal only while it forks
        return below(children)
    if program == "bash" and _is_in_mask(process.pid, signal.SIGSEGV, b"Cgt"):
        return below(children) or [process]  # for an EXIT trap it catches all fatal signals, and may die of this one
    # A trap waits for a child in the foreground. One in the background is the trap's.
    return [process, *below(child for child in children if not _is_in_the_background(child.pid))]


def _is_in_the_background(pid: int) -> bool:
    """Its shell then has it ignore SIGQUIT. That tells nothing if we are there ourselves, and all inherit it."""
    return signal.getsignal(signal.SIGQUIT) != signal.SIG_IGN and _is_in_mask(pid, signal.SIGQUIT, b"Ign")


def _is_in_mask(pid: int, number: int, kinds: bytes) -> bool:
    try:
        with open(f"/proc/{pid}/status", "rb") as file:
            masks = re.findall(rb"^Sig(?:%b):\s*(\w+)" % kinds, file.read(), re.MULTILINE)
    except OSError:
        return False
    return any(int(mask, 16) >> (number - 1) & 1 for mask in masks)


def kill_descendants(pid: int | None = None, spare: Collection[int] = ()) -> None:
    """Repeats until none is left, since a process can fork while its tree is being listed."""
    deadline = time.monotonic() + _PATIENCE
    while time.monotonic() < deadline:
        spared = {*spare, *(process.pid for root in spare for process in descendants(root))}
        left = [process for process in descendants(pid) if process.pid not in spared]
        if not left:
            return
        send_signal(left, signal.SIGKILL)
        time.sleep(0.01)


def kill_marked(variable: str, value: str) -> None:
    """The descendants of a command whose supervisors were all killed, by a variable that only they inherit."""

    def is_marked(process: psutil.Process) -> bool:
        try:
            return process.uids().real == os.getuid() and process.environ().get(variable) == value
        except psutil.Error:
            return False

    deadline = time.monotonic() + _PATIENCE
    while (left := list(filter(is_marked, psutil.process_iter()))) and time.monotonic() < deadline:
        send_signal(left, signal.SIGKILL)
        time.sleep(0.01)


def keep_from_forks(line: HasFileno) -> None:
    """Our death is heard of when this pipe or socket closes, so no fork of ours may hold it open."""
    _lifelines[:] = [*(other for other in _lifelines if _is_open(other)), line]


def _is_open(line: HasFileno) -> bool:
    try:
        return line.fileno() >= 0
    except ValueError:
        return False


def _let_go_of_lifelines() -> None:
    for line in filter(_is_open, _lifelines):
        with open(os.devnull, "r+b") as nothing:
            os.dup2(nothing.fileno(), line.fileno(), inheritable=False)


os.register_at_fork(after_in_child=_let_go_of_lifelines)


def reap() -> None:
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _is_running(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    except psutil.Error:
        return False


def shell_status(returncode: int) -> int:
    """As a shell reports it: 128 + N for death by signal N."""
    return returncode if returncode >= 0 else 128 - returncode


def describe_exit(returncode: int) -> str:
    if returncode >= 0:
        return f"exited with status {returncode}"
    try:
        return f"was killed by {signal.Signals(-returncode).name}"
    except ValueError:
        return f"was killed by signal {-returncode}"
