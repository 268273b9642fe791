"""A process that has done its imports once, and forks to run scripts for `_rayrig_proxy.py`."""

import contextlib
import gc
import marshal
import os
import runpy
import selectors
import signal
import socket
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rayrig._base.host.processes import die_with_parent
from rayrig._ray.hooks.standing import Standing


class Request(NamedTuple):
    """A script that a proxy wants run, with all that its own process would have given it."""

    python: str
    argv: list[str]
    environ: dict[str, str]
    folder: str
    standing: tuple[Any, ...]  # the fields of a Standing, or none for the server's own
    oom_score: str
    cores: set[int]
    blocked_signals: set[int]
    modules: Sequence[Sequence[str]]  # that the fork is to inherit, each with the file of its package
    late: Sequence[Sequence[str]]  # and that it is to import itself, ahead of its task

    @property
    def is_a_guess(self) -> bool:
        """It has no script, and only asks for servers with these modules; see `prewarm.py`."""
        return not self.argv


class BranchedError(Exception):
    """Raised by `accepts` in a fork that is to become another server. `serve` then lets go of all that it holds."""


def bind(path: str) -> socket.socket:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(path)
    listener.listen(1024)
    return listener


def take_over(listener: socket.socket) -> None:
    """Become the process that a caller sees at this socket, so that it can tell when we are paused."""
    listener.listen(1024)


def serve(
    listener: socket.socket,
    accepts: Callable[[Request], bool] = lambda _: True,
    idle: tuple[float, float] | tuple[None, None] = (None, None),
) -> Request:
    """Returns in each fork, which then looks as if its proxy had been the script.

    The server itself runs until it is killed, or has had no fork for `idle` seconds: before its first, and after.
    If `accepts` closes the listener, it ends with its last fork.
    """
    seconds = idle[0]
    take_over(listener)
    woken, waker = socket.socketpair()
    waker.setblocking(False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(waker.fileno(), warn_on_full_buffer=False)
    proxies: dict[int, socket.socket] = {}
    selector = selectors.PollSelector()  # an epoll set would be shared with the forks
    selector.register(listener, selectors.EVENT_READ)
    selector.register(woken, selectors.EVENT_READ)

    def let_go() -> None:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for inherited in (listener, woken, waker, *proxies.values()):
            inherited.close()

    while proxies or listener.fileno() >= 0:
        if not (events := selector.select(None if proxies else seconds)):
            os.unlink(listener.getsockname())
            break
        for key, _ in events:
            if key.fileobj is woken:
                woken.recv(4096)
            elif key.fileobj is not listener:  # a proxy was killed, and that was meant for its fork
                selector.unregister(key.fileobj)
                os.kill(key.data, signal.SIGKILL)
            elif accepted := _accept(listener, accepts, let_go):
                proxy, request, streams = accepted
                pid, seconds = _fork(), idle[1]
                if pid == 0:
                    let_go()
                    proxy.close()
                    _become(request, streams)
                    return request
                _close_all(streams)
                if pid is None:
                    proxy.close()
                    continue
                _tell(proxy, pid)
                proxies[pid] = proxy
                selector.register(proxy, selectors.EVENT_READ, pid)
            elif listener.fileno() < 0:
                selector.unregister(listener)
        _report_exits(proxies, selector)
    os._exit(0)


def run_script(request: Request) -> None:
    from ray._raylet import Config

    Config.initialize("")  # Ray's core read its settings when it was loaded
    sys.argv, sys.orig_argv = list(request.argv), [request.python, *request.argv]
    sys.path.insert(0, os.path.dirname(request.argv[0]))
    runpy.run_path(request.argv[0], run_name="__main__")


def _accept(
    listener: socket.socket, accepts: Callable[[Request], bool], let_go: Callable[[], None]
) -> tuple[socket.socket, Request, list[int]] | None:
    proxy, _ = listener.accept()
    proxy.settimeout(30)
    streams: list[int] = []
    with contextlib.ExitStack() as unless_accepted:
        unless_accepted.callback(proxy.close)
        unless_accepted.callback(lambda: _close_all(streams))
        try:
            size, streams, *_ = socket.recv_fds(proxy, 4, 3)
            with proxy.makefile("rb") as body:
                request = Request(*marshal.loads(body.read(int.from_bytes(size, "big"))))
            if not _has_hung_up(proxy) and accepts(request):
                unless_accepted.pop_all()
                return proxy, request, streams
        except BranchedError:
            let_go()
            raise
        except (OSError, EOFError, ValueError, TypeError):
            return None
        if listener.fileno() >= 0:
            _tell(proxy, 0)  # another server may do
    return None


def _has_hung_up(proxy: socket.socket) -> bool:
    """One that gave up on us while we were paused has run its script itself."""
    with selectors.PollSelector() as selector:
        selector.register(proxy, selectors.EVENT_READ)
        return bool(selector.select(0))


def _fork() -> int | None:
    gc.freeze()  # a collection in a fork would copy every page that holds an object
    try:
        return os.fork()
    except OSError:
        return None


def _become(request: Request, streams: list[int]) -> None:
    os.setpgid(0, 0)
    die_with_parent()
    for target, stream in enumerate(streams):
        os.dup2(stream, target)
    _close_all(streams)
    os.environ.clear()
    os.environ.update(request.environ)
    os.chdir(request.folder)
    os.sched_setaffinity(0, request.cores)
    signal.pthread_sigmask(signal.SIG_SETMASK, request.blocked_signals)
    if request.standing:
        Standing(*request.standing).adopt()
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
        file.write(request.oom_score)


def _report_exits(proxies: dict[int, socket.socket], selector: selectors.BaseSelector) -> None:
    while proxies:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if not pid:
            return
        if proxy := proxies.pop(pid, None):
            with contextlib.suppress(KeyError):
                selector.unregister(proxy)
            _tell(proxy, os.waitstatus_to_exitcode(status))
            proxy.close()


def _tell(proxy: socket.socket, number: int) -> None:
    with contextlib.suppress(OSError):
        proxy.sendall(number.to_bytes(4, "big", signed=True))


def _close_all(streams: list[int]) -> None:
    for stream in streams:
        os.close(stream)
